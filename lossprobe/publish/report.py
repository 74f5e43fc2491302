"""What `check` hands back."""

import os
import platform
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import __version__
from ..backend.resolve import Given
from ..checking.baseline import Shared, shared_hazards
from ..checking.findings import Finding
from ..checking.outcome import Standing
from ..checking.record import Record
from ..core.privacy import scrub
from . import combinations, notes, printed
from .headline import headline, needs_attention
from .wording import advice

if TYPE_CHECKING:
    import pandas as pd

    from .html import Tone

FORMAT = 1


class Report:
    """The verdict on one kernel, with its findings. Print it, show it in a notebook, or `save` it as a bug report."""

    def __init__(self, record: Record, rerun: Callable[[Given, Record], "Report"]) -> None:
        self._record, self._rerun = record, rerun
        self.op: str = record.subject.op.name
        self.kernel: str = record.subject.backend.name
        self.device: str = record.subject.device
        self.dtype: str = record.dtype
        self.strict: bool = record.strict
        self.seed: int = record.seed
        self.findings: tuple[Finding, ...] = record.findings

    @property
    def ok(self) -> bool:
        """It was `checked`, and no ordinary probe or case of yours failed (under `strict`, no hazard probe either)."""
        return self._record.standing is Standing.OK

    @property
    def checked(self) -> bool:
        """False if the kernel is neither cleared nor accused."""
        return self._record.standing is not Standing.NOT_CHECKED

    @property
    def headline(self) -> str:
        """The finding, in a few sentences."""
        return scrub(headline(self._record))

    @property
    def advice(self) -> tuple[str, ...]:
        """What is amiss with your own cases."""
        return tuple(advice(self._record))

    @property
    def notes(self) -> tuple[str, ...]:
        """How your cases were run, how small an error they could show, and what was assumed."""
        return tuple(map(scrub, notes.notes(self._record)))

    @property
    def _remarks(self) -> tuple[str, ...]:
        """What is shown under the headline, which may have the first advice itself."""
        headline = self.headline
        return *(text for text in self.advice if scrub(text) not in headline), *self.notes

    @property
    def _outcome(self) -> "Tone":
        if not self.ok:
            return "wrong" if self.checked else "unknown"
        return "caution" if needs_attention(self._record) else "right"

    @cached_property
    def _shared(self) -> Shared:
        return shared_hazards(self._record)

    @property
    def details(self) -> str:
        """All of the report as text. `print(report)` leaves out the coverage, and the evidence of what is no fault."""
        return printed.in_full(self)

    @property
    def covered(self) -> dict[str, str]:
        """For each group of probes, how it went; then which sizes and traits were combined."""
        return notes.covered(self._record) | combinations.covered(self._record)

    @property
    def not_covered(self) -> tuple[str, ...]:
        """What the check says nothing about."""
        return tuple(notes.not_covered(self._record))

    @property
    def probes(self) -> "pd.DataFrame":
        """One row per probe, second try and twin. `finding` is its place in `findings`, from 1, or else 0."""
        import pandas as pd

        behind = {each: number for number, finding in enumerate(self.findings, 1) for each in finding._outcomes}
        rows = [
            (group, name, each.verdict, each.detail, each.ratio, each.route, behind.get(each, 0))
            for group, name, each in notes.rows(self._record)
        ]
        return pd.DataFrame(rows, columns=["group", "probe", "verdict", "detail", "ratio", "kernel", "finding"])

    @property
    def environment(self) -> dict[str, str]:
        """Versions, hardware and settings."""
        system = {"system": f"{platform.system()} {platform.machine()}", "lossprobe": __version__}
        return (
            self._record.subject.facts | system | {"device": self.device, "dtype": self.dtype, "seed": str(self.seed)}
        )

    def recheck(self, kernel: Given) -> "Report":
        """Run every probe that failed, and your own cases, on new code. The arguments are those of this check.

        If this check did not fail, was partial, or found a non-deterministic fault, the whole check runs again.
        """
        return self._rerun(kernel, self._record)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as `lossprobe check --json` prints it."""
        names = "op", "ok", "checked", "strict", "headline", "advice", "notes", "covered", "not_covered", "environment"
        head = {"format": FORMAT, "kernel": scrub(self.kernel), "findings": list(map(_plain, self.findings))}
        return head | {name: getattr(self, name) for name in names}

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write report.html, issue.md, a reproducer and a case per finding, and a zip of them. Returns the folder."""
        from .bug import save

        return save(self, Path(folder).expanduser())

    def __str__(self) -> str:
        return printed.in_brief(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from .bug import fragment

        return fragment(self)


def _plain(finding: Finding) -> dict[str, object]:
    call = finding._trial.call
    return {
        **{name: getattr(finding, name) for name in ("verdict", "cause", "hazard", "summary", "evidence")},
        "symptom": finding._trial.failure.symptom.name.lower(),
        "sizes": finding.case.sizes,
        "layout": call.layout.value,
        "weights": call.weights,
        "label": call.label,
        "repeats": call.repeats,
        "usage": call.usage.value,
    }
