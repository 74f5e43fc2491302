"""A sweep's table in words, and as a file."""

import pandas as pd

from ..core.privacy import scrub
from ..core.trial import first_line
from ..core.verdict import FAILURES, RIGHT, Verdict

_FORMULA = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet takes text that starts so for one


def roll_call(table: pd.DataFrame) -> list[str]:
    """A sentence for each backend of a table: how its rows came out, or why it did not run."""
    said = []
    for backend, rows in table[table.against == "reference"].groupby("backend", sort=False):
        if (rows.verdict == Verdict.NOT_RUN).all():
            said.append(f"`{backend}` did not run: {rows.detail.iloc[0].rstrip('.')}.")
            continue
        outcomes = rows.verdict.where(rows.verdict != Verdict.CONVENTION, rows.cause.map("convention ({})".format))
        counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.value_counts().items())
        name = " ".join([f"`{backend}`", *filter(None, rows.version.dropna().unique())])
        said.append(f"{name} on {rows.device.iloc[0]}: {counts}.")
    return said


def summary(table: pd.DataFrame, subject: str = "") -> str:
    """Who is wrong in a table, if anyone. Rows that were not judged never count as agreement.

    subject: the backend that the reader came for. If it was not judged, the others' results are no answer.
    """
    rows = table[table.against == "reference"].reset_index(drop=True)
    right, failing = rows[rows.verdict.isin(RIGHT)], rows[rows.verdict.isin(FAILURES)]
    hazards, failed = failing[failing.hazard.eq(True)], failing[failing.hazard.ne(True)]
    unjudged = rows[~rows.backend.isin({*right.backend, *failed.backend})]
    if len(own := unjudged[unjudged.backend == subject]):
        return f"NOT CHECKED: `{subject}` got no verdict ({own.verdict.iloc[0]}): {own.detail.iloc[0].rstrip('.')}."

    if rows.case.nunique() == 1 and rows.backend.is_unique and len(right) + len(failing):
        return _of_one_case(rows)

    said = []
    if len(failed):
        counts = failed.groupby("backend", sort=False).size()
        shares = [
            f"`{name}` fails on {count} of {(rows.backend == name).sum()} cases" for name, count in counts.items()
        ]
        said.append(f"{'; '.join(shares)}.")
        if len(cleared := right[~right.backend.isin(failed.backend)]):
            said.append(f"No ordinary case is wrong for {_names(cleared)}.")
    elif len(right):
        results = f"{len(right)} results of {_names(right)}"
        said.append(f"No ordinary case is wrong: {results} are within their rounding budgets.")
    else:
        said.append("Nothing was learnt: no backend gave an ordinary result that could be judged.")
    if len(unjudged) and len(right):
        said.append(f"Not judged: {_names(unjudged)}.")
    conventions = right[right.verdict == Verdict.CONVENTION].groupby("backend", sort=False).cause.unique()
    said += [f"`{name}` needs a convention ({', '.join(causes)})." for name, causes in conventions.items()]
    if len(hazards):
        said.append(f"On hazards, which a careful user avoids, these fail: {_names(hazards)}.")
    return " ".join(said)


def _of_one_case(rows: pd.DataFrame) -> str:
    """Who is right on one input, and where the others are not."""
    right, failing = rows[rows.verdict.isin(RIGHT)], rows[rows.verdict.isin(FAILURES)]
    clauses = [f"{_names(right, ' and ')} {'are' if len(right) > 1 else 'is'} right"] if len(right) else []
    for row in failing.itertuples():
        verb = "crashes" if row.verdict == Verdict.CRASH else "is wrong"
        clauses.append(f"`{row.backend}` {verb}: {first_line(str(row.detail))}")
    said = ["; ".join(clauses)]
    if len(right) > 1 and not len(failing):
        conventions = right.cause.where(right.verdict == Verdict.CONVENTION, "")
        said[0] += f": they differ only by {'a convention' if conventions.nunique() > 1 else 'rounding'}"
    said += [
        f"For `{row.backend}`: {first_line(row.detail)}"
        for row in right.fillna({"detail": ""}).itertuples()
        if row.detail
    ]
    for row in rows.drop([*right.index, *failing.index]).itertuples():
        said.append(f"Not judged: `{row.backend}` ({row.verdict}: {first_line(str(row.detail))})")
    if rows.verdict.isin([Verdict.CRASH, Verdict.REFUSED]).any():
        said.append("If a function has another signature, `lp.check` works it out and `lp.adapt` states it")
    return ". ".join(said) + "."


def _names(rows: pd.DataFrame, separator: str = ", ") -> str:
    return separator.join(f"`{name}`" for name in rows.backend.unique())


def as_csv(table: pd.DataFrame) -> str:
    """Its text names nobody, and stays text in a spreadsheet."""

    def as_text(value: object) -> object:
        if not isinstance(value, str):
            return value
        return f"'{scrub(value)}" if value.startswith(_FORMULA) else scrub(value)

    return table.map(as_text).rename(columns=as_text).to_csv(index=False)
