"""How many planted faults does `check` catch and name, and does it ever accuse an honest kernel?

    python -m benchmarks.detection [--seeds N] [--quick] [NAME ...]

Beside it stand the two usual tests, on ordinary random input: `torch.testing.assert_close` against the float64
answer, and `gradcheck`. Those are run on the plain kernels only.
"""

import argparse
import time
import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch

import lossprobe as lp
from lossprobe.core.progress import progress

from .zoo import CROSS_ENTROPY, HONEST, PLANTED, VARIANTS, Entry


def ordinary(op: str, seed: int, small: bool = False) -> Any:
    """What a unit test would draw: random scores, and ragged lengths where there are any."""
    if op == "topk":
        return lp.topk.generate(16, 64, 4, "randn", seed)
    sizes = (2, 8, 5, 3) if small else (4, 50, 20, 10)
    return getattr(lp, op).generate(*sizes, "softmax", seed, ragged=True)


def loss_and_gradient(entry: Entry, case: Any, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
    """With respect to the logits, where both forms of the CTC gradient agree."""
    rest = [torch.tensor(a) if isinstance(a, np.ndarray) else a for a in list(case.arguments.values())[1:]]
    scores = logits.log_softmax(-1)
    out = entry.kernel(scores.clone(), *rest)
    loss, grad = out if isinstance(out, tuple) else (out, None)
    loss = torch.as_tensor(loss)
    if grad is not None:
        return loss, torch.autograd.grad(scores, logits, torch.as_tensor(grad).to(scores.dtype))[0]
    return loss, torch.autograd.grad(loss.sum(), logits)[0] if loss.requires_grad else None


def assert_close_rejects(entry: Entry, seed: int) -> bool:
    case = ordinary(entry.op, seed)
    exact, values = lp.reference(case), torch.tensor(case.values, requires_grad=entry.op != "topk")
    try:
        if entry.op == "topk":
            weights, ids = map(torch.as_tensor, entry.kernel(values, case.k, case.renormalize))
            order = weights.argsort(1, descending=True)
            torch.testing.assert_close(weights.gather(1, order).float(), torch.tensor(exact.weights).float())
            torch.testing.assert_close(ids.gather(1, order).long(), torch.tensor(exact.ids))
            return False
        loss, grad = loss_and_gradient(entry, case, values)
        torch.testing.assert_close(loss.float(), torch.tensor(exact.loss).float())
        if grad is not None:
            expected = exact.grad - np.exp(case.values) * exact.grad.sum(-1, keepdims=True)
            torch.testing.assert_close(grad, torch.tensor(expected).float())
    except Exception:
        return True
    return False


def gradcheck_rejects(entry: Entry, seed: int) -> bool | None:
    """None where there is no gradient. The kernels compute in float32, so step and tolerances are set for that."""
    if entry.op == "topk":
        return None
    case = ordinary(entry.op, seed, small=True)
    logits = torch.tensor(case.values, requires_grad=True)

    class Summed(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, x: torch.Tensor) -> torch.Tensor:
            with torch.enable_grad():
                loss, context.grad = loss_and_gradient(entry, case, x.detach().requires_grad_())
            return loss.detach().sum()

        @staticmethod
        def backward(context: Any, upstream: Any) -> torch.Tensor:
            return context.grad * upstream

    try:
        if loss_and_gradient(entry, case, logits)[1] is None:
            return None
        with warnings.catch_warnings(action="ignore"):
            return not torch.autograd.gradcheck(
                Summed.apply, (logits,), eps=1e-2, atol=2e-3, rtol=1e-2, nondet_tol=1e-5, raise_exception=False
            )
    except Exception:
        return True


def measure(entry: Entry, seed: int, quick: bool) -> dict[str, Any]:
    started = time.perf_counter()
    report = lp.check(
        entry.op, entry.kernel, "cpu", entry.dtype, strict=entry.hazard, seed=seed, supports=entry.supports, quick=quick
    )
    seconds = time.perf_counter() - started
    causes = [str(f.cause) for f in report.findings if f.verdict != "convention" and f.hazard <= entry.hazard]
    passed = report.probes.query("verdict in ('match', 'convention') and not group.str.startswith('hazard')")
    is_plain = entry in (*HONEST, *PLANTED)
    return {
        "kernel": entry.name,
        "planted": entry.cause or "",
        "found": ", ".join(causes),
        "lossprobe": report.headline.startswith("FAILED") if entry.cause else not report.ok,
        "named": entry.cause in causes,
        "misnamed": bool(entry.cause) and entry.cause not in causes and bool(set(causes) - {"unexplained"}),
        "extra": 0 if entry.hazard else max(len(causes) - 1, 0),
        "worst_passing": passed.ratio.max(),
        "assert_close": assert_close_rejects(entry, seed) if is_plain else None,
        "gradcheck": gradcheck_rejects(entry, seed) if is_plain else None,
        "seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the kernels whose name holds one of these")
    parser.add_argument("--seeds", type=int, default=3, help="for each honest kernel")
    parser.add_argument("--quick", action="store_true", help="with quick checks")
    arguments = parser.parse_args()
    entries = *PLANTED, *HONEST, *VARIANTS, *CROSS_ENTROPY
    runs = [(entry, seed) for entry in entries for seed in range(1 if entry.cause else arguments.seeds)]
    runs = [run for run in runs if any(name in run[0].name for name in arguments.names or [""])]
    table = pd.DataFrame([measure(*run, arguments.quick) for run in progress(runs, "kernels")])
    planted, honest = table[table.planted != ""], table[table.planted == ""]
    print(planted[["kernel", "planted", "found", "seconds"]].to_string(index=False, float_format="%.0f"), end="\n\n")
    print(honest.groupby("kernel").agg({"lossprobe": "sum", "worst_passing": "max", "seconds": "median"}), end="\n\n")
    for method in ("lossprobe", "assert_close", "gradcheck"):
        caught, alarms = planted[method].dropna(), honest[method].dropna()
        print(
            f"{method:13} caught {caught.sum()} of {len(caught)} planted; {alarms.sum()} false alarms in {len(alarms)}"
        )
    print(f"causes named rightly: {planted.named.sum()}; wrongly: {planted.misnamed.sum()}", end="; ")
    print(f"surplus findings: {planted.extra.sum()}")


if __name__ == "__main__":
    main()
