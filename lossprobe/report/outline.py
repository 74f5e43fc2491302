"""A report in the order in which a maintainer reads it: one fault in full, and the rest in brief."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..core.privacy import scrub
from ..core.words import joined
from .entry import Entry
from .headline import leading_finding, sentences
from .report import Report

_BUDGET = "A tolerance is one or two budgets: what rounding in the kernel's own precision can do to that very input."


@dataclass(frozen=True)
class Outline:
    """What the page, the Markdown and a notebook's view of a report all follow."""

    report: Report
    lead: Entry | None  # the fault that it is about
    others: list[Entry]
    hazards: list[Entry]  # that do not count

    @staticmethod
    def of(report: Report, entries: Sequence[Entry]) -> "Outline":
        leading = leading_finding(report._record)
        lead = next((entry for entry in entries if entry.finding is leading), None)
        rest = [entry for entry in entries if entry is not lead]
        hazards = [entry for entry in rest if entry.finding.hazard and not report.strict]
        return Outline(report, lead, [entry for entry in rest if entry not in hazards], hazards)

    @property
    def sentence(self) -> str:
        return scrub(sentences(self.report._record)[0])

    @property
    def qualifications(self) -> str:
        """The rest of the headline, without the findings that have their own place here."""
        return scrub(" ".join(sentences(self.report._record, with_other_findings=False)[1:]))

    @property
    def origin(self) -> str:
        """The call that makes the user's one case, if a generator made it."""
        cases = self.report._record.cases
        if len(cases) != 1 or not cases[0].recipe:
            return ""
        keywords = ", ".join(f"{name}={value!r}" for name, value in cases[0].params.items() if value is not None)
        return f"The batch is `lossprobe.{cases[0].op}.generate({keywords})`."

    @property
    def hazard_sentence(self) -> str:
        if not self.hazards:
            return ""
        causes = joined(entry.finding.cause for entry in self.hazards)
        return (
            f"It also fails on input that torch or torchaudio gets wrong too, which counts only under strict: {causes}."
        )

    @property
    def definition(self) -> str:
        """Why the expected values are right."""
        return f"{self.report._record.subject.op.definition} {_BUDGET}"
