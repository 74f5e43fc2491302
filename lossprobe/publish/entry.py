"""One finding, as a bug report shows it."""

from dataclasses import dataclass

from ..checking.findings import Finding
from ..core.expectation import Expectation
from .error_map import error_map
from .pictures import png
from .wording import smallest_case

BUDGET = "A tolerance is one or two budgets: what rounding in the kernel's own precision can do to that very input."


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
        trial = finding._trial
        return Entry(finding, png(error_map(trial)) if trial.failure.numerical else b"")

    @property
    def expectations(self) -> tuple[Expectation, ...]:
        """The rows of its table, which are the assertions of its script."""
        return self.finding._trial.judgement.expectations

    @property
    def smallest_case(self) -> str:
        return smallest_case(self.finding)
