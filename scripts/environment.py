"""Build the environments that the Makefile uses, under .envs/. Run it with the Python that they should be built on.

    environment.py main [EXTRA ...]    the requirements and this package, with the named extras of pyproject.toml
    environment.py k2                  k2 1.23.4, which needs torch 1.13.1 and Python 3.11 to itself
    environment.py atlas               the libraries of the atlas, on top of the main environment and its torch

If this Python already has torch, that torch is the thing under test. The main environment then sees this Python's
packages and adds only what they lack; nothing is installed into this Python's own environment.
"""

import importlib.metadata
import json
import platform
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tomllib
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# PyPI's k2 wheels are mis-tagged, so that only the hash picks the one for Python 3.11.
K2 = "k2==1.23.4 --hash=sha256:5b5f709b12b9cd092b583984d0b7d940c9f898101259c998d68d1f4adefa48d4"

ATLAS = [
    "tensorflow==2.22.0; platform_machine != 'x86_64'",
    "tensorflow-cpu==2.22.0; platform_machine == 'x86_64'",
    "keras==3.16.0",
    "warprnnt-numba==0.4.1",
    "transformers==5.27.1",
    "triton; sys_platform == 'linux'",  # a CUDA build of torch has brought its own
]
# Only a few files of each are run. Their dependencies would replace torch, numpy or TensorFlow.
ATLAS_WITHOUT_DEPENDENCIES = [
    "tf-seq2seq-losses==0.3.0",
    "nemo-toolkit==3.0.0",
    "speechbrain==1.1.2",
    "liger-kernel==0.8.7; sys_platform == 'linux'",
    "flag-gems==5.0.2; sys_platform == 'linux'",
    "vllm==0.35.0; sys_platform == 'linux'",
    "sglang==1.0.1; sys_platform == 'linux'",
    "megatron-core==0.16.1; sys_platform == 'linux'",
]


def version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return ""


def create(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)


def pip(folder: Path, *arguments: str | Path) -> None:
    subprocess.run([folder / "bin" / "python", "-m", "pip", "install", "--quiet", *arguments], check=True)


def site_packages(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))


def build_on(folder: Path, theirs: Iterable[str | Path]) -> None:
    """Let an environment see the packages in these folders, after its own."""
    lines = [f"import site; site.addsitedir({str(path)!r})\n" for path in theirs]
    (site_packages(folder) / "caller.pth").write_text("".join(lines))


def build_main(extras: list[str]) -> None:
    folder = ROOT / ".envs" / "main"
    requirements = re.findall(r"^\w.*", (ROOT / "requirements.txt").read_text(), re.MULTILINE)
    optional = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    kept = {name: version(name) for name in ("torch", "torchaudio", "numpy") if version("torch") and version(name)}
    stamp = folder / "built.json"
    built = json.loads(stamp.read_text()) if stamp.exists() else {}
    base = {"python": sys.prefix, "version": sys.version, "kept": kept, "checkout": str(ROOT)}
    if Path(sys.prefix).resolve() == folder.resolve():  # it is activated
        kept = built.get("base", {}).get("kept", {})
    elif built.get("base") != base:
        print(f"Building .envs/main{' on top of your torch ' + kept['torch'] if kept else ''}", flush=True)
        create(folder)
        built = {"base": base}
        if kept:
            theirs = site.getsitepackages()
            if site.ENABLE_USER_SITE:
                theirs.append(site.getusersitepackages())
            build_on(folder, theirs)
    spared = {*kept, "torchaudio"} if kept else set()
    wanted = [line for line in requirements if re.split(r"\W", line)[0] not in spared]
    wanted += [line for extra in extras for line in optional[extra]]
    if set(wanted) - set(built.get("installed", ())):
        print("Installing packages; the first time, this takes a few minutes", flush=True)
        (folder / "pins.txt").write_text("".join(f"{name}=={pinned}\n" for name, pinned in kept.items()))
        pip(folder, "--constraint", folder / "pins.txt", *wanted)
        if "installed" not in built:
            pip(folder, "--no-deps", "--editable", ROOT)
            if kept and "torchaudio" not in kept:
                add_torchaudio(folder, kept["torch"])
        stamp.write_text(json.dumps({**built, "installed": sorted({*wanted, *built.get("installed", ())})}))


def add_torchaudio(folder: Path, torch: str) -> None:
    """Before 2.11 each torchaudio suits one torch. If none suits, its backends are reported as not run."""
    major, minor = map(int, torch.split(".")[:2])
    try:
        pip(folder, "--no-deps", "torchaudio>=2.11" if (major, minor) >= (2, 11) else f"torchaudio=={major}.{minor}.*")
    except subprocess.CalledProcessError:
        print(f"No torchaudio suits torch {torch}; its backends will not run.")


def build_k2() -> None:
    folder = ROOT / ".envs" / "k2"
    if (folder / "built").exists():
        return
    if (sys.version_info[:2], sys.platform, platform.machine()) != ((3, 11), "linux", "x86_64"):
        sys.exit(
            "PyPI's k2 needs Python 3.11 on x86-64 Linux: try `make k2 K2_PYTHON=python3.11`, or see docs/reference.md"
        )
    print("Building .envs/k2 (3.5 GB)", flush=True)
    create(folder)
    try:
        pip(folder, "torch==1.13.1", "numpy<2", "graphviz")
        (folder / "k2.txt").write_text(K2)
        pip(folder, "--no-deps", "--require-hashes", "--requirement", folder / "k2.txt")
    except BaseException:
        shutil.rmtree(folder)
        raise
    (folder / "built").touch()


def build_atlas() -> None:
    main, folder = ROOT / ".envs" / "main", ROOT / ".envs" / "atlas"
    freeze = [str(main / "bin" / "python"), "-m", "pip", "list", "--format=freeze"]
    installed = subprocess.run(freeze, capture_output=True, text=True, check=True).stdout
    kept = re.findall(r"^(?:torch|torchaudio|numpy|numba|jax|jaxlib)==.*", installed, re.MULTILINE)
    stamp, wanted = folder / "built.json", [str(ROOT), sys.version, kept, ATLAS, ATLAS_WITHOUT_DEPENDENCIES]
    if stamp.exists() and json.loads(stamp.read_text()) == wanted:
        return
    print("Building .envs/atlas (3 GB)", flush=True)
    create(folder)
    build_on(folder, [site_packages(main)])
    (folder / "pins.txt").write_text("\n".join(kept))
    pip(folder, "--constraint", folder / "pins.txt", *ATLAS)
    pip(folder, "--no-deps", *ATLAS_WITHOUT_DEPENDENCIES)
    stamp.write_text(json.dumps(wanted))


if __name__ == "__main__":
    if sys.argv[1:2] == ["k2"]:
        build_k2()
    elif sys.argv[1:2] == ["atlas"]:
        build_atlas()
    else:
        build_main(sys.argv[2:])
