"""A sweep's table in words."""

import pandas as pd

from ..core.trial import first_line
from ..core.verdict import FAILURES, RIGHT, Cause, Verdict
from ..core.words import joined
from .html import Tone

_NO_VERDICT: dict[str, str] = {
    Verdict.NOT_RUN: "did not run",
    Verdict.REFUSED: "refused",
    Verdict.INCONCLUSIVE: "could not be judged on",
}


def _against_reference(table: pd.DataFrame) -> pd.DataFrame:
    return table[table.against == "reference"].reset_index(drop=True).fillna({"detail": ""})


def _of_backends_that_ran(table: pd.DataFrame) -> pd.Series:
    """Which rows belong to a backend that ran at all."""
    return table.backend.isin(table.backend[table.verdict != Verdict.NOT_RUN])


def ran(table: pd.DataFrame) -> pd.DataFrame:
    """Without the backends that did not run at all, unless that is all of them."""
    active = _of_backends_that_ran(table)
    return table[active] if active.any() else table


def absentees(table: pd.DataFrame) -> list[str]:
    """One line for all the backends that did not run at all, with their reasons; or none."""
    rows = _against_reference(table)
    idle = rows[~_of_backends_that_ran(rows)].drop_duplicates("backend")
    clauses = [f"{_names(each)} ({first_line(why)})" for why, each in idle.groupby("detail", sort=False)]
    return [f"Did not run: {'; '.join(clauses)}."] if clauses else []


def gaps(table: pd.DataFrame) -> list[str]:
    """Why rows have no verdict: a sentence for each backend and reason. Reasons that differ only in numbers are one."""
    rows = _against_reference(table)
    rows = rows[rows.verdict.isin(_NO_VERDICT) & _of_backends_that_ran(rows)]
    reasons = rows.detail.str.replace(r"\d[\d.,e+-]*", "", regex=True)
    said = []
    for (backend, verdict, _), each in rows.groupby(["backend", "verdict", reasons], sort=False):
        example = ", for example" if each.detail.nunique() > 1 else ""
        reason = first_line(each.detail.iloc[0]).removeprefix("ImportError: ")
        if verdict == Verdict.INCONCLUSIVE:  # the clauses after the first are remarks on the call
            reason = reason.partition("; ")[0]
        dtypes = each.get("dtype", pd.Series()).dropna().unique()
        which = f" in {dtypes[0]}" if len(dtypes) == 1 else ""
        said.append(f"`{backend}` {_NO_VERDICT[verdict]} {_inputs(len(each))}{which}{example}: {reason}.")
    return said


def roll_call(table: pd.DataFrame) -> list[str]:
    """A sentence for each backend that ran, on how its rows came out; then one for those that did not."""
    return [*tallies(table), *absentees(table)]


def tallies(table: pd.DataFrame) -> list[str]:
    """As in "`k2` 1.23.4 on cpu: 40 match, 2 wrong"."""
    said = []
    for backend, rows in _against_reference(table).groupby("backend", sort=False):
        if (rows.verdict != Verdict.NOT_RUN).any():
            counts = ", ".join(f"{count} {verdict}" for verdict, count in rows.verdict.value_counts().items())
            name = " ".join([f"`{backend}`", *filter(None, rows.version.dropna().astype(str).unique())])
            said.append(f"{name} on {rows.device.iloc[0]}: {counts}.")
    return said


def conventions(table: pd.DataFrame) -> list[str]:
    """A sentence for each legitimate difference that a backend was right in spite of."""
    rows = _against_reference(table)
    shown = rows[rows.verdict == Verdict.CONVENTION].drop_duplicates(["backend", "cause"])
    return [f"`{row.backend}` {Cause(row.cause).convention}." for row in shown.itertuples()]


def outcome(table: pd.DataFrame) -> Tone:
    """The colour of an answer: "wrong" if any ordinary row is, and "caution" if only hazards are."""
    if "verdict" not in table or _never_answers(table):
        return "unknown"
    failing = table[table.verdict.isin(FAILURES)]
    if len(failing):
        return "caution" if "hazard" in failing and failing.hazard.eq(True).all() else "wrong"
    return "right" if table.verdict.isin(RIGHT).any() else "unknown"


