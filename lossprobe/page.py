"""What a notebook uses to read as a report. All text is shown as text; only `code` is marked up."""

import gzip
import importlib.metadata
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from IPython import get_ipython
from IPython.display import display
from markupsafe import escape
from matplotlib.figure import Figure

from . import __version__, plots, shipped
from .core.privacy import scrub
from .core.progress import announce as progress
from .core.values import read_value
from .notebook.command import command, is_typable
from .report import html, tables
from .report.colab import download_page
from .report.error_map import OF_A_FINDING
from .report.html import ANSWER, FOLDED, RESULT, Tone, now
from .report.tables import conventions, finding, outcome, ran, roll_call, summary
from .running.devices import describe
from .running.worker import warm_up
from .storage.row_keys import with_keys
from .storage.tables import as_csv

if TYPE_CHECKING:
    from .report.report import Report

__all__ = [
    "answer",
    "answer_comparison",
    "bug_report",
    "conventions",
    "download",
    "example",
    "finding",
    "outcome",
    "output_folder",
    "progress",
    "ran",
    "roll_call",
    "say",
    "say_gaps",
    "show",
    "start",
    "summary",
]
_LARGEST_PLAIN_TABLE = 500_000  # characters, beyond which a page holds its table compressed
_LONG = 12  # rows, beyond which a table folds away


@dataclass
class _Run:
    """What `start` saw, for `answer` to report."""

    name: str = ""
    parameters: tuple[str, ...] = ()
    notice: str = ""
    attachments: tuple[Path, ...] = ()  # the zip files that the answer links to


_run = _Run()


def start(name: str) -> None:
    """Check the parameters, and say what hardware there is."""
    namespace = _namespace()
    warm_up()  # the children's torch is imported while this process imports its own
    cells = namespace["In"][:-1]
    declared = shipped.assignments(next((cell for cell in cells[::-1] if "@title Parameters" in cell[:40]), ""))
    injected = shipped.assignments(cells[-1]) if cells[-1].startswith("# Parameters\n") else {}
    if declared and (unknown := injected.keys() - declared.keys()):  # papermill itself only warns
        raise ValueError(f"unknown parameter {', '.join(sorted(unknown))}; this notebook has {', '.join(declared)}")
    for key, value in injected.items():  # papermill's own command passes on as text whatever it cannot read
        if isinstance(value, str) and isinstance(declared.get(key), int | float | list):
            namespace[key] = read_value(f"the parameter {key}", value, declared[key])
    _run.name, _run.notice, _run.parameters = name, gpu_notice(), (*(declared | injected),)
    where = "<p><em>The answer is at the end of the notebook, and at the top of its page.</em></p>"
    display({"text/html": where, "text/plain": "", ANSWER: {}}, raw=True)
    if _run.notice and ("google.colab" in sys.modules or _driver_sees_a_gpu()):
        say(_run.notice)


def _namespace() -> dict[str, Any]:
    """The notebook's variables."""
    if get_ipython() is None:
        raise RuntimeError(
            "a page is made from a notebook, and this is a script. For a page on two kernels, run "
            "`lossprobe compare OP A B`; for a sentence on a table, print lp.page.summary(table)"
        )
    return get_ipython().user_ns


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
    remedy = " In Colab: Runtime > Change runtime type > T4 GPU, then Run all." if "google.colab" in sys.modules else ""
    return f"There is no GPU, so only CPU kernels ran.{remedy}"


def say(text: str) -> None:
    """Show a sentence that was computed from this run."""
    text = scrub(text)
    display({"text/html": f"<p><strong>{html.inline(text)}</strong></p>", "text/plain": text}, raw=True)


def say_gaps(table: pd.DataFrame) -> None:
    """Show, in small print, why any rows of a sweep were refused, did not run or could not be judged."""
    if lines := list(map(scrub, tables.gaps(table))):
        display({"text/html": html.fill("note.html", lines=lines), "text/plain": "\n".join(lines)}, raw=True)


