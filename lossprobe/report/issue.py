"""A bug report as Markdown, to paste into a GitHub issue."""

import re
from collections.abc import Iterator

from ..core.words import shortened
from .entry import Entry
from .outline import Outline

# A GitHub issue holds 65,536 characters. What exceeds these shares of that is left to the attachment.
_LONGEST_SCRIPT, _LONGEST_PARAGRAPH, _LONGEST_LINE = 12_000, 3000, 600
_MOST_OTHERS, _MOST_REMARKS = 20, 16


def issue(outline: Outline) -> str:
    """One fault, with its table and script; a line for each of the others; and how it was checked."""
    report = outline.report
    blocks = [f"**{_text(report.headline)}**", *map(_remark, report._sequel[:_MOST_REMARKS])]
    if outline.lead:
        blocks += _in_full(outline.lead, outline.kernel_file)
    if outline.others:
        blocks += ["### Other findings", "\n".join(_in_brief(outline.others))]
    blocks += [
        "### How it was checked",
        *map(_remark, [outline.origin, *report._method[:_MOST_REMARKS], outline.hazard_sentence]),
        "### Why the expected values are right",
        _text(outline.definition),
        "### Versions",
        _fenced("\n".join(f"{name}: {value}" for name, value in report.environment.items())),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _in_full(entry: Entry, kernel_file: str) -> Iterator[str]:
    yield from (f"**{label}:**\n{_remark(text)}" for label, text in entry.explanation.items())
    if entry.expectations:
        rows = [f"| {' | '.join(map(_text, each.cells))} |" for each in entry.expectations]
        yield "\n".join(["| element | observed | expected | tolerance |", "|---|--:|--:|--:|", *rows])
    yield "\n".join(f"- {_text(shortened(line, _LONGEST_LINE))}" for line in entry.further_evidence[:_MOST_REMARKS])
    yield "### To reproduce"
    yield _text(f"{entry.file}, in the attached report.zip, is {entry.status}. {kernel_file}")
    if len(entry.script) < _LONGEST_SCRIPT:
        yield _fenced(entry.script, "python")


def _in_brief(entries: list[Entry]) -> Iterator[str]:
    for entry in entries[:_MOST_OTHERS]:
        yield f"- {_text(f'{entry.label}: {shortened(entry.finding.summary, _LONGEST_LINE)} See {entry.file}.')}"
    if left := len(entries[_MOST_OTHERS:]):
        yield f"- {left} more are in the attached report.zip."


def _remark(text: str) -> str:
    shown = shortened(text, 2 * _LONGEST_LINE)
    return _fenced(shown) if "\n" in shown else _text(shown)


def _text(text: str) -> str:
    """Markdown that shows as this very text, but for its `code`, and mentions nobody."""
    pieces = re.split(r"(`[^`|<@]+`)", " ".join(shortened(text, _LONGEST_PARAGRAPH).split()))
    return "".join(piece if index % 2 else _escaped(piece) for index, piece in enumerate(pieces))


def _escaped(text: str) -> str:
    text = re.sub(r"([\\`*_\[\]|~#!$])", r"\\\1", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace("@", "@&#8203;")


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
