"""A bug report as Markdown, to paste into a GitHub issue."""

import re
from collections.abc import Iterator

from .entry import Entry
from .outline import Outline

# A GitHub issue holds 65,536 characters. What exceeds these shares of that is left to the attachment.
_LONGEST_SCRIPT, _LONGEST_PARAGRAPH, _LONGEST_LINE = 12_000, 3000, 600
_MOST_OTHERS, _MOST_REMARKS = 20, 12


def issue(outline: Outline) -> str:
    """One fault, with its table and script; a line for each of the others; and how it was checked."""
    report = outline.report
    blocks = [f"**{_text(outline.sentence)}**", _text(outline.origin)]
    if outline.lead:
        blocks += _in_full(outline.lead)
    if outline.others or outline.hazards:
        blocks += ["### Other findings", "\n".join(_in_brief(outline.others)), _text(outline.hazard_sentence)]
    blocks += [
        "### How it was checked",
        _text(outline.qualifications),
        *map(_remark, report._remarks[:_MOST_REMARKS]),
        "### Why the expected values are right",
        _text(outline.definition),
        "### Versions",
        _fenced("\n".join(f"{name}: {value}" for name, value in report.environment.items())),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _in_full(entry: Entry) -> Iterator[str]:
    yield _remark(entry.observation)
    if entry.expectations:
        rows = [f"| {' | '.join(map(_text, each.cells))} |" for each in entry.expectations]
        yield "\n".join(["| element | observed | expected | tolerance |", "|---|--:|--:|--:|", *rows])
    yield "### To reproduce"
    yield _text(f"{entry.file}, in the attached report.zip, is {entry.status}.")
    if len(entry.script) < _LONGEST_SCRIPT:
        yield _fenced(entry.script, "python")
    yield f"### The cause: {entry.finding.cause}"
    yield _text(entry.finding.cause.advice)
    if entry.further_evidence:
        yield _fenced("\n".join(entry.further_evidence)[:_LONGEST_PARAGRAPH])


def _in_brief(entries: list[Entry]) -> Iterator[str]:
    for entry in entries[:_MOST_OTHERS]:
        yield f"- {_text(f'{entry.label}. {entry.finding.summary[:_LONGEST_LINE]} See {entry.file}.')}"
    if left := len(entries[_MOST_OTHERS:]):
        yield f"- {left} more are in the attached report.zip."


def _remark(text: str) -> str:
    shown = text[: 2 * _LONGEST_LINE]
    return _fenced(shown) if "\n" in shown else _text(shown)


def _text(text: str) -> str:
    """Markdown that shows as this very text, but for its `code`, and mentions nobody."""
    pieces = re.split(r"(`[^`|<@]+`)", " ".join(text[:_LONGEST_PARAGRAPH].split()))
    return "".join(piece if index % 2 else _escaped(piece) for index, piece in enumerate(pieces))


def _escaped(text: str) -> str:
    text = re.sub(r"([\\`*_\[\]|~#!$])", r"\\\1", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace("@", "@&#8203;")


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
