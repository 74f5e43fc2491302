"""Several kernels' reports and their sweep, in words: who is right, who is wrong, and why."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from ..checking.faults import tells_reductions_apart
from ..checking.outcome import CheckVerdict, Outcome, walk
from ..checking.probes import Role
from ..checking.record import Finding, Record
from ..core.privacy import scrub
from ..core.trial import first_line
from ..core.verdict import FAILURES, RIGHT, Cause, Obstacle, Verdict
from ..core.words import joined
from .calling import called, domain_words, is_negated, was_worked_out
from .caveats import assumptions, warnings
from .headline import as_sentences, counting_findings, leading_finding, sentences, split_headline
from .report import FORMAT, Report
from .wording import advice, explanation

_STATES = {
    CheckVerdict.OK: "right",
    CheckVerdict.CHECK_YOUR_CALL: "right",
    CheckVerdict.LIMITED: "right on the inputs that got an answer",
    CheckVerdict.NOT_CHECKED: "not fully checked",
    CheckVerdict.FAILED: "wrong",
}


@dataclass(frozen=True)
class _Kernel:
    """One of the kernels that are compared."""

    name: str  # its label, as code
    records: Sequence[Record]  # of its checks, the most serious first
    rows: pd.DataFrame  # of the sweep, against the exact answer

    @property
    def failed_rows(self) -> pd.DataFrame:
        return self.rows[self.rows.verdict.isin(FAILURES)]

    @property
    def unanswered_rows(self) -> pd.DataFrame:
        return self.rows[self.rows.obstacle.isin([Obstacle.REFUSED, Obstacle.OUT_OF_MEMORY])]

    @property
    def verdict(self) -> CheckVerdict:
        """A failure in the sweep, or an input that got no answer there, counts even if no check repeats it."""
        if len(self.failed_rows):
            return CheckVerdict.FAILED
        checked = self.records[0].verdict
        return CheckVerdict.LIMITED if checked is CheckVerdict.OK and len(self.unanswered_rows) else checked

    @property
    def reason(self) -> str:
        """For a verdict other than OK."""
        record = self.records[0]
        if self.verdict is not record.verdict:
            what, rows = (
                ("failed", self.failed_rows) if len(self.failed_rows) else ("gave no answer", self.unanswered_rows)
            )
            return f"It {what} once, but not when that input was repeated: {first_line(rows.detail.iloc[0])}."
        finding = leading_finding(record)
        return finding.summary if finding else sentences(record)[0].partition(": ")[2]


def conclusion(reports: Mapping[str, Sequence[Report]], table: pd.DataFrame) -> tuple[CheckVerdict, str, list[str]]:
    """The worst kernel's verdict, the headline, and the points below it. They hold no number of the user's batch."""
    kernels = []
    for label, its_reports in reports.items():
        records = [report.for_sharing()._record for report in its_reports]
        rows = table[(table.backend == label) & (table.against == "reference")]
        kernels.append(_Kernel(f"`{label}`", sorted(records, key=lambda each: -each.verdict.severity), rows))
    kernels.sort(key=lambda kernel: kernel.verdict.severity)
    verdict = kernels[-1].verdict
    said = _agreement(kernels) if verdict is CheckVerdict.OK else f"{_who(kernels)}. {_why(kernels, verdict)}"
    headline, rest = split_headline(as_sentences(f"{verdict}: {said}"))
    return verdict, headline, [*filter(None, [" ".join(rest)]), *_points(kernels, verdict)]


def leading_faults(reports: Mapping[str, Sequence[Report]]) -> dict[str, Finding]:
    """The leading fault of each kernel that has one, by its label, without the numbers of the user's batch."""
    faults = {label: [leading_finding(each.for_sharing()._record) for each in its] for label, its in reports.items()}
    return {label: next(filter(None, its)) for label, its in faults.items() if any(its)}


