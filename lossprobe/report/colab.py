"""Getting started in Colab, and getting the page out of it. Importing this needs only the standard library."""

import atexit
import importlib.metadata
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from .. import shipped


def set_up(install: bool) -> None:
    """Prepare a notebook that has found the package. With `install`, and in Colab, missing requirements are added."""
    if install or "google.colab" in sys.modules:
        install_missing()
    if not shipped.IS_INSTALLED:
        add_command()


def install_missing() -> None:
    """Add the requirements that are absent. What is installed is pinned, so nothing changes or needs a restart."""
    installed: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        installed.setdefault(re.sub(r"[_.]", "-", str(distribution.name).lower()), distribution.version)
    wanted = re.findall(r"^(([\w-]+).*)", (shipped.ROOT / "requirements.txt").read_text(), re.MULTILINE)
    spared = {*installed, "torchaudio"} if "torch" in installed else set(installed)  # it comes from where torch did
    if missing := [line for line, name in wanted if name not in spared]:
        with tempfile.NamedTemporaryFile("w", suffix=".txt") as pins:
            pins.write("\n".join(f"{name}=={version}" for name, version in installed.items()))
            pins.flush()
            command = [sys.executable, "-m", "pip", "install", "--quiet", "--constraint", pins.name, *missing]
            done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            print(f"Could not add {', '.join(missing)} beside what is installed:\n{done.stderr[-500:]}")
        importlib.invalidate_caches()


def add_command() -> None:
    """Let a cell's shell commands run `lossprobe` and import it, although it is only on this process's path."""
    folder = Path(tempfile.mkdtemp(prefix="lossprobe-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (folder / "lossprobe").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m lossprobe "$@"\n')
    (folder / "lossprobe").chmod(0o700)
    for name, first in {"PATH": folder, "PYTHONPATH": shipped.IMPORTED_FROM}.items():
        os.environ[name] = os.pathsep.join(filter(None, [str(first), os.environ.get(name)]))


def download_page(name: str, attachments: Iterable[Path] = ()) -> None:
    """In Colab, download the live notebook as a page, edits included, and these files. Elsewhere, do nothing."""
    if "google.colab" not in sys.modules:
        return
    from google.colab import _message, files

    from .render import cleaned, render

    try:
        notebook = _message.blocking_request("get_ipynb", timeout_sec=30)["ipynb"]
    except Exception as error:  # the request is private to Colab, and its reply can be None
        print(
            f"Colab did not hand over the notebook ({type(error).__name__}). Use File > Download > .ipynb, put that "
            f"among the runtime's files, and run\n    !lossprobe report --render {name}.ipynb"
        )
    else:
        Path(f"{name}.html").write_text(render(cleaned(notebook), name), encoding="utf-8")
        files.download(f"{name}.html")
    for path in attachments:
        files.download(str(path))
