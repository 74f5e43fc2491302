"""Which of two numerical kernels is wrong, is it only rounding, and why?

The public interface is the names below, `plots`, `page`, and the `__all__` of each operation's folder.
Everything loads on first use: child processes import this file in environments that hold only numpy.

The package is in layers, and imports point down only. `compare` loads nothing above the line.

    cli.py, page.py, plots.py            entry points
    notebook/                            papermill, the folder of pages, `lossprobe compare`, the explorer
    verify.py, steps.py                  `check`: its arguments, and its seven steps
    report/                              wording, pages, pictures, the bug report, reproducers, Colab
    checking/                            probes, the minimiser, wrong models; plain data comes out
    storage/, watching/, changes.py      files and tables; `watch`; `diff`
    ---------------------------------
    sweep.py, table.py                   cases x backends -> one table
    backend/                             from a name or a function to a loaded kernel, and one judged call of it
    running/                             one call, in this process or in a child
    ctc/, rnnt/, topk/ and the like      case, generator, reference with its budget, built-in backends
    sequence/                            what CTC and RNN-T share: frames, labels and their lengths
    loss/                                comparing any loss and its gradient with a reference
    core/                                `Case`, `Operation`, `Backend`, `Signature`, `Trial`, the judge

Each operation's `checks.py`, with its traits and wrong models, is loaded only by a check, or by a sweep that has to
work out a signature. Experiments belong in the notebooks; the package holds what must be tested.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import ctc as ctc
    from . import page as page
    from . import plots as plots
    from . import rnnt as rnnt
    from . import topk as topk
    from .backend.resolve import adapt as adapt
    from .backend.setup import backends as backends
    from .changes import diff as diff
    from .checking.own import diagnose as diagnose
    from .checking.record import Finding as Finding
    from .core.operation import reference as reference
    from .core.trial import Trial as Trial
    from .core.verdict import Cause as Cause
    from .core.verdict import Verdict as Verdict
    from .notebook.explorer import explore as explore
    from .report.report import Report as Report
    from .storage.loading import load as load
    from .storage.own_format import save as save
    from .sweep import compare as compare
    from .sweep import run as run
    from .verify import assert_correct as assert_correct
    from .verify import check as check
    from .watching.watcher import watch as watch

__version__ = "0.1.0"

_HOMES = {
    "Cause": "core.verdict",
    "Finding": "checking.record",
    "Report": "report.report",
    "Trial": "core.trial",
    "Verdict": "core.verdict",
    "adapt": "backend.resolve",
    "assert_correct": "verify",
    "backends": "backend.setup",
    "check": "verify",
    "compare": "sweep",
    "diagnose": "checking.own",
    "diff": "changes",
    "explore": "notebook.explorer",
    "load": "storage.loading",
    "reference": "core.operation",
    "run": "sweep",
    "save": "storage.own_format",
    "watch": "watching.watcher",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        if error.name != f"{__name__}.{name}":
            raise
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}") from None


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
