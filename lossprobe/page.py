"""What a notebook uses to read as a report. All text is shown as text; only `code` is marked up."""

import importlib.metadata
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from IPython import get_ipython
from IPython.display import display

from . import __version__, plots, shipped
from .privacy import scrub
from .report import html
from .report.colab import download_page as download
from .report.execute import now
from .report.notebook import ANSWER

__all__ = ["answer", "download", "example", "output_folder", "roll_call", "say", "show", "start", "summary"]


_run: dict[str, Any] = {"name": "", "parameters": {}, "notice": ""}


def start(name: str) -> None:
    """Check the parameters, say what hardware there is, and keep a place for the answer."""
    namespace = get_ipython().user_ns
    cells = namespace["In"][:-1]
    declared = shipped.assignments(next((cell for cell in cells[::-1] if "@title Parameters" in cell[:40]), ""))
    injected = shipped.assignments(cells[-1]) if cells[-1].startswith("# Parameters\n") else {}
    if declared and (unknown := injected.keys() - declared.keys()):  # papermill itself only warns
        raise ValueError(f"unknown parameter {', '.join(sorted(unknown))}; this notebook has {', '.join(declared)}")
    _run.update(name=name, parameters={key: namespace[key] for key in declared | injected}, notice=gpu_notice())
    waiting = html.fill(
        "answer.html", headline="The answer appears here when the last cell has run.", points=[], facts={}
    )
    display({"text/html": waiting, "text/plain": "", ANSWER: {}}, raw=True, display_id="lossprobe-answer")
    if _run["notice"].startswith("WARNING") or "google.colab" in sys.modules and _run["notice"]:
        say(_run["notice"])


def gpu_notice() -> str:
    import torch

    if torch.cuda.is_available():
        return ""
    if (
        shutil.which("nvidia-smi")
        and "GPU " in subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    ):
        return (
            f"WARNING: NVIDIA-SMI SEES A GPU, BUT TORCH {torch.__version__} DOES NOT. No GPU backend will run. "
            "Install a torch that suits the driver, or check CUDA_VISIBLE_DEVICES."
        )
    return "There is no GPU, so only CPU backends ran. In Colab: Runtime > Change runtime type > T4 GPU, then Run all."


def say(text: str) -> None:
    text = scrub(text)
    display({"text/html": f"<p><strong>This run:</strong> {html.inline(text)}</p>", "text/plain": text}, raw=True)


def show(thing: Any, digits: int = 3) -> None:
    """A figure as a PNG, or a whole DataFrame."""
    if isinstance(thing, pd.DataFrame):
        options = {"na_rep": "", "border": 0, "float_format": f"{{:.{digits}g}}".format}
        with pd.option_context("display.max_colwidth", None):
            text = thing.to_html(index=not isinstance(thing.index, pd.RangeIndex), **options)
        display({"text/html": scrub(text), "text/plain": "a table"}, raw=True)
    else:
        display({"image/png": plots.png(thing), "text/plain": thing.get_suptitle() or "a figure"}, raw=True)


def roll_call(table: pd.DataFrame) -> list[str]:
    """A sentence for each backend of a table: how its rows came out, or why it did not run."""
    said = []
    for backend, rows in table[table.against == "reference"].groupby("backend", sort=False):
        if (rows.verdict == "not-run").all():
            said.append(f"`{backend}` did not run: {rows.detail.iloc[0].rstrip('.')}.")
            continue
        outcomes = rows.verdict + rows.cause.where(rows.verdict == "convention", "").map(lambda c: c and f" ({c})")
        counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.value_counts().items())
        versions = " ".join(rows.version[rows.version != ""].unique())
        said.append(f"`{backend}`{f' {versions}' * bool(versions)} on {rows.device.iloc[0]}: {counts}.")
    return said


