"""Is the exact answer cheaper than the kernel that it judges? Each figure is a ratio within this run.

    python -m benchmarks.speed

Both sides get NUMBA_NUM_THREADS threads.
"""

import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import torch

import lossprobe as lp


def best(work: Callable[[], Any], calls: int = 5) -> float:
    times = []
    for _ in range(calls + 1):  # the first may compile
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times[1:])


def peak(work: Callable[[], Any]) -> float:
    """Bytes, as numpy and numba report them."""
    tracemalloc.start()
    work()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most


def library_time(cases: list[Any], loss: Callable[..., Any], dtype: torch.dtype, calls: int = 5) -> float:
    """Forward and backward alone, on tensors that are ready."""
    inputs = [[torch.tensor(a) for a in list(case.arguments.values())[:4]] for case in cases]
    inputs = [[x.to(dtype).requires_grad_(), *rest] for x, *rest in inputs]
    return best(lambda: [torch.autograd.grad(loss(*each, blank=0, reduction="sum"), each[0]) for each in inputs], calls)


def speed_up(make: Callable[[int], list[Any]], loss: Callable[..., Any], dtype: torch.dtype, calls: int = 7) -> float:
    """The library's median time over the reference's. Each call has new inputs, so that no cache has seen them."""
    theirs, ours = [], []
    for seed in range(calls + 1):  # the first may compile
        inputs = [[torch.tensor(a) for a in list(case.arguments.values())[:4]] for case in make(seed)]
        inputs = [[x.to(dtype).requires_grad_(), *rest] for x, *rest in inputs]
        started = time.perf_counter()
        for each in inputs:
            torch.autograd.grad(loss(*each, blank=0, reduction="sum"), each[0])
        theirs.append(time.perf_counter() - started)
    for seed in range(calls + 1):  # apart, since torch's threads spin for a while after a call
        cases, started = make(seed), time.perf_counter()
        _ = [lp.reference(case).grad for case in cases]
        ours.append(time.perf_counter() - started)
    return statistics.median(theirs[1:]) / statistics.median(ours[1:])


def processor() -> str:
    about = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", about.read_text()) if about.exists() else None
    return named[1] if named else platform.processor()


def show(what: str, ratio: float, goal: str, met: bool) -> None:
    print(f"{what:78}{ratio:7.2f}   goal {goal:5}{'' if met else '  MISSED'}", flush=True)


def ctc(frames: int, batch: int, classes: int, labels: int, kind: str = "softmax", seed: int = 0) -> Any:
    return lp.ctc.generate(batch, frames, classes, labels, kind, seed)


def seeded(frames: int, batch: int, classes: int, labels: int, kind: str = "softmax") -> Callable[[int], list[Any]]:
    return lambda seed: [ctc(frames, batch, classes, labels, kind, seed)]


def against_libraries() -> None:
    ctc_loss = torch.nn.functional.ctc_loss
    for shape in ((200, 8, 32, 60), (1000, 32, 500, 150), (1500, 16, 32, 400)):
        for dtype, goal in ((torch.float64, 10), (torch.float32, 1)):
            ratio = speed_up(seeded(*shape), ctc_loss, dtype, 5)
            show(f"{dtype} / CTC reference, (T, N, C, L) = {shape}", ratio, f">= {goal}", ratio >= goal)
    for name, make in {
        "(8, 2, 6, 3)": seeded(8, 2, 6, 3),
        "peaked (1000, 8, 32, 200)": seeded(1000, 8, 32, 200, "peaked:20"),
        "real emissions": lambda seed: lp.ctc.real_emissions(),
        "(10000, 2, 32, 1000)": seeded(10_000, 2, 32, 1000),
        "(10000, 2, 32, 5)": seeded(10_000, 2, 32, 5),
    }.items():
        ratio = speed_up(make, ctc_loss, torch.float64, 3)
        show(f"torch.float64 / CTC reference, {name}", ratio, ">= 1", ratio >= 1)
    try:
        from torchaudio.functional import rnnt_loss
    except (ImportError, OSError) as error:
        print(f"RNN-T: not run, since torchaudio does not load: {error}")
        return
    ratio = speed_up(lambda seed: [lp.rnnt.generate(4, 300, 500, 60, seed=seed)], rnnt_loss, torch.float32, 2)
    show("torchaudio float32 / RNN-T reference, (N, T, U, V) = (4, 300, 60, 500)", ratio, ">= 3", ratio >= 3)


