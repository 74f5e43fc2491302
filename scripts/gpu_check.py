"""`make gpu-check`: write the record, then run the tests that need a GPU. The arguments go to pytest.

A GPU server often has no network and no Jupyter, so a Python that has what these need is used as it is.
"""

import importlib.util
import subprocess
import sys

from .environment import ROOT, build_main

NEEDS = "torch", "numba", "pandas", "cloudpickle", "psutil", "tqdm", "jinja2", "matplotlib", "seaborn", "pytest"


def interpreter() -> str:
    """This Python, or else .envs/main, which is built on it."""
    missing = [name for name in NEEDS if not importlib.util.find_spec(name)]
    if not missing:
        return sys.executable
    print(f"This Python lacks {', '.join(missing)}, so the check runs in .envs/main", flush=True)
    build_main(["gpu"])
    return str(ROOT / ".envs" / "main" / "bin" / "python")


def main(arguments: list[str]) -> int:
    python = interpreter()
    record = subprocess.run([python, "-m", "benchmarks.gpu_record"], cwd=ROOT)
    tests = subprocess.run([python, "-m", "pytest", "-m", "gpu", "--require-gpu", *arguments], cwd=ROOT)
    return record.returncode or tests.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
