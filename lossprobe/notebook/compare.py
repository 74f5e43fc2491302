"""The work of `lossprobe compare`: one run of the notebook that compares kernels."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .. import shipped
from ..report.html import RESULT
from ..report.render import answer_of, failure_of, raised_in
from .execute import execute, publish
from .site import Site

_NOTEBOOK = "00_compare"


def compare(parameters: Mapping[str, object], out: Path) -> tuple[Path, dict[str, Any]]:
    """Write the page, and return its path and the result that its answer carries.

    If the notebook stops, as on a kernel that cannot be called, this raises a ValueError and leaves an earlier page
    as it is.
    """
    path = shipped.notebooks()[_NOTEBOOK]
    if path.resolve() == (out / path.name).resolve():
        raise ValueError(f"running {path} would overwrite it; choose another --out")
    out.mkdir(parents=True, exist_ok=True)  # find out now if it cannot be written
    notebook, failure = execute(path, parameters, out, with_progress=True)
    kind, message = raised_in(notebook)
    if kind or failure:
        raise ValueError(message if kind in ("ValueError", "FileNotFoundError") else failure_of(notebook) or failure)
    publish(Site(out, [path]), path, notebook, stands_alone=True)
    return out / f"{_NOTEBOOK}.html", answer_of(notebook)[RESULT]
