"""A report in the order in which a maintainer reads it: one fault in full, and the rest in brief."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..checking.outcome import failures
from ..core.kernel import Named
from .entry import Entry
from .headline import leading_finding
from .report import Report

_TOLERANCE = (
    "A tolerance is the largest error that rounding in the kernel's own precision could cause on that input. When "
    "the error is far above it, this report and its script allow twice the tolerance, so that a repaired kernel passes."
)


@dataclass(frozen=True)
class Outline:
    """What the page, the Markdown and a notebook's view of a report all follow."""

    report: Report
    lead: Entry | None  # the fault that it is about
    others: list[Entry]  # without the hazards that do not count

    @staticmethod
    def of(report: Report, entries: Sequence[Entry]) -> "Outline":
        leading = leading_finding(report._record)
        lead = next((entry for entry in entries if entry.finding is leading), None)
        rest = [entry for entry in entries if entry is not lead]
        return Outline(report, lead, [entry for entry in rest if report.strict or not entry.finding.hazard])

    @property
    def origin(self) -> str:
        """The call that makes the user's one case, if a generator made it."""
        cases = self.report._record.cases
        if len(cases) != 1 or not cases[0].recipe:
            return ""
        keywords = ", ".join(f"{name}={value!r}" for name, value in cases[0].params.items() if value is not None)
        return f"The batch is `lossprobe.{cases[0].op}.generate({keywords})`."

    @property
    def kernel_file(self) -> str:
        """A sentence on the user's file that the scripts import, or "" if they need none."""
        kernel = self.report._record.subject.backend.kernel
        if not (self.lead and self.lead.script and isinstance(kernel, Named) and kernel.where.endswith(".py")):
            return ""
        return (
            f"The scripts import the kernel from `{Path(kernel.where).name}`, which is not in this report. Attach that "
            "file too, and keep it beside the scripts."
        )

    @property
    def hazard_sentence(self) -> str:
        """One sentence on all the failures that do not count."""
        outcomes = self.report._record.outcomes
        if self.report.strict or len(failures(outcomes, strict=True)) == len(failures(outcomes, strict=False)):
            return ""
        return (
            "A few inputs, such as invalid labels or, for CTC, -inf scores, are mishandled even by torch or "
            "torchaudio. This kernel fails on some of them too, which counts only if you set `strict`. These inputs "
            'are not in the count of calls above. They are listed under "hazard" in what was covered.'
        )

    @property
    def definition(self) -> str:
        """Why the expected values are right."""
        return f"{self.report._record.subject.op.definition} {_TOLERANCE}"