def finding(table: pd.DataFrame, subject: str = "") -> str:
    """Who is wrong on ordinary input, with the worst example, and who is right. It is how `summary` begins."""
    rows = _against_reference(table)
    if sentence := _not_checked(rows, subject):
        return sentence
    rows = rows[rows.hazard.ne(True)]
    right, failed = rows[rows.verdict.isin(RIGHT)], rows[rows.verdict.isin(FAILURES)]
    said = [
        _wrong(name, each, len(each) + (right.backend == name).sum())
        for name, each in sorted(failed.groupby("backend", sort=False), key=lambda group: group[0] != subject)
    ]
    if len(cleared := right[~right.backend.isin(failed.backend)]):
        verb = "are" if cleared.backend.nunique() > 1 else "is"
        silent = rows.backend.isin(cleared.backend).sum() - len(cleared)
        rest = f"; {silent:,} more could not be judged" if silent else ""
        count = f"{len(cleared):,} comparison{'s' if len(cleared) > 1 else ''}"
        said.append(f"{_names(cleared)} {verb} right, up to rounding, in {count} with the exact answer{rest}.")
    return " ".join(said) or "Nothing was learnt: no kernel gave a result on valid input that could be judged."


def _wrong(backend: str, failed: pd.DataFrame, judged: int) -> str:
    worst = failed.loc[failed.filter(regex="_ratio$").max(axis=1).fillna(float("inf")).idxmax()]
    verb = "crashes" if (failed.verdict == Verdict.CRASH).all() else "is wrong"
    return f"`{backend}` {verb} on {len(failed):,} of {_inputs(judged)}; at worst, {first_line(worst.detail)}."


def _never_answers(rows: pd.DataFrame) -> bool:
    """Whether there is not one number to judge, as when a kernel is called in a way that it does not expect."""
    errors = rows.filter(regex="_error$")
    return not errors.empty and errors.isna().all(axis=None)


def _not_checked(rows: pd.DataFrame, subject: str) -> str:
    own = rows[rows.backend == subject]
    if _never_answers(own) and len(failed := own[own.verdict.isin(FAILURES)]):
        return (
            f"NOT CHECKED: `{subject}` gave no usable answer to any input: {first_line(failed.detail.iloc[0])}. "
            "`lp.check` shows how it was called, and `lp.adapt` states another signature."
        )
    if own.empty or (own.verdict.isin(RIGHT) | (own.verdict.isin(FAILURES) & own.hazard.ne(True))).any():
        return ""
    return f"NOT CHECKED: `{subject}` got no verdict ({own.verdict.iloc[0]}): {own.detail.iloc[0].rstrip('.')}."


def summary(table: pd.DataFrame, subject: str = "") -> str:
    """Who is wrong in a table, if anyone. Rows that were not judged never count as agreement.

    subject: the backend that the reader came for. If it was not judged, the others' results are no answer.
    """
    rows = _against_reference(table)
    right, failing = rows[rows.verdict.isin(RIGHT)], rows[rows.verdict.isin(FAILURES)]
    if sentence := _not_checked(rows, subject):
        return sentence
    if rows.case.nunique() == 1 and rows.backend.is_unique and len(right) + len(failing):
        return _of_one_case(rows)

    said, hazards = [finding(rows, subject)], failing[failing.hazard.eq(True)]
    unjudged = rows[~rows.backend.isin({*right.backend, *failing.drop(hazards.index).backend})]
    if len(unjudged) and len(right):
        said.append(f"Not judged: {_names(unjudged)}.")
    said += conventions(rows)
    if len(hazards):
        said.append(f"Failures on input that even torch or torchaudio mishandles are not counted: {_names(hazards)}.")
    return " ".join(said)


def _of_one_case(rows: pd.DataFrame) -> str:
    """Who is right on one input, and where the others are not."""
    right, failing = rows[rows.verdict.isin(RIGHT)], rows[rows.verdict.isin(FAILURES)]
    clauses = [f"{_names(right)} {'are' if len(right) > 1 else 'is'} right"] if len(right) else []
    for row in failing.itertuples():
        verb = "crashes" if row.verdict == Verdict.CRASH else "is wrong"
        clauses.append(f"`{row.backend}` {verb}: {first_line(row.detail)}")
    said = ["; ".join(clauses)]
    if len(right) > 1 and not len(failing):
        causes = right.cause.where(right.verdict == Verdict.CONVENTION, "")
        said[0] += f": they differ only by {'a deliberate choice' if causes.nunique() > 1 else 'rounding'}"
    said += [f"For `{row.backend}`: {first_line(row.detail)}" for row in right.itertuples() if row.detail]
    for row in rows.drop([*right.index, *failing.index]).itertuples():
        said.append(f"Not judged: `{row.backend}` ({row.verdict}: {first_line(row.detail)})")
    return ". ".join(said) + "."


def _names(rows: pd.DataFrame) -> str:
    return joined(f"`{name}`" for name in rows.backend.unique())


def _inputs(count: int) -> str:
    return f"{count:,} input{'' if count == 1 else 's'}"