_VOCABULARY = """
import re, statistics, sys, time
import numba, torch
import lossprobe as lp

def resident(what):
    return int(re.search(what + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

def of_torch(x, targets):
    return torch.autograd.grad(torch.nn.functional.cross_entropy(x, targets, reduction="sum"), x)

def ready(rows, seed):
    case = lp.cross_entropy.generate(rows, 128256, seed=seed)
    if sys.argv[1] == "reference":
        return lambda: lp.reference(case).grad
    x, targets = torch.tensor(case.logits).double().requires_grad_(), torch.tensor(case.targets).long()
    return lambda: of_torch(x, targets)

torch.set_num_threads(numba.config.NUMBA_NUM_THREADS)
ready(8, 0)()
times, peaks = [], []
for seed in range(3):
    work = ready(512, seed)
    open("/proc/self/clear_refs", "w").write("5")  # the peak starts again from what is resident now
    before, started = resident("VmRSS"), time.perf_counter()
    work()
    times.append(time.perf_counter() - started)
    peaks.append(resident("VmHWM") - before)
print(statistics.median(times), max(peaks))
"""


def cross_entropy() -> None:
    """Loss and gradient, each side in a process of its own. Memory is the peak beyond the input, and needs Linux."""
    theirs, ours = (subprocess.check_output([sys.executable, "-c", _VOCABULARY, who]) for who in ("torch", "reference"))
    for what, one, other in zip(("time", "peak memory"), theirs.split(), ours.split()):
        ratio = float(one) / float(other)
        show(f"{what} of torch.float64 / the cross-entropy reference, (512, 128256)", ratio, ">= 1", ratio >= 1)
    ctc_check, ours_check = (best(partial(lp.check, op, "torch-cpu"), 3) for op in ("ctc", "cross_entropy"))
    show("a check of torch's CTC / one of its cross-entropy", ctc_check / ours_check, ">= 1", ctc_check >= ours_check)


def sweeps() -> None:
    sweep = partial(lp.compare, backends=["torch-cpu"])
    for shape in ((200, 8, 32, 60), (500, 8, 500, 100)):
        cases = [ctc(*shape, seed=seed) for seed in range(10)]
        ratio = best(partial(sweep, cases)) / library_time(cases, torch.nn.functional.ctc_loss, torch.float32)
        show(f"compare / torch-cpu's own calls, 10 cases of {shape}", ratio, "<= 3", ratio <= 3)
    frames = [partial(sweep, ctc(count, 8, 32, 60)) for count in (1000, 10_000)]
    counts = [partial(sweep, [partial(lp.ctc.generate, 8, 200, 500, 60, seed=s) for s in range(n)]) for n in (5, 50)]
    for name, (small, large), memory_goal in (("frames", frames, 12), ("cases", counts, 1.2)):
        ratio = best(large, 3) / best(small, 3)
        show(f"time of compare, ten times the {name}", ratio, "<= 12", ratio <= 12)
        ratio = peak(large) / peak(small)
        show(f"peak memory of compare, ten times the {name}", ratio, f"<= {memory_goal}", ratio <= memory_goal)


def watching() -> None:
    """The median over pairs of steps, one of them watched, since single steps vary by more than the watch costs."""
    from torchaudio.functional import rnnt_loss

    torch.manual_seed(0)
    encoder, head = torch.nn.LSTM(40, 128, 2), torch.nn.Linear(128, 32)
    labels_in = torch.nn.Embedding(32, 128)
    optimiser = torch.optim.Adam([*encoder.parameters(), *head.parameters(), *labels_in.parameters()])
    audio, targets = torch.randn(100, 8, 40), torch.randint(1, 32, (8, 20), dtype=torch.int32)
    rest = targets, torch.full((8,), 100, dtype=torch.int32), torch.full((8,), 20, dtype=torch.int32)

    def ctc_loss(encoded: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.ctc_loss(head(encoded).log_softmax(2), *rest, zero_infinity=True)

    def transducer_loss(encoded: torch.Tensor) -> torch.Tensor:
        joint = encoded.transpose(0, 1)[:, :, None] + labels_in(torch.nn.functional.pad(targets, (1, 0)))[:, None]
        return rnnt_loss(head(joint.tanh()), *rest, blank=0)

    def step(loss: Callable[[torch.Tensor], torch.Tensor]) -> float:
        started = time.perf_counter()
        optimiser.zero_grad()
        loss(encoder(audio)[0]).backward()
        optimiser.step()
        return time.perf_counter() - started

    for name, loss in (("CTC", ctc_loss), ("RNN-T", transducer_loss)):
        ratios = []
        with tempfile.TemporaryDirectory() as folder:
            for _ in range(200):
                plain = step(loss)
                with lp.watch(folder):
                    ratios.append(step(loss) / plain)
        ratio = statistics.median(ratios)
        show(f"a watched step / a plain one, {name} on a 2-layer LSTM of 128 units", ratio, "< 1.03", ratio < 1.03)


if __name__ == "__main__":
    torch.set_num_threads(threads := numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    print(f"{processor()}, torch {torch.__version__}, {threads} threads")
    against_libraries()
    cross_entropy()
    sweeps()
    watching()
