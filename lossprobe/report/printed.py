"""A report as plain text."""

from collections.abc import Iterator
from textwrap import indent
from typing import TYPE_CHECKING

from ..checking.record import Finding
from ..core.verdict import Verdict
from .headline import counting_findings, leading_finding
from .wording import explanation

if TYPE_CHECKING:
    from .report import Report


def in_brief(report: "Report") -> str:
    """The headline, each fault that counts, and how the kernel was checked."""
    lines = list(_faults(report))
    conventions = [finding.summary for finding in report.findings if finding.verdict is Verdict.CONVENTION]
    lines += _section("Differences from the exact answer that are no fault", conventions)
    lines += _section("How it was checked", list(report._method))
    if report.checked:
        lines += ["", "To see what was and was not tested, print report.details, or add --details."]
    return "\n".join(lines)


def in_full(report: "Report") -> str:
    """Every finding, and what was covered."""
    lines, counting = list(_faults(report)), counting_findings(report._record)
    for finding in report.findings:
        if finding.verdict is Verdict.CONVENTION:
            lines += ["", f"No fault: {finding.summary}"]
        elif finding not in counting:
            lines += ["", f"On input that torch or torchaudio gets wrong too: {finding.summary}", *_explained(finding)]
    lines += _section("How it was checked", list(report._method))
    if report.checked:
        lines += _section("Covered", [f"{group}: {said}" for group, said in report.covered.items()])
        lines += _section("Not covered", list(report.not_covered))
    return "\n".join(lines)


def _faults(report: "Report") -> Iterator[str]:
    leading = leading_finding(report._record)
    yield report.headline
    yield from (indent(line, "  ") for line in report._sequel)
    if leading:
        yield from _explained(leading)
    for finding in counting_findings(report._record):
        if finding is not leading:
            yield from ("", f"Another fault: {finding.summary}", *_explained(finding))


def _explained(finding: Finding) -> Iterator[str]:
    yield from (f"  {label}: {text}" for label, text in explanation(finding).items())
    yield from (f"  {line}" for line in finding.evidence[1:])


def _section(heading: str, lines: list[str]) -> list[str]:
    return ["", f"{heading}:", *(indent(line, "  ") for line in lines)] if lines else []
