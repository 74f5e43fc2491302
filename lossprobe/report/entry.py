"""One finding, as a bug report shows it."""

from dataclasses import dataclass

from ..checking.record import Finding
from ..core.expectation import Expectation
from ..core.verdict import Verdict
from .error_map import OF_A_FINDING, error_map
from .pictures import RATIO_CAPTION, png
from .wording import explanation


@dataclass(frozen=True)
class Entry:
    """A finding with its picture and, in a saved report, its files."""

    finding: Finding
    picture: bytes
    is_withheld: bool = False  # its case comes from the user's batch, and others will read this
    file: str = ""
    case_file: str = ""
    script: str = ""
    status: str = ""  # what running the script showed it to be
    caption = RATIO_CAPTION

    @staticmethod
    def of(finding: Finding, is_shared: bool) -> "Entry":
        trial = finding._trial
        is_withheld = is_shared and finding.case.given.private
        picture = png(error_map(trial, OF_A_FINDING)) if trial.failure.numerical and not is_withheld else b""
        return Entry(finding, picture, is_withheld)

    @property
    def label(self) -> str:
        return "No fault" if self.finding.verdict is Verdict.CONVENTION else "Another fault"

    @property
    def expectations(self) -> tuple[Expectation, ...]:
        """The rows of its table, which are the assertions of its script."""
        return () if self.is_withheld else self.finding._trial.expectations

    @property
    def explanation(self) -> dict[str, str]:
        """What was observed, the likely cause and what to do, by their labels."""
        said = explanation(self.finding)
        if self.is_withheld and self.case_file:
            said["To share it"] = (
                f"That input comes from your batch, so it is saved as {self.case_file} beside report.zip, and not in "
                "it. The script needs that file, so attach it too if you may share it."
            )
        return said

    @property
    def further_evidence(self) -> tuple[str, ...]:
        """The first line of the evidence is the observation."""
        return self.finding.evidence[1:]