def first_explanation(faults: Mapping[str, Finding]) -> dict[str, str]:
    """The explanation of the first of these faults. If there are several, it says whose that is."""
    for label, fault in faults.items():
        whose = f" (`{label}`)" if len(faults) > 1 else ""
        return {heading + whose: scrub(text) for heading, text in explanation(fault).items()}
    return {}


def _why(kernels: Sequence[_Kernel], verdict: CheckVerdict) -> str:
    """The reason of each kernel that has the worst verdict. A reason that they share is given once."""
    reasons = {kernel.name: kernel.reason for kernel in kernels if kernel.verdict is verdict}
    is_clear_whose = verdict is not CheckVerdict.CHECK_YOUR_CALL or len(reasons) == len(kernels)
    if len({*reasons.values()}) == 1 and is_clear_whose:
        return next(iter(reasons.values()))
    return " ".join(f"For {name}: {reason}" for name, reason in reasons.items())


def as_dict(verdict: CheckVerdict, headline: str, reports: Mapping[str, Sequence[Report]]) -> dict[str, object]:
    """Plain data, as `lossprobe compare --json` prints it."""
    return {
        "format": FORMAT,
        "ok": verdict is CheckVerdict.OK,
        "checked": verdict is not CheckVerdict.NOT_CHECKED,
        "headline": headline,
        "reports": {label: [each.for_sharing().to_dict() for each in its] for label, its in reports.items()},
    }


def _who(kernels: Sequence[_Kernel]) -> str:
    """As in "`a` and `b` are right, and `c` is wrong"."""
    names: dict[str, list[str]] = {}
    for kernel in kernels:
        names.setdefault(_STATES[kernel.verdict], []).append(kernel.name)
    return ", and ".join(f"{joined(each)} {'are' if each[1:] else 'is'} {state}" for state, each in names.items())


def _agreement(kernels: Sequence[_Kernel]) -> str:
    """How kernels that are all right still differ."""
    who = _who(kernels) + (" in a quick check" if kernels[0].records[0].quick else "")
    if differences := _differences(kernels):
        return f"{who}, and differ by convention. {' '.join(differences)}"
    return f"{who}, and differ only by rounding."


def _differences(kernels: Sequence[_Kernel]) -> list[str]:
    """A sentence for each kernel that has a convention which another lacks."""
    records = [kernel.records[0] for kernel in kernels]
    conventions = [dict.fromkeys(_conventions(record, records)) for record in records]
    own = [[clause for clause in its if not all(clause in other for other in conventions)] for its in conventions]
    return [f"{kernel.name} {joined(clauses)}." for kernel, clauses in zip(kernels, own) if clauses]


def _conventions(record: Record, everyone: Sequence[Record]) -> Iterator[str]:
    """The legitimate ways in which a kernel's numbers may differ from another's, each as a clause."""
    right = [each for each in walk(record.outcomes) if each.right and each.role is not Role.HAZARD]
    if reduced := [
        each for each in right if Cause.REDUCTION in each.conventions and each.call and not each.call.reduction
    ]:
        yield _reduction(max(reduced, key=tells_reductions_apart))
    yield from (cause.convention for outcome in right for cause in outcome.conventions if cause is not Cause.REDUCTION)
    if len({_form(each) for each in everyone} - {""}) > 1 and _form(record):
        yield f"returns as its gradient {record.checks.forms[_form(record)]}"
    if is_negated(record):
        yield "returns minus the loss, as a log-probability is"
    if record.given:
        yield f"is set up for {domain_words(record.subject, record.given)}"
    if found := record.discovery:
        if found.misread:
            yield f"must be given {joined(found.misread)}"
        others = [other.discovery.built_in.fixed for other in everyone if other.discovery]
        agreed = [
            name for name, value in found.built_in.fixed.items() if all(of.get(name, value) == value for of in others)
        ]
        if disputed := found.built_in.without(agreed):
            yield f"always uses {domain_words(record.subject, disputed)}"


