"""How much of the rounding budget do honest kernels use? Anything over 1 would be a false accusation.

python -m benchmarks.budget
"""

import itertools
from functools import partial
from typing import Any

import pandas as pd

import lossprobe as lp

from .halves import HALF
from .styles import ctc_complement, router_in_its_own_dtype
from .zoo import HONEST, cross_entropy
from .zoo.rnnt_options import every_option

DISTRIBUTIONS = ("randn", "softmax", "softmax:10", "dirichlet:0.1", "uniform", "peaked", "peaked:12", "misaligned")
SHAPES = ((64, 3, 3, 1), (16, 8, 5, 3), (4, 30, 100, 10), (2, 200, 12, 60), (1, 1000, 5, 20))


def grid(op: str, dtype: str) -> list[Any]:
    if op == "topk":
        kinds = ("randn", "randn:30", "dirichlet:0.1", "uniform", "ties", "peaked", "negative:200")
        return [
            partial(lp.topk.generate, 64, experts, k, kind, renormalize=renormalize, dtype=dtype)
            for (experts, k), kind, renormalize in itertools.product(
                ((2, 1), (8, 2), (60, 4), (512, 10)), kinds, (False, True)
            )
        ]
    return [
        partial(getattr(lp, op).generate, *shape, kind, seed, ragged=bool(seed), dtype=dtype)
        for shape, kind, seed in itertools.product(SHAPES, DISTRIBUTIONS, range(2))
    ]


def plain(op: str) -> pd.DataFrame:
    available = lp.backends().query("op == @op and available").backend
    built_in = {name: name for name in available if name.startswith(("torch", "optax", "k2"))}  # the atlas has the rest
    styles = {entry.name: entry.kernel for entry in HONEST if entry.op == op}
    if op == "ctc":
        styles["ctc-complement"] = ctc_complement
    tables = [lp.compare(grid(op, dtype), built_in, device="cpu") for dtype in ("float32", "float64")]
    tables.append(lp.compare(grid(op, "float32"), styles, device="cpu", isolate=False))
    for dtype in ("float16", "bfloat16"):
        halves = {entry.name: entry.kernel for entry in HALF if (entry.op, entry.dtype) == (op, dtype)}
        tables.append(lp.compare(grid(op, dtype), halves, device="cpu", isolate=False))
    return pd.concat(tables)


def routers_of_models() -> pd.DataFrame:
    biases: list[dict[str, Any]] = [{"bias": kind} for kind in ("small", "offset", "negative")]
    cases = [
        partial(lp.topk.generate, 64, distribution=kind, dtype=dtype, **settings | bias)
        for dtype in ("float32", "float16", "bfloat16")
        for settings in (*lp.topk.MODELS.values(), lp.topk.MODELS["Grok-1"] | {"softcap": 30.0})
        for kind in ("randn", "randn:10", "ties", "peaked", "negative:8")
        for bias in (biases if settings.get("bias") else [{}])
    ]
    routers: dict[str, Any] = {"torch-cpu": "torch-cpu", "in its own dtype": router_in_its_own_dtype}
    return lp.compare(cases, routers, device="cpu", isolate=False).assign(op="topk, models")


def transducer_options() -> pd.DataFrame:
    options: list[dict[str, Any]] = [{"clamp": 0.1}, {"fused_log_softmax": False}, {"fastemit_lambda": 0.01}]
    cases = [
        lp.rnnt.generate(batch, frames, classes, labels, kind, ragged=True).with_settings(each)
        for (batch, frames, classes, labels), kind, each in itertools.product(SHAPES, DISTRIBUTIONS, options)
    ]
    kernels: dict[str, Any] = {"torchaudio-cpu": "torchaudio-cpu", "every option": every_option}
    return lp.compare(cases, kernels, device="cpu").assign(op="rnnt, options")


def cross_entropies() -> pd.DataFrame:
    """torch and optax get no half logits here, since on the CPU neither keeps its sum in float32."""
    kinds = "randn", "randn:4", "randn:30", "uniform", "dirichlet:0.1", "misaligned", "confident", "confident:0.9999"
    shapes = (256, 2), (64, 37), (16, 4099), (3, 50257), (2, 262144)
    variants: dict[str, Any] = {
        "label_smoothing": 0.1,
        "weight": True,
        "softcap": 30,
        "logit_scale": 0.7,
        "z_loss": 1e-4,
    }
    tables = []
    for dtype in ("float32", "float64", "float16", "bfloat16"):
        cases = [partial(lp.cross_entropy.generate, *shape, kind, dtype=dtype) for shape in shapes for kind in kinds]
        is_half = "16" in dtype
        kernels: dict[str, Any] = {each.name: each.kernel for each in cross_entropy.HONEST}
        kernels |= {} if is_half else {"torch-cpu": "torch-cpu", "optax": "optax"}
        kernels |= {"liger-interpreted": "liger-interpreted"} if dtype in ("float32", "float16") else {}
        tables.append(lp.compare(cases, kernels, device="cpu"))
        varied = [partial(each, **{name: value}) for each in cases[::3] for name, value in variants.items()]
        varied += [partial(each, **variants) for each in cases]
        kernels = {"every variant": cross_entropy.every_variant} | ({} if is_half else {"torch-cpu": "torch-cpu"})  # type: ignore[dict-item]
        tables.append(lp.compare(varied, kernels, device="cpu").assign(op="cross_entropy, variants"))
    return pd.concat(tables)


def main() -> None:
    table = pd.concat(
        [*map(plain, ("ctc", "rnnt", "topk")), routers_of_models(), transducer_options(), cross_entropies()]
    )
    table["ratio"] = table.filter(like="_ratio").max(axis=1)
    table["wrong"] = table.verdict.isin(["wrong", "crash"])
    measures = {"results": ("ratio", "count"), "median": ("ratio", "median"), "worst": ("ratio", "max")}
    kernels = table.groupby(["op", "dtype", "backend"], sort=False)
    summary = kernels.agg(**measures, wrong=("wrong", "sum")).query("results > 0")
    print(summary.to_string(float_format="%.3f"))
    print(f"{summary.results.sum()} results, {summary.wrong.sum()} wrong")


if __name__ == "__main__":
    main()
