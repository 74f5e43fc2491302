"""What only a real GPU can settle, as one Markdown page. Whatever cannot run here is listed with the reason.

python -m benchmarks.gpu_record [FILE]     by default outputs/gpu-record.md
"""

import datetime
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from torch import Tensor

import lossprobe as lp
from lossprobe.backend.resolve import Given, resolve
from lossprobe.backend.setup import set_up, start
from lossprobe.backend.subject import DIRT
from lossprobe.core.call import Call
from lossprobe.core.case import Case
from lossprobe.core.privacy import scrub
from lossprobe.running.build_locks import give_up_on_abandoned_locks
from lossprobe.running.devices import describe
from lossprobe.shipped import ROOT

from .budget import grid
from .halves import HALF

Row = dict[str, object]
TORCH_CTC = ["torch-cpu", "torch-cuda", "torch-cudnn"]
TORCHAUDIO = ["torchaudio-cpu", "torchaudio-cuda"]
ROUTERS = {"CUDA example": ROOT / "examples/topk_extension.py", "Triton example": ROOT / "examples/topk_triton.py"}


def not_run(name: str, reason: str) -> Row:
    return {"kernel": name, "not run": reason}


def hardware() -> Iterator[Row]:
    """Hardware and versions"""
    (gpu, problem), (audio, _) = describe("", "cuda"), describe("torchaudio", "cpu")
    yield {"lossprobe": lp.__version__, **audio, **gpu}
    if problem:
        yield not_run("the GPU", problem)


def accused_script() -> Iterator[Row]:
    """The five configurations of notebook 01: the mean loss, with zero_infinity"""
    shapes = [(2, 5, 10, 5), (4, 10, 50, 30), (8, 20, 100, 60), (1, 10, 200, 150), (3, 15, 80, 256)]
    cases = [lp.ctc.generate(n, t, c, length, kind) for kind in ("randn", "dirichlet") for n, c, t, length in shapes]
    table = lp.compare(cases, TORCH_CTC, options={"reduction": "mean", "zero_infinity": True})
    for _, rows in table.groupby("case"):
        case = rows.iloc[0]
        row: Row = {"input": case.distribution}
        row["N, C, T, L"] = f"{case.batch}, {case.classes}, {case.frames}, {case.target_length}"
        for each in rows[rows.obstacle != "unavailable"].itertuples():
            loss = "" if np.isnan(each.loss_sum) else f"{each.loss_sum:.6f}, "
            row[each.backend] = f"{loss}{each.cause if each.verdict == 'convention' else each.obstacle or each.verdict}"
        yield row
    yield from _unavailable(table)


def _unavailable(table: pd.DataFrame) -> Iterator[Row]:
    for name, reason in table[table.obstacle == "unavailable"].groupby("backend").detail.first().items():
        yield not_run(name, reason)


def budget_in_use() -> Iterator[Row]:
    """Error ÷ budget, over the grid of `benchmarks.budget`"""
    examples = {name: f"{file}:topk_softmax" for name, file in ROUTERS.items()}
    plan: list[tuple[str, list[str], dict[str, Given]]] = [
        ("ctc", ["float32", "float64"], {name: name for name in TORCH_CTC}),
        ("rnnt", ["float32", "float16"], {name: name for name in TORCHAUDIO}),
        ("topk", ["float32", "float16", "bfloat16"], {"torch-cuda": "torch-cuda", **examples}),
    ]
    for op, dtype, kernels in ((op, dtype, kernels) for op, dtypes, kernels in plan for dtype in dtypes):
        halves = {each.name: each.kernel for each in HALF if each.op == op == "topk" and each.dtype == dtype}
        table = lp.compare(grid(op, dtype), kernels | halves, device="cuda", isolate=False)
        table["ratio"] = table.filter(like="_ratio").max(axis=1)
        for name, rows in table.dropna(subset="ratio").groupby("backend", sort=False):
            failed = rows.verdict.isin(["wrong", "crash"])
            row = {"operation": op, "dtype": dtype, "kernel": name, "results": len(rows), "wrong": failed.sum()}
            row |= {"median of the rest": rows.ratio[~failed].median(), "their worst": rows.ratio[~failed].max()}
            yield row | {"least of the wrong": rows.ratio[failed].min()}
        yield from _unavailable(table)


def _edges(cases: dict[str, tuple[Case, dict[str, object]]], backends: list[str]) -> Iterator[Row]:
    """The second sample has the edge. An output that holds what was left in freed memory was never written."""
    for name in backends:
        for edge, (case, options) in cases.items():
            subject = start(set_up(case.operation, resolve(case.operation, name), options=options))
            trial = subject.run(Call(case, dirt=len(DIRT) - 1))
            if not trial.parts:
                yield not_run(name, trial.detail)
                continue
            loss, grad = trial.outputs
            unwritten = [np.count_nonzero(output == np.float32(DIRT[-1])) for output in (loss, grad)]
            row: Row = {"kernel": name, "input": edge, "verdict": trial.verdict, "loss": f"{loss[1] + 0:.5g}"}
            row |= {"true loss": f"{trial.exact.loss[1]:.5g}", "gradient error": trial.parts["grad"].error}
            yield row | {"losses and gradients unwritten": ", ".join(map(str, unwritten))}