def _reduction(outcome: Outcome) -> str:
    """As in "gives one loss (summed over the batch)"."""
    assert outcome.result
    how = outcome.conventions[Cause.REDUCTION].removeprefix("the loss is ")
    return f"gives one loss ({how})" if outcome.result.outputs[0].size == 1 else f"gives each loss {how}"


def _form(record: Record) -> str:
    """Of its gradient on the basic probes, if the operation has several."""
    if record.subject.normalises:
        return ""
    forms = (each.form for each in record.outcomes if each.role is Role.BASIC and each.right)
    return next((form for form in forms if form in record.checks.forms), "")


def _points(kernels: Sequence[_Kernel], verdict: CheckVerdict) -> Iterator[str]:
    """The kernels one by one, the worst first."""
    worst_first = sorted(kernels, key=lambda kernel: -kernel.verdict.severity)
    yield from filter(None, map(_in_the_sweep, worst_first))
    first_wrong = next((kernel for kernel in worst_first if leading_finding(kernel.records[0])), None)
    for kernel in worst_first:
        if kernel.verdict not in (verdict, CheckVerdict.OK):
            yield f"{kernel.name}: {kernel.reason}"
        yield from _other_faults(kernel, is_explained=kernel is first_wrong)
        for record in kernel.records:
            if any(case.given.private for case in record.cases):
                yield _on_the_batch(kernel, record)
        of_probes = next((record for record in kernel.records if not record.cases), kernel.records[0])
        remarks = sentences(of_probes)[1:] if of_probes.verdict is CheckVerdict.LIMITED else list(warnings(of_probes))
        remarks += [*assumptions(of_probes), *([called(of_probes)] if was_worked_out(of_probes) else [])]
        if said := " ".join(remarks):
            yield f"{kernel.name}: {said}"
    if verdict is not CheckVerdict.OK and (differences := _differences(kernels)):
        yield f"The kernels follow different conventions, which is no fault. {' '.join(differences)}"


def _on_the_batch(kernel: _Kernel, record: Record) -> str:
    """How the user's batch itself came out, and what is amiss with it."""
    states = {Verdict.WRONG: "is wrong", Verdict.CRASH: "crashes", **dict.fromkeys(RIGHT, "is right")}
    state = states.get(record.own[0].outcome.final.verdict) if record.own else None
    if state is None:
        return f"{kernel.name} could not be judged on your batch. {sentences(record)[0]}"
    return " ".join([f"{kernel.name} {state} on your batch.", *advice(record)])


def _in_the_sweep(kernel: _Kernel) -> str:
    judged = kernel.rows.verdict.isin([*RIGHT, *FAILURES]).sum()
    if len(kernel.failed_rows):
        return (
            f"{kernel.name} fails on {len(kernel.failed_rows):,} of the {judged:,} inputs that all kernels were given."
        )
    if not judged:
        return f"{kernel.name} could be judged on no input of the grid."
    if kernel.verdict is CheckVerdict.FAILED:
        return f"The grid of inputs below misses the fault of {kernel.name}, which only its own check found."
    return ""


def _other_faults(kernel: _Kernel, is_explained: bool) -> Iterator[str]:
    """A line for each of the kernel's faults, but for the one that `is_explained` under the headline.

    A later check, as on the user's batch, mostly meets the same faults again, so it adds only a new cause.
    """
    leading = leading_finding(kernel.records[0])
    if leading and not is_explained:
        yield " ".join([f"{kernel.name}:", *explanation(leading).values()])
    others = [each for each in counting_findings(kernel.records[0]) if each is not leading]
    named = {Cause.UNEXPLAINED, *(each.cause for each in counting_findings(kernel.records[0]))}
    others += [each for record in kernel.records[1:] for each in counting_findings(record) if each.cause not in named]
    for finding in others:
        yield f"Another fault of {kernel.name}: {finding.summary}"
