"""Run carried notebooks in an empty folder, on a replica of Colab's packages, and see that no version changes.

    check_colab.py [NOTEBOOK ...]    with Python 3.13, after `make colab`; by default 00, 01 and 07

This is not Colab: it has Colab's versions of 2026-08, but no GPU, no form fields and no `google.colab`.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".envs" / "colab"
PYTHON = str(ENVIRONMENT / "bin" / "python")
VERSIONS = """
torch==2.11.0 torchaudio==2.11.0 numpy==2.1.3 pandas==2.2.3 numba==0.61.2 matplotlib==3.10.0 seaborn==0.13.2
ipywidgets==7.7.1 ipython==7.34.0 ipykernel==6.17.1 nbconvert==7.17.1 jax==0.7.2 optax==0.2.8 cloudpickle psutil tqdm
"""
# Colab has no papermill, so nbclient stands for "Run all". The page is then made as the last cell makes it in Colab.
RUN_ALL = """
import glob, json, os, sys, nbclient, nbformat
notebook = nbclient.execute(nbformat.read(sys.argv[1], 4))
sys.path[:0] = glob.glob(os.path.expanduser("~/.cache/lossprobe/*"))
from lossprobe.report.html import ANSWER
from lossprobe.report.render import answer_of, cleaned, render
notebook = cleaned(json.loads(nbformat.writes(notebook)))
page = render(notebook, "page")
assert len(page.encode()) < 5e6 and "<script" not in page and "%|" not in page
print(answer_of(notebook)[ANSWER]["headline"])
"""


def installed() -> dict[str, str]:
    listed = subprocess.check_output([PYTHON, "-m", "pip", "list", "--format=json"])
    return {package["name"]: package["version"] for package in json.loads(listed)}


def main(names: list[str]) -> None:
    stamp = ENVIRONMENT / "built"
    if not stamp.exists() or stamp.read_text() != VERSIONS:
        subprocess.run([sys.executable, "-m", "venv", "--clear", ENVIRONMENT], check=True)
        subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", *VERSIONS.split()], check=True)
        stamp.write_text(VERSIONS)
    before = installed()
    with tempfile.TemporaryDirectory() as home:
        for name in names or ["00_compare", "01_ctc_backends", "07_explore"]:
            (folder := Path(home, name)).mkdir()
            shutil.copy(ROOT / "outputs" / "colab" / f"{name}.ipynb", folder)
            environment = os.environ | {
                "HOME": home,
                "PYTHONPATH": "",
                "PYDEVD_DISABLE_FILE_VALIDATION": "1",
                "PATH": f"{ENVIRONMENT}/bin:{os.environ['PATH']}",
            }
            print(f"{name}: ", end="", flush=True)
            subprocess.run([PYTHON, "-c", RUN_ALL, f"{name}.ipynb"], cwd=folder, env=environment, check=True)
    after = installed()
    if added := sorted(after.keys() - before.keys()):  # so that the next run starts from the replica again
        subprocess.run([PYTHON, "-m", "pip", "uninstall", "--quiet", "--yes", *added], check=True)
    if changed := [name for name in before if after.get(name) != before[name]]:
        stamp.unlink()
        sys.exit(f"These versions changed: {', '.join(changed)}")
    print(f"No version changed. Added: {', '.join(added) or 'nothing'}.")


if __name__ == "__main__":
    main(sys.argv[1:])