def summary(table: pd.DataFrame, subject: str = "") -> str:
    """Who is wrong in a table, if anyone. Rows that were not judged never count as agreement.

    subject: the backend that the reader came for. If it was not judged, the others' results are no answer.
    """
    rows = table[table.against == "reference"]
    judged, failed = rows[rows.verdict.isin(["match", "convention"])], rows[rows.verdict.isin(["wrong", "crash"])]
    hazards, failed = failed[failed.hazard.eq(True)], failed[failed.hazard.ne(True)]

    def names(some: pd.DataFrame) -> str:
        return ", ".join(f"`{name}`" for name in some.backend.unique())

    if len(own := rows[rows.backend == subject]) and subject not in {*judged.backend, *failed.backend}:
        return f"NOT CHECKED: `{subject}` got no verdict ({own.verdict.iloc[0]}): {own.detail.iloc[0].rstrip('.')}."
    if len(failed):
        counts = failed.groupby("backend", sort=False).size()
        said = ["; ".join(f"`{b}` fails on {n} of {(rows.backend == b).sum()} cases" for b, n in counts.items()) + "."]
        right = judged[~judged.backend.isin(failed.backend)]
        said += [f"No ordinary case is wrong for {names(right)}."] * bool(len(right))
    elif len(judged):
        said = [
            f"No ordinary case is wrong: {len(judged)} results of {names(judged)} are within their rounding budgets."
        ]
    else:
        said = ["Nothing was learnt: no backend gave an ordinary result that could be judged."]
    unjudged = rows[~rows.backend.isin({*judged.backend, *failed.backend})]
    said += [f"Not judged: {names(unjudged)}."] * bool(len(unjudged) and len(judged))
    conventions = judged[judged.verdict == "convention"].groupby("backend", sort=False).cause.unique()
    said += [f"`{name}` needs a convention ({', '.join(causes)})." for name, causes in conventions.items()]
    return " ".join(
        said + [f"On hazards, which a careful user avoids, these fail: {names(hazards)}."] * bool(len(hazards))
    )


def answer(headline: str, points: Iterable[str], table: pd.DataFrame) -> None:
    """Show the answer, here and in the place that `start` kept. It carries the table, which becomes the CSV file."""
    import torch

    facts = {"lossprobe": __version__, "Python": platform.python_version(), "torch": torch.__version__}
    facts |= {name: importlib.metadata.version(name) for name in ("numpy", "numba", "pandas")}
    facts["on"] = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    if torch.cuda.is_available():
        facts["on"] += (
            f", {torch.cuda.get_device_name()}, CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
        )
    facts |= {"seed": _run["parameters"].get("seed", "not set"), "at": now()}
    headline, points = scrub(headline), [scrub(point) for point in (*points, _run["notice"]) if point]
    text = html.fill("answer.html", headline=headline, points=points, facts=facts, command=scrub(_command()))
    data = {"text/html": text, "text/plain": "\n".join([headline, *points])}
    display({**data, ANSWER: {}}, raw=True, display_id="lossprobe-answer", update=True)
    display({**data, ANSWER: {"headline": headline, "csv": _csv(table)}}, raw=True)


def _command() -> str:
    name, known = _run["name"], shipped.notebooks()
    defaults = shipped.parameters(known[name]) if name in known else {}
    words = ["lossprobe", "report", name if name in known else f"{name}.ipynb"]
    for key, value in _run["parameters"].items():
        if key == "seed" or value != defaults.get(key):
            words += ["-p", key, str(value)]
    return shlex.join(words)


def _csv(table: pd.DataFrame) -> str:
    def text(value: Any) -> Any:
        """A spreadsheet would take such text for a formula."""
        if not isinstance(value, str):
            return value
        return "'" * value.startswith(("=", "+", "-", "@", "\t", "\r")) + scrub(str(value))

    return table.map(text).rename(columns=text).to_csv(index=False)


def example(name: str) -> Path:
    """A file of the examples folder."""
    return shipped.ROOT / "examples" / name


def output_folder() -> Path:
    """Where `lossprobe report` is writing; in a live notebook, ./outputs."""
    return Path(os.environ.get("LOSSPROBE_OUTPUTS", "outputs"))
