"""What `check` hands back."""

import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import __version__
from ..backend.resolve import Given
from ..checking.outcome import CheckVerdict
from ..checking.record import Finding, Record
from ..core.privacy import scrub
from ..core.supports import Supports
from ..core.traits import Recipe
from . import combinations, notes, printed
from .calling import signature_help
from .headline import sentences, split_headline
from .sharing import without_batch
from .wording import advice

if TYPE_CHECKING:
    import pandas as pd

    from .html import Tone

FORMAT = 1
TONES: dict[CheckVerdict, "Tone"] = {
    CheckVerdict.OK: "right",
    CheckVerdict.FAILED: "wrong",
    CheckVerdict.CHECK_YOUR_CALL: "caution",
    CheckVerdict.LIMITED: "caution",
    CheckVerdict.NOT_CHECKED: "unknown",
}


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
    def verdict(self) -> CheckVerdict:
        """The words that the headline starts with: "OK", "FAILED", "CHECK YOUR CALL", "LIMITED" or "NOT CHECKED"."""
        return self._record.verdict

    @property
    def ok(self) -> bool:
        """True if every valid input in the declared domain got an answer, and every answer was right."""
        return self._record.verdict is CheckVerdict.OK

    @property
    def checked(self) -> bool:
        """False if the kernel could not be called, or the check was cut short."""
        return self._record.verdict is not CheckVerdict.NOT_CHECKED

    @property
    def headline(self) -> str:
        """The verdict and the finding, in about 40 words at most."""
        return scrub(split_headline(sentences(self._record))[0])

    @property
    def advice(self) -> tuple[str, ...]:
        """What is amiss with your own cases."""
        return tuple(advice(self._record))

    @property
    def notes(self) -> tuple[str, ...]:
        """What did not fit into the headline; then the counts, how the kernel was called, and what was assumed."""
        return *self._rest_of_headline, *self._method

    @property
    def _rest_of_headline(self) -> tuple[str, ...]:
        rest = " ".join(split_headline(sentences(self._record))[1])
        return tuple(scrub(text) for text in (rest, *signature_help(self._record)) if text)

    @property
    def _sequel(self) -> tuple[str, ...]:
        """What is shown right under the headline: the rest of it, and the other advice."""
        said = " ".join(sentences(self._record))
        return *self._rest_of_headline, *(scrub(text) for text in self.advice if text not in said)

    @property
    def _method(self) -> tuple[str, ...]:
        """How the kernel was checked."""
        return tuple(map(scrub, notes.notes(self._record)))

    @property
    def _outcome(self) -> "Tone":
        return TONES[self._record.verdict]

    @property
    def details(self) -> str:
        """All of the report as text. `print(report)` leaves out the coverage, and the evidence of what is no fault."""
        return printed.in_full(self)

    @property
    def covered(self) -> dict[str, str]:
        """For each group of probes, how it went; then the largest sizes that were tried together."""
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

    def nearest_supported(self, **wanted: Any) -> dict[str, Any]:
        """The sizes and settings nearest to these that the kernel takes, by the names that `supports` has for them.

        They keep to what was declared and to what is built into the kernel, and go together, as k and experts must.
        """
        record, sizes = self._record, self._record.checks.smallest
        built_in = record.discovery.built_in if record.discovery else Supports()
        recipe = Recipe(sizes, settings={name: wanted[name] for name in wanted if name not in sizes})
        recipe = recipe.at({name: wanted[name] for name in wanted if name in sizes})
        inside = record.checks.inside(recipe, record.declared.without(record.given.allowed) | built_in)
        return {**inside.sizes, **inside.settings}

    def recheck(self, kernel: Given) -> "Report":
        """Run every probe that failed, and your own cases, on new code. The arguments are those of this check.

        The whole check runs again if this one did not fail, was partial, left an input unanswered, or found a
        non-deterministic fault.
        """
        return self._rerun(kernel, self._record)

    def for_sharing(self) -> "Report":
        """The same report without the scores and labels of your own cases, or any number that comes from them."""
        return self if self._record.is_shared else Report(without_batch(self._record), self._rerun)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as `lossprobe check --json` prints it."""
        names = "op", "ok", "checked", "strict", "headline", "advice", "notes", "covered", "not_covered", "environment"
        head = {"format": FORMAT, "kernel": scrub(self.kernel), "findings": list(map(_plain, self.findings))}
        return head | {name: getattr(self, name) for name in names}

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write report.html, issue.md, a reproducer and a case per finding, and a zip of them. Returns the folder.

        They are written `for_sharing`. A case that was made from your own batch lies beside the zip, and not in it.
        """
        from .bug import save

        save(self.for_sharing(), folder := Path(folder).expanduser())
        return folder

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