def cudnn_edges() -> Iterator[Row]:
    """CTC on an infeasible sample, an empty target and padded frames"""
    scores = lp.ctc.generate(2, 4, 3, 2).log_probs
    cases: dict[str, tuple[Case, dict[str, object]]] = {}
    for edge, target, frames in (("infeasible", [2, 2], 2), ("empty target", [], 4), ("padded frames", [2], 2)):
        case = lp.ctc.Case(scores, [[1, 2], target], [4, frames], [2, len(target)])  # type: ignore[arg-type]
        cases |= {edge: (case, {}), f"{edge}, zero_infinity": (case, {"zero_infinity": True})}
    yield from _edges(cases, TORCH_CTC)


def torchaudio_edges() -> Iterator[Row]:
    """torchaudio's transducer on one frame and on an empty target"""
    make = partial(lp.rnnt.Case, lp.rnnt.generate(2, 3, 3, 2).logits, np.array([[1, 2], [2, 1]]))
    cases = {"one frame": make([3, 1], [2, 2]), "empty target": make([3, 3], [2, 0])}  # type: ignore[arg-type]
    yield from _edges({edge: (case, {}) for edge, case in cases.items()}, TORCHAUDIO)


def torchaudio_clamp() -> Iterator[Row]:
    """torchaudio's transducer with clamp=0.05"""

    def clamped(logits: Tensor, *rest: Tensor | int) -> Tensor:
        from torchaudio.functional import rnnt_loss

        return rnnt_loss(logits, *rest, clamp=0.05, reduction="none")

    for device in ("cpu", "cuda"):
        trial = lp.run(lp.rnnt.generate(), clamped, device=device, isolate=False)
        if not trial.parts:
            yield not_run(f"torchaudio-{device}", trial.detail)
            continue
        grad = trial.outputs[1]
        row = {"kernel": f"torchaudio-{device}", "least gradient": grad.min(), "greatest": grad.max()}
        yield row | {
            "error against the clipped exact gradient": np.abs(grad - trial.exact.grad.clip(-0.05, 0.05)).max()
        }


def _checked(name: str, report: lp.Report) -> Row:
    return {"kernel": name, "headline": report.headline} if report.checked else not_run(name, report.headline)


def example_routers() -> Iterator[Row]:
    """`lp.check` of the example routers, and of their planted faults on the basic probes"""
    for name, file in ROUTERS.items():
        yield _checked(name, lp.check("topk", f"{file}:topk_softmax", "cuda", isolate=False))
        planted = lp.check("topk", f"{file}:planted_row_fault", "cuda", cases=[], isolate=False)
        yield _checked(f"{name}, planted fault", planted)


def huge_transducer() -> Iterator[Row]:
    """A transducer of more than 2³¹ elements, in float16"""
    yield _checked("torchaudio-cuda", lp.check("rnnt", "torchaudio-cuda", dtype="float16", cases=[], huge=True))


Section = Callable[[], Iterator[Row]]
SECTIONS: tuple[Section, ...] = (
    hardware,
    accused_script,
    budget_in_use,
    cudnn_edges,
    torchaudio_edges,
    torchaudio_clamp,
    example_routers,
    huge_transducer,
)


def cell(value: object) -> str:
    """A number to two digits, or text that Markdown leaves as it is."""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:.2g}"
    return re.sub(r"([|*<`\\])", r"\\\1", " ".join(scrub(str(value)).split()))


def markdown(rows: list[Row]) -> list[str]:
    """A table of what ran, and a line for each kernel that did not."""
    ran = [row for row in rows if "not run" not in row]
    columns = list(dict.fromkeys(name for row in ran for name in row))
    table = [columns, ["---"] * len(columns), *([cell(row.get(name, "")) for name in columns] for row in ran)]
    blocks = ["\n".join(f"| {' | '.join(line)} |" for line in table)] if ran else []
    absent = [f"- Not run: {cell(row['kernel'])}. {cell(row['not run'])}" for row in rows if "not run" in row]
    return blocks + (["\n".join(dict.fromkeys(absent))] if absent else [])


def main(path: Path, sections: tuple[Section, ...] = SECTIONS) -> int:
    """Write the page, section by section, so that an interrupt keeps what is done. Returns 1 if a section broke."""
    give_up_on_abandoned_locks()  # the examples are built in this process
    path.parent.mkdir(parents=True, exist_ok=True)
    blocks, status, started = [f"# GPU record of {datetime.date.today()}"], 0, time.monotonic()
    for section in sections:
        print(f"{time.monotonic() - started:4.0f} s  {section.__doc__}", flush=True)
        try:
            rows = list(section())
        except Exception as error:
            traceback.print_exc()
            rows, status = [not_run("this section", f"lossprobe broke down: {error!r}")], 1
        blocks += [f"## {section.__doc__}", *markdown(rows)]
        path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
    print(f"{time.monotonic() - started:4.0f} s  Wrote {path}")
    return status


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "outputs" / "gpu-record.md"))
