"""A report as plain text."""

import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..checking.record import Finding
from ..core.verdict import Verdict
from .headline import leading_finding
from .wording import finding_label, smallest_case

if TYPE_CHECKING:
    from .report import Report

_MOST_GAPS = 7


def in_brief(report: "Report") -> str:
    """Faults come with their evidence, and conventions take a line. Hazards are shown only if they count."""
    lines = list(_opening(report))
    lines += [f"  {finding.summary}" for finding in report.findings if finding.verdict is Verdict.CONVENTION]
    leading = leading_finding(report._record)
    for finding in sorted(report.findings, key=lambda each: each is not leading):
        if finding.verdict is not Verdict.CONVENTION and (report.strict or not finding.hazard):
            lines += _with_evidence(finding)
    if report.ok:
        gaps = [textwrap.shorten(gap, 140, placeholder=" …") for gap in report.not_covered]
        lines += ["Not covered:", *(f"  {gap}" for gap in gaps[:_MOST_GAPS])]
        if gaps[_MOST_GAPS:]:
            lines.append(f"  and {len(gaps) - _MOST_GAPS} more")
    if report.checked:
        lines += ["", "The rest is in report.details, or --details."]
    return "\n".join(lines)


def in_full(report: "Report") -> str:
    """Every finding, and what was covered."""
    lines = list(_opening(report))
    for finding in report.findings:
        lines += _with_evidence(finding)
    if report.checked:
        lines += ["", "Covered:", *(f"  {group}: {said}" for group, said in report.covered.items())]
        lines += ["Not covered:", *(f"  {gap}" for gap in report.not_covered)]
    return "\n".join(lines)


def _opening(report: "Report") -> Iterator[str]:
    yield report.headline
    yield from (textwrap.indent(remark, "  ") for remark in report._remarks)


def _with_evidence(finding: Finding) -> Iterator[str]:
    yield from ("", finding_label(finding))
    yield from (f"  {line}" for line in (finding.summary, *finding.evidence, smallest_case(finding)))
