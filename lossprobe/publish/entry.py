"""One finding, as a bug report shows it."""

from dataclasses import dataclass

from ..checking.findings import Finding
from ..core.expectation import Expectation
from .error_map import error_map
from .pictures import png
from .wording import finding_label, smallest_case


@dataclass(frozen=True)
class Entry:
    """A finding with its picture and, in a saved report, its files."""

    finding: Finding
    picture: bytes
    file: str = ""
    case_file: str = ""
    script: str = ""
    status: str = ""  # what running the script showed it to be

    @staticmethod
    def of(finding: Finding) -> "Entry":
        trial, title = finding._trial, "Where is the error, on the smallest case?"
        return Entry(finding, png(error_map(trial, title)) if trial.failure.numerical else b"")

    @property
    def label(self) -> str:
        return finding_label(self.finding)

    @property
    def expectations(self) -> tuple[Expectation, ...]:
        """The rows of its table, which are the assertions of its script."""
        return self.finding._trial.judgement.expectations

    @property
    def observation(self) -> str:
        """The smallest case, and what happened on it if the table does not show that plainly."""
        blamed = self.finding._trial.failure.output
        if (blamed and not blamed.discrete) or not self.finding.evidence:
            return smallest_case(self.finding)
        return f"{smallest_case(self.finding)} {self.finding.evidence[0]}"

    @property
    def further_evidence(self) -> tuple[str, ...]:
        """The first line of the evidence is the observation."""
        return self.finding.evidence[1:]
