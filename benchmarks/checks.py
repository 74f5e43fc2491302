"""How long does a whole check take beside release 425d4c1, and how much memory does it take? How long does a page?

    python -m benchmarks.checks

Each of the three built-in CPU kernels is passed as a user's function, in a process of its own that checks it twice.
Each time is the least of three rounds, since a shared machine only ever adds to it.
The release comes out of git, so this needs a clone.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import lossprobe as lp
from lossprobe.rnnt.kernels import torchaudio_rnnt

from .speed import peak, processor, show

RELEASE = "425d4c1"
ROOT = Path(__file__).parents[1]
KERNELS = {"ctc": "torch_native", "rnnt": "torchaudio_rnnt", "topk": "torch_topk"}  # in each kernels.py
COMPARED = {
    "ctc": ("planted_port", "torch-cpu"),
    "rnnt": ("planted_rnnt", "torchaudio-cpu"),
    "topk": ("planted_topk", "torch-cpu"),
}
ROUNDS = 3
Seconds = dict[str, float]

_START = """
import json, re, sys, time
started = time.perf_counter()
import lossprobe as lp
op, file, name = sys.argv[1:]
kernel = f"{file}:{name}"
"""
_CHECK_TWICE = """
assert lp.check(op, kernel, "cpu").ok
between = time.perf_counter()
assert lp.check(op, kernel, "cpu").ok
second, memory = time.perf_counter() - between, int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(json.dumps({"first": between - started, "second": second, "memory": memory}))
"""


def timed(folder: Path, op: str, scratch: Path) -> Seconds:
    """For the package in this folder."""
    file = shutil.copy(ROOT / "lossprobe" / op / "kernels.py", scratch / f"{op}_kernels.py")  # as a user's own file
    command = [sys.executable, "-c", _START + _CHECK_TWICE, op, str(file), KERNELS[op]]
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return json.loads(subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True).stdout)


def compile_references(folder: Path) -> None:
    """numba's first compilation is no part of an edit loop."""
    code = "import lossprobe as lp; [lp.check(op, name, cases=getattr(lp, op).generate()) for op, name in {}]"
    built_in = [("ctc", "torch-cpu"), ("rnnt", "torchaudio-cpu"), ("topk", "torch-cpu")]
    subprocess.run([sys.executable, "-c", code.format(built_in)], cwd=folder, check=True)


def least_times(release: Path, op: str) -> Seconds:
    rounds = []
    for _ in range(ROUNDS):
        old = {f"old {which}": seconds for which, seconds in timed(release, op, release).items()}
        rounds.append(old | timed(ROOT, op, release))
    return {name: min(each[name] for each in rounds) for name in rounds[0]}


def beside_the_release() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "archive", RELEASE, "lossprobe"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        compile_references(Path(scratch))
        compile_references(ROOT)
        times = {op: least_times(Path(scratch), op) for op in KERNELS}
    for op, took in times.items():
        said = ", ".join(
            f"{which} {took[f'old {which}']:.1f} s -> {took[which]:.1f} s" for which in ("first", "second")
        )
        print(f"{op}: {said}; peak memory {took['memory'] / took['old memory']:.2f} of the release's")
    for which in ("first", "second"):
        ratio = statistics.geometric_mean(took[f"old {which}"] / took[which] for took in times.values())
        show(f"the release / today, the {which} check in a process", ratio, ">= 1.5", ratio >= 1.5)


def pages() -> None:
    """`lossprobe compare` on a planted kernel and a built-in one, beside `lossprobe check` of the built-in one."""

    def seconds(*words: str) -> float:
        started = time.perf_counter()
        done = subprocess.run([sys.executable, "-m", "lossprobe", *words], cwd=ROOT, capture_output=True, text=True)
        assert done.stdout.startswith(("OK", "FAILED")), done.stderr
        return time.perf_counter() - started

    for op, (planted, built_in) in COMPARED.items():
        with tempfile.TemporaryDirectory() as out:
            page = seconds("compare", op, f"examples/planted.py:{planted}", built_in, "--out", out)
        print(f"{op}: a page in {page:.0f} s, which is {page / seconds('check', op, built_in):.1f} checks")


def memory() -> None:
    """Over the batch's own size, and in this process alone."""
    lp.check("rnnt", torchaudio_rnnt, "cpu", cases=lp.rnnt.generate())
    batch = lp.rnnt.generate(4, 300, 500, 60, "peaked:9")
    jobs = {
        "lp.run": lambda: lp.run(batch, "torchaudio-cpu"),
        "lp.check, with its twin": lambda: lp.check("rnnt", torchaudio_rnnt, "cpu", cases=batch),
    }
    for name, job in jobs.items():
        ratio = peak(job) / batch.logits.nbytes
        show(f"peak memory / an RNN-T batch of (4, 300, 61, 500), {name}", ratio, "< 3", ratio < 3)
    for distribution in ("softmax", "dirichlet", "peaked"):
        generate = partial(lp.ctc.generate, 8, 1000, 500, 100, distribution)
        ratio = peak(generate) / generate().log_probs.nbytes
        show(f"peak memory of ctc.generate / its result, {distribution}", ratio, "< 3", ratio < 3)


if __name__ == "__main__":
    os.environ["LOSSPROBE_PROGRESS"] = "0"
    print(processor())
    beside_the_release()
    pages()
    memory()