def show(thing: Figure | pd.DataFrame, digits: int = 3, *, folded: str = "") -> None:
    """A figure as a PNG, or a whole DataFrame. On the page, it folds away if it is long or has a `folded` label."""
    if isinstance(thing, pd.DataFrame):
        options = {"na_rep": "", "border": 0, "float_format": f"{{:.{digits}g}}".format}
        shown = thing.map(lambda cell: scrub(cell) if isinstance(cell, str) else cell)  # before quotes are escaped
        with pd.option_context("display.max_colwidth", None):
            markup = scrub(shown.to_html(index=not isinstance(thing.index, pd.RangeIndex), **options))
        if folded or len(thing) > _LONG:
            label = escape(f"{folded or 'A table'} ({len(thing):,} rows)")
            markup = f"<details><summary>{label}</summary>{markup}</details>"
        display({"text/html": markup, "text/plain": "a table"}, raw=True)
    else:
        data = {"image/png": plots.png(thing), "text/plain": _description(thing)}
        display(data, metadata={FOLDED: folded} if folded else {}, raw=True)


def _description(figure: Figure) -> str:
    return figure.get_suptitle() or "a figure"


def answer(
    headline: str,
    points: Iterable[str],
    table: pd.DataFrame,
    *,
    figure: Figure | None = None,
    caption: str = "",
    outcome: "Tone | Report | None" = None,
    ran: pd.DataFrame | None = None,
    links: Mapping[str, Path] | None = None,
    folded: str = "",
) -> None:
    """Show the answer, which a page moves to its top. It carries the table, which becomes the CSV file.

    figure: the one picture that shows the headline. It is scaled to the screen, so keep it under six inches wide.
    caption: one line on what its colours mean. A heatmap has its own.
    outcome: "right", "caution", "wrong" or "unknown", which is its colour, or a report to take that from.
        A report's leading fault is explained under the headline. By default the table's verdicts decide.
    ran: rows of `compare`, to say which backends did not run and how the others did.
    links: files under `output_folder()`, by the text to show.
    folded: a label, under which it folds away in the live notebook.
    """
    if isinstance(outcome, str | None):
        tone, explanation = outcome, {}
    else:
        from .report.comparison import first_explanation, leading_faults

        tone, explanation = outcome._outcome, first_explanation(leading_faults({"": [outcome]}))
        points = [*outcome.for_sharing()._rest_of_headline, *points]
    _show_answer(headline, points, table, figure, tone, ran, links or {}, explanation, folded=folded, caption=caption)


def answer_comparison(
    reports: Mapping[str, Sequence["Report"]], table: pd.DataFrame, *, figure: Figure | None = None, preface: str = ""
) -> None:
    """Show who is right, who is wrong and why as the `answer`. The page holds its table, and links to no file.

    reports: each kernel's checks, by its label in `table`.
    table: a sweep of those kernels. A failure in it counts too.
    figure: a picture of that sweep. If the sweep misses a fault, a picture of the fault is shown instead.
    preface: words to put before the headline.
    """
    from .report.comparison import as_dict, conclusion, first_explanation, leading_faults
    from .report.report import TONES

    verdict, headline, points = conclusion(reports, table)
    faults = leading_faults(reports)
    fault, explanation = next(iter(faults.values()), None), first_explanation(faults)
    if fault and fault._trial.failure.numerical and not fault.case.given.private and tables.outcome(table) != "wrong":
        figure = plots.error_map(fault._trial, OF_A_FINDING)
    result = {
        "exit": verdict.exit_status,
        "json": as_dict(verdict, scrub(headline), reports),
        "details": [report.for_sharing().details for its_reports in reports.values() for report in its_reports],
        "points": [*(f"{label}: {text}" for label, text in explanation.items()), *points],
    }
    _show_answer(f"{preface} {headline}".strip(), points, table, figure, TONES[verdict], table, {}, explanation, result)


