"""A bug report as Markdown, to paste into a GitHub issue."""

import re

from .entry import BUDGET, Entry
from .report import Report
from .wording import cause_label

ISSUE_LIMIT = 65_536  # characters in the body of a GitHub issue


def issue(report: Report, entries: list[Entry]) -> str:
    """Scripts, and then whole findings, are left to the attachment where they do not fit."""
    head = ["### Describe the bug", _text(report.headline), *map(_remark, report._remarks[:12])]
    tail = [
        "### Why the expected values are right",
        _text(f"{report._record.subject.op.definition} {BUDGET}"),
        "### Versions",
        _fenced("\n".join(f"{name}: {value}" for name, value in report.environment.items())),
    ]
    room, body = ISSUE_LIMIT - 1000 - len("\n\n".join(head + tail)), []
    for number, entry in enumerate(entries, 1):
        left = len(entries) - number + 1
        section = _section(number, entry)
        if len(entry.script) < min(room / left - 4000, 12_000):
            section.append(_fenced(entry.script, "python"))
        room -= len("\n\n".join(section)) + 2
        if room < 0:
            body.append(f"{left} more findings are in the attached report.zip.")
            break
        body += section
    return "\n\n".join(head + body + tail) + "\n"


def _section(number: int, entry: Entry) -> list[str]:
    finding = entry.finding
    section = [
        f"#### {number}. {finding.verdict}: {cause_label(finding)}",
        _text(f"{finding.summary} {entry.smallest_case}"),
    ]
    if finding.evidence:
        section.append(_fenced("\n".join(finding.evidence)[:2000]))
    if entry.expectations:
        rows = [f"| {' | '.join(map(_text, each.cells))} |" for each in entry.expectations]
        section.append("\n".join(["| element | observed | expected | tolerance |", "|---|--:|--:|--:|", *rows]))
    return [*section, _text(f"{entry.file}, in the attached report.zip, is {entry.status}.")]


def _remark(text: str) -> str:
    return _fenced(text) if "\n" in text else _text(text)


def _text(text: str) -> str:
    """Markdown that shows as this very text, and mentions nobody."""
    text = re.sub(r"([\\`*_\[\]|~#!$])", r"\\\1", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace("@", "@&#8203;")


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
