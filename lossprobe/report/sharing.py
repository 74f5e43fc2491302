"""A check's record without the user's batch, for the files and pages that are meant to be shared.

Sizes and settings stay, since a maintainer needs them. Scores, labels and the numbers computed from them go.
"""

import re
from dataclasses import replace
from functools import cache

from ..checking.outcome import Outcome
from ..checking.record import Finding, Record
from ..core.verdict import Failure, Verdict

_NUMBER = re.compile(r"(?<![\w.])-?\d+(\.\d*)?(e[+-]?\d+)?")
_FRACTION_OR_LABEL = re.compile(r"-?\d+(\.\d+(e[+-]?\d+)?|e[+-]?\d+)|(?<=class )\d+")


def without_batch(record: Record) -> Record:
    """The same verdict and findings, in words that give none of the batch's values away."""

    @cache
    def masked(outcome: Outcome) -> Outcome:
        tries = {name: masked(each) for name in ("second_try", "twin") if (each := getattr(outcome, name))}
        if outcome.call and outcome.call.case.given.private:
            detail, stray = _detail(outcome.detail, outcome.failure), _NUMBER.sub("…", outcome.stray)
            outcome = replace(outcome, detail=detail, stray=stray, no_gradient=_NUMBER.sub("…", outcome.no_gradient))
        return replace(outcome, **tries)  # type: ignore[arg-type]

    def in_finding(finding: Finding) -> Finding:
        finding = replace(finding, _outcomes=tuple(map(masked, finding._outcomes)))
        return _of_own_batch(finding) if finding.case.given.private else finding

    own = []
    for each in record.own:
        advice = [replace(said, text=_FRACTION_OR_LABEL.sub("…", said.text)) for said in each.advice if said.amiss]
        own.append(replace(each, outcome=masked(each.outcome), advice=tuple(advice)))
    return replace(
        record,
        outcomes=tuple(map(masked, record.outcomes)),
        own=tuple(own),
        findings=tuple(map(in_finding, record.findings)),
        limits=tuple(replace(limit, outcome=masked(limit.outcome)) for limit in record.limits),
        is_shared=True,
    )


def _of_own_batch(finding: Finding) -> Finding:
    """Its trial keeps the expected values, which are saved with its case."""
    trial = finding._trial
    detail = _detail(trial.detail, trial.failure)
    return replace(
        finding,
        summary=_NUMBER.sub("…", finding.summary) if finding.verdict is Verdict.CONVENTION else finding.summary,
        evidence=tuple(line.replace(trial.detail, detail) for line in finding.evidence),
        _trial=replace(trial, detail=detail),
    )


def _detail(text: str, failure: Failure) -> str:
    """Which output is wrong; or else the text, such as the kernel's error, without its numbers."""
    return failure.complaint.lower() if failure.numerical else _NUMBER.sub("…", text)
