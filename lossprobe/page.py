"""What a notebook uses to read as a report. All text is shown as text; only `code` is marked up."""

import importlib.metadata
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from IPython import get_ipython
from IPython.display import display
from matplotlib.figure import Figure

from . import __version__, plots, shipped
from .core.privacy import scrub
from .notebook.colab import download_page as download
from .notebook.execute import now, parse_value
from .notebook.render import ANSWER
from .publish import html
from .publish.tables import as_csv, roll_call, summary
from .running.devices import describe

__all__ = ["answer", "download", "example", "output_folder", "roll_call", "say", "show", "start", "summary"]


@dataclass
class _Run:
    """What `start` saw, for `answer` to report."""

    name: str = ""
    parameters: dict[str, object] = field(default_factory=dict)
    notice: str = ""


_run = _Run()


def start(name: str) -> None:
    """Check the parameters, say what hardware there is, and keep a place for the answer."""
    namespace = get_ipython().user_ns
    cells = namespace["In"][:-1]
    declared = shipped.assignments(next((cell for cell in cells[::-1] if "@title Parameters" in cell[:40]), ""))
    injected = shipped.assignments(cells[-1]) if cells[-1].startswith("# Parameters\n") else {}
    if declared and (unknown := injected.keys() - declared.keys()):  # papermill itself only warns
        raise ValueError(f"unknown parameter {', '.join(sorted(unknown))}; this notebook has {', '.join(declared)}")
    _run.name, _run.notice = name, gpu_notice()
    _run.parameters = {key: namespace[key] for key in declared | injected}
    waiting = html.fill(
        "answer.html", headline="The answer appears here when the last cell has run.", points=[], facts={}
    )
    display({"text/html": waiting, "text/plain": "", ANSWER: {}}, raw=True, display_id="lossprobe-answer")
    if _run.notice and ("google.colab" in sys.modules or _driver_sees_a_gpu()):
        say(_run.notice)


def _driver_sees_a_gpu() -> bool:
    if not shutil.which("nvidia-smi"):
        return False
    return "GPU " in subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout


def gpu_notice() -> str:
    """Why no GPU backend will run, or "" if torch has a GPU."""
    import torch

    if torch.cuda.is_available():
        return ""
    if _driver_sees_a_gpu():
        return (
            f"WARNING: NVIDIA-SMI SEES A GPU, BUT TORCH {torch.__version__} DOES NOT. No GPU backend will run. "
            "Install a torch that suits the driver, or check CUDA_VISIBLE_DEVICES."
        )
    return "There is no GPU, so only CPU backends ran. In Colab: Runtime > Change runtime type > T4 GPU, then Run all."


def say(text: str) -> None:
    """Show a sentence that was computed from this run."""
    text = scrub(text)
    display({"text/html": f"<p><strong>This run:</strong> {html.inline(text)}</p>", "text/plain": text}, raw=True)


def show(thing: Figure | pd.DataFrame, digits: int = 3) -> None:
    """A figure as a PNG, or a whole DataFrame."""
    if isinstance(thing, pd.DataFrame):
        options = {"na_rep": "", "border": 0, "float_format": f"{{:.{digits}g}}".format}
        with pd.option_context("display.max_colwidth", None):
            text = thing.to_html(index=not isinstance(thing.index, pd.RangeIndex), **options)
        display({"text/html": scrub(text), "text/plain": "a table"}, raw=True)
    else:
        display({"image/png": plots.png(thing), "text/plain": thing.get_suptitle() or "a figure"}, raw=True)


def answer(headline: str, points: Iterable[str], table: pd.DataFrame) -> None:
    """Show the answer, here and in the place that `start` kept. It carries the table, which becomes the CSV file."""
    import torch

    facts: dict[str, object] = {
        "lossprobe": __version__,
        "Python": platform.python_version(),
        "torch": torch.__version__,
    }
    facts |= {name: importlib.metadata.version(name) for name in ("numpy", "numba", "pandas")}
    facts["on"] = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    if not (gpu := describe("", "cuda")).problem:
        facts["on"] = "{on}, {hardware}, CUDA {CUDA}, cuDNN {cuDNN}".format(on=facts["on"], **gpu.facts)
    facts |= {"seed": _run.parameters.get("seed", "not set"), "at": now()}
    headline, points = scrub(headline), [scrub(point) for point in (*points, _run.notice) if point]
    text = html.fill("answer.html", headline=headline, points=points, facts=facts, command=scrub(_command()))
    data = {"text/html": text, "text/plain": "\n".join([headline, *points])}
    display({**data, ANSWER: {}}, raw=True, display_id="lossprobe-answer", update=True)
    display({**data, ANSWER: {"headline": headline, "csv": as_csv(table)}}, raw=True)


def _command() -> str:
    name, known = _run.name, shipped.notebooks()
    defaults = shipped.parameters(known[name]) if name in known else {}
    words = ["lossprobe", "report", name if name in known else f"{name}.ipynb"]
    for key, value in _run.parameters.items():
        if key == "seed" or value != defaults.get(key):
            words += ["-p", key, _as_typed(value)]
    return shlex.join(words)


def _as_typed(value: object) -> str:
    """A list as "a,b", where that is read back as the same."""
    if isinstance(value, list) and value and parse_value(short := ",".join(map(str, value)), value) == value:
        return short
    return str(value)


def example(name: str) -> Path:
    """A file of the examples folder."""
    return shipped.ROOT / "examples" / name


def output_folder() -> Path:
    """Where `lossprobe report` is writing; in a live notebook, ./outputs."""
    return Path(os.environ.get("LOSSPROBE_OUTPUTS", "outputs"))
