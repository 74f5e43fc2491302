"""How long does a check take, beside the first release, and how much memory does judging take?

    python -m benchmarks.checks

Each of the three built-in CPU kernels is passed as a user's function, in a process of its own that checks it twice.
The release comes out of git, so this needs a clone.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lossprobe as lp
from lossprobe.backend.libraries.from_torchaudio import torchaudio_rnnt

from .speed import peak, processor, show

RELEASE = "dcbe8cb"
ROOT = Path(__file__).parents[1]
KERNELS = {"ctc": "from_torch.torch_native", "rnnt": "from_torchaudio.torchaudio_rnnt", "topk": "from_torch.torch_topk"}

# It runs on both versions. The kernel's own time is that of its forward and backward passes, as the child reports it.
_CHECK_TWICE = """
import importlib, json, sys, time
started, own = time.perf_counter(), []
import lossprobe as lp
op, (module, name) = sys.argv[1], sys.argv[2].split(".")
kernel = getattr(importlib.import_module(module), name)
if sys.argv[3] == "today":
    from lossprobe.running.worker import Worker
    call = Worker.call
    Worker.call = lambda *given: own.append((result := call(*given)).seconds) or result
assert lp.check(op, kernel).ok
between, kernel_time = time.perf_counter(), sum(seconds for seconds in own if seconds >= 0)
assert lp.check(op, kernel).ok
print(json.dumps({"first": between - started, "second": time.perf_counter() - between, "kernel": kernel_time}))
"""


def timed(folder: Path, op: str) -> dict[str, float]:
    """Seconds, for the package in this folder."""
    path = os.pathsep.join([str(folder), str(ROOT / "lossprobe" / "backend" / "libraries")])
    command = [sys.executable, "-c", _CHECK_TWICE, op, KERNELS[op], "today" if folder == ROOT else "release"]
    return json.loads(subprocess.check_output(command, cwd=folder, env=os.environ | {"PYTHONPATH": path}))


def compile_references(folder: Path) -> None:
    """numba's first compilation is no part of an edit loop."""
    code = "import lossprobe as lp; [lp.check(op, name, cases=getattr(lp, op).generate()) for op, name in {}]"
    built_in = [("ctc", "torch-cpu"), ("rnnt", "torchaudio-cpu"), ("topk", "torch-cpu")]
    subprocess.run([sys.executable, "-c", code.format(built_in)], cwd=folder, check=True)


def one_import() -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import os, torch; os._exit(0)"], check=True)
    return time.perf_counter() - started


def beside_the_release() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "archive", RELEASE, "lossprobe"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        compile_references(Path(scratch))
        compile_references(ROOT)
        times = {op: (timed(Path(scratch), op), timed(ROOT, op)) for op in KERNELS}
    for op, (old, new) in times.items():
        said = ", ".join(f"{which} {old[which]:.1f} s -> {new[which]:.1f} s" for which in ("first", "second"))
        print(f"{op}: {said}, of which {new['kernel']:.1f} s in the kernel")
    for which, goal in (("first", 2), ("second", 4)):
        ratio = statistics.geometric_mean(old[which] / new[which] for old, new in times.values())
        show(f"the release / today, the {which} check in a process", ratio, f">= {goal}", ratio >= goal)
    importing = one_import()
    for op in ("ctc", "rnnt"):
        today = times[op][1]
        ratio = today["first"] / (importing + today["kernel"])
        show(f"the first check / one import and the kernel's own time, {op}", ratio, "<= 1.5", ratio <= 1.5)


def memory() -> None:
    """Over the batch's own size, and in this process alone."""
    lp.check("rnnt", torchaudio_rnnt, cases=lp.rnnt.generate())
    batch = lp.rnnt.generate(4, 300, 500, 60, "peaked:9")
    jobs = {
        "lp.run": lambda: lp.run(batch, "torchaudio-cpu"),
        "lp.check, with its twin": lambda: lp.check("rnnt", torchaudio_rnnt, cases=batch),
    }
    for name, job in jobs.items():
        ratio = peak(job) / batch.logits.nbytes
        show(f"peak memory / an RNN-T batch of (4, 300, 61, 500), {name}", ratio, "< 3", ratio < 3)


if __name__ == "__main__":
    os.environ["LOSSPROBE_PROGRESS"] = "0"
    print(processor())
    beside_the_release()
    memory()