def bug_report(report: "Report", folder: Path) -> None:
    """Save a report into a folder, and show it with its reproducers. The page holds its files too, for download."""
    from .report.bug import attached

    shared = report.for_sharing()
    display({"text/html": attached(shared, folder), "text/plain": str(shared)}, raw=True)


def _show_answer(
    headline: str,
    points: Iterable[str],
    table: pd.DataFrame,
    figure: Figure | None,
    tone: Tone | None,
    ran: pd.DataFrame | None,
    links: Mapping[str, Path],
    explanation: Mapping[str, str],
    result: Mapping[str, object] | None = None,
    folded: str = "",
    caption: str = "",
) -> None:
    """Show either kind of answer, with its table to download. `result` is what `lossprobe compare` prints."""
    absent, present = ([], []) if ran is None else (tables.absentees(ran), [*tables.tallies(ran), *tables.gaps(ran)])
    headline, points = scrub(headline), [scrub(point) for point in (*points, *absent, _run.notice) if point]
    page_folder, csv = os.environ.get("LOSSPROBE_OUTPUTS", "."), as_csv(with_keys(table))
    entry = {
        "headline": headline,
        "outcome": tone or tables.outcome(table),
        "links": {text: os.path.relpath(path, page_folder) for text, path in links.items()},
    }
    picture: dict[str, object] = {"png": plots.png(figure), "description": _description(figure)} if figure else {}
    picture |= {"caption": caption or getattr(figure, "caption", ""), "explanation": explanation}
    parts = {"points": points, "roll_call": list(map(scrub, present)), "facts": _facts(), **entry, **picture}
    files, has_bug_report = {f"{_run.name}.csv": csv.encode()}, bool(result) and tone == "wrong"
    if len(csv) > _LARGEST_PLAIN_TABLE:
        files = {f"{_run.name}.csv.gz": gzip.compress(csv.encode())}
    markup = html.fill("answer.html", files=files, has_bug_report=has_bug_report, **parts, **_remaking())
    if folded:
        markup = f'<details class="live"><summary>{escape(folded)}</summary>{markup}</details>'
    data = {"text/html": markup, "text/plain": "\n".join([headline, *points])}
    _run.attachments = tuple(path for path in links.values() if Path(path).suffix == ".zip")
    display({**data, ANSWER: {**entry, "csv": csv}, **({RESULT: result} if result else {})}, raw=True)


def _values() -> dict[str, object]:
    """The parameters as they are now, since a later cell may have set one."""
    namespace = _namespace()
    return {name: namespace[name] for name in _run.parameters if name in namespace}


def _facts() -> dict[str, object]:
    import torch

    versions = {"lossprobe": __version__, "Python": platform.python_version(), "torch": torch.__version__}
    versions |= {name: importlib.metadata.version(name) for name in ("numpy", "numba", "pandas")}
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    gpu, problem = describe("", "cuda")
    if not problem:
        machine += ", {hardware}, CUDA {CUDA}, cuDNN {cuDNN}".format(**gpu)
    return {**versions, "on": machine, "seed": _values().get("seed", "not set"), "at": now()}


def _remaking() -> dict[str, object]:
    """The command that gives this page again, or else the parameters that no command can give."""
    values, name = _values(), _run.name if _run.name in shipped.notebooks() else f"{_run.name}.ipynb"
    untypable = [key for key, value in values.items() if not is_typable(value)]
    return {"command": "" if untypable else command(name, values), "untypable": untypable}


def download(name: str) -> None:
    """In Colab, download the notebook as one page, and the zip files that its answer links to."""
    download_page(name, _run.attachments)


def example(name: str) -> Path:
    """A file of the examples folder."""
    return shipped.ROOT / "examples" / name


def output_folder() -> Path:
    """Where `lossprobe report` is writing; in a live notebook, ./outputs."""
    return Path(os.environ.get("LOSSPROBE_OUTPUTS", "outputs"))
