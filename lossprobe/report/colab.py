"""Getting started in Colab, and getting the page out of it. Importing this needs only the standard library."""

import importlib.metadata
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from .. import shipped


def install_missing() -> None:
    """Add the requirements that are absent. What is installed is pinned, so nothing changes or needs a restart."""
    installed: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        installed.setdefault(re.sub(r"[_.]", "-", str(distribution.name).lower()), distribution.version)
    wanted = re.findall(r"^(([\w-]+).*)", (shipped.ROOT / "requirements.txt").read_text(), re.MULTILINE)
    # A live notebook needs no papermill, and torchaudio must come from wherever torch did.
    spared = {*installed, "papermill"}
    if "torch" in installed:
        spared.add("torchaudio")
    if missing := [line for line, name in wanted if name not in spared]:
        with tempfile.NamedTemporaryFile("w", suffix=".txt") as pins:
            pins.write("\n".join(f"{name}=={version}" for name, version in installed.items()))
            pins.flush()
            command = [sys.executable, "-m", "pip", "install", "--quiet", "--constraint", pins.name, *missing]
            done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            print(f"Could not add {', '.join(missing)} beside what is installed:\n{done.stderr[-500:]}")
        importlib.invalidate_caches()


def download_page(name: str) -> None:
    """In Colab, export the live notebook, edits included, and download it. Elsewhere, do nothing."""
    if "google.colab" not in sys.modules:
        return
    from google.colab import _message, files

    from .render import cleaned, render

    try:
        notebook = _message.blocking_request("get_ipynb", timeout_sec=30)["ipynb"]
    except Exception as error:  # the request is private to Colab, and its reply can be None
        print(
            f"Colab did not hand over the notebook ({type(error).__name__}). Use File > Download > .ipynb, then run\n"
            f"    lossprobe report --render {name}.ipynb"
        )
        return
    Path(f"{name}.html").write_text(render(cleaned(notebook), name), encoding="utf-8")
    files.download(f"{name}.html")
