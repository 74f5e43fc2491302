"""Install from a built wheel, and from the git URL of this checkout's HEAD, and use each outside the checkout.

Each gets an environment of its own that borrows the dependencies of the Python that runs this.
Every notebook runs from the wheel, at a small size. The git URL is installed by a notebook's opening cell.
"""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SMALL = {
    "distributions": "randn,peaked",
    "target_lengths": "3,12",
    "classes": "6",
    "vocabularies": "6",
    "lengths": "10,40",
    "beams": "5,10,100",
    "experts": "8",
    "ks": "2",
    "dtypes": "float32",
    "draws": "20",
    "pruned_lengths": "8",
    "tokens": "256",
}
ATLAS_GRID = "distributions", "target_lengths", "classes", "dtypes"


def run(*command: str | Path, status: int = 0) -> None:
    if (code := subprocess.run(command).returncode) != status:
        sys.exit(f"{' '.join(map(str, command))} exited with {code}, expected {status}")


def bare_environment(folder: Path) -> Path:
    """It sees this Python's packages, but not their .pth files, so not an editable lossprobe."""
    run(sys.executable, "-m", "venv", folder)
    borrowed = [path for path in sys.path if path.endswith("-packages")]
    Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}), "borrowed.pth").write_text("\n".join(borrowed))
    absent = "from importlib.util import find_spec; assert not getattr(find_spec('lossprobe'), 'origin', None)"
    run(folder / "bin" / "python", "-c", absent)
    return folder / "bin"


def installed_files(scripts: Path) -> set[Path]:
    (package,) = scripts.parent.glob("lib/*/site-packages/lossprobe")
    return {path.relative_to(package) for path in package.rglob("*") if "__pycache__" not in path.parts}


def check_example(scripts: Path) -> None:
    (example,) = scripts.parent.rglob("_shipped/examples/topk_extension.py")
    run(scripts / "lossprobe", "check", "topk", f"{example}:topk_softmax")
    run(scripts / "lossprobe", "check", "topk", f"{example}:planted_row_fault", status=1)


def main(scratch: Path) -> None:
    os.chdir(scratch)
    os.environ.pop("PYTHONPATH", None)
    if (k2 := ROOT / ".envs" / "k2" / "bin" / "python").exists():
        os.environ.setdefault("LOSSPROBE_K2_PYTHON", str(k2))
    small = [word for name, value in SMALL.items() for word in ("-p", name, value)]

    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT)
    scripts = bare_environment(scratch / "from_wheel")
    run(
        scripts / "python", "-m", "pip", "install", "--quiet", "--no-deps", "--ignore-installed", *scratch.glob("*.whl")
    )
    run(scripts / "lossprobe", "report", *small)
    assert not Path("outputs/08_libraries.html").exists(), "the atlas is too slow to run unasked"
    grid = [word for name in ATLAS_GRID for word in ("-p", name, SMALL[name])]
    run(scripts / "lossprobe", "report", "08_libraries", *grid)
    pages = json.loads(Path("outputs/index.json").read_text())
    assert len(pages) == len(list(ROOT.glob("notebooks/*.ipynb"))), pages
    assert pages["00_compare"]["headline"].partition(") ")[2] in (ROOT / "README.md").read_text(), pages["00_compare"]
    assert "did not run" not in pages["03_ctc_k2"]["headline"] or not k2.exists(), pages["03_ctc_k2"]
    assert not pages["08_libraries"]["headline"].startswith("Nothing"), pages["08_libraries"]
    check_example(scripts)

    scripts = bare_environment(scratch / "from_git")
    opening = "".join(json.loads((ROOT / "notebooks" / "07_explore.ipynb").read_text())["cells"][1]["source"])
    run(scripts / "python", "-c", opening.replace('install_from = ""', f"install_from = 'git+{ROOT.as_uri()}'"))
    assert installed_files(scripts) == installed_files(scratch / "from_wheel" / "bin"), "is everything committed?"
    run(scripts / "lossprobe", "check", "topk", "torch-cpu")
    print("The wheel and the git URL both work outside the checkout.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
