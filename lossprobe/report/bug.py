"""The files of a bug report."""

import json
import re
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from .. import plots, storage
from ..checking.findings import Finding
from ..checking.outcome import Report
from ..operation import operation
from ..privacy import scrub
from . import html, reproducer

ISSUE_LIMIT = 65_536  # characters in the body of a GitHub issue
_OWN_FILE = r"(repro|case)_\d+_\w+\.(py|npz)"
_BUDGET = " The budget bounds what rounding in the kernel's own precision can do to that very input."


@dataclass(frozen=True)
class Entry:
    finding: Finding
    rows: list[tuple[str, str, str, str]]
    picture: bytes
    file: str = ""
    case_file: str = ""
    script: str = ""
    status: str = ""


def _entry(finding: Finding) -> Entry:
    trial, rows = finding._trial, []
    for name, part in trial.parts.items() if trial.failed else ():
        expected, budgets, ratios = part.expected, part.budgets, part.ratios
        name = "probability of id" if name == "id" else name
        for at in [at for index, at in enumerate(part.worst(4)) if ratios[at] > 1 or index == 0 and ratios[at] >= 0]:
            budget = f"{budgets[at]:.2g}" if budgets[at] > 1e-200 else "0"
            rows.append((f"{name}{list(at)}", f"{part.observed[at]:.9g}", f"{expected[at] + 0:.9g}", budget))
    numerical = any(part.outside for part in trial.parts.values())
    return Entry(finding, rows, plots.png(plots.error_map(trial)) if numerical else b"")


def fragment(report: Report) -> str:
    return html.fill("findings.html", report=report, entries=list(map(_entry, report.findings)), full=False)


def save(report: Report, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    _remove_earlier(folder)

    def complete(number: int, entry: Entry) -> Entry:
        stem = f"{number}_{entry.finding.cause.replace('-', '_')}"
        case_file = f"case_{stem}.npz"
        # A user's own params can name them or their data, and a maintainer needs none.
        storage.save(replace(entry.finding.case, params={}), folder / case_file)
        path, text = folder / f"repro_{stem}.py", reproducer.script(report, entry.finding, case_file)
        html.write(path, text)
        status = reproducer.confirm(report, entry.finding, path)
        html.write(path, text := f"# This is {status}.\n{text}")
        return replace(entry, file=path.name, case_file=case_file, script=text, status=status)

    with ThreadPoolExecutor(2) as pool:
        entries = list(pool.map(complete, range(1, len(report.findings) + 1), list(map(_entry, report.findings))))
    op, data = operation(report.op), report.to_dict()
    names = ["report.html", "issue.md", "findings.json"]
    for record, entry in zip(data["findings"], entries):
        record.update(script=entry.file, script_is=entry.status, case=entry.case_file)
        names += [entry.file, entry.case_file]
    page = {"title": scrub(f"{op.title}: {report.kernel}"), "definition": op.definition + _BUDGET}
    html.write(folder / "report.html", html.fill("bug.html", report=report, entries=entries, full=True, **page))
    html.write(folder / "issue.md", _issue(report, entries))
    html.write(folder / "findings.json", json.dumps(data, indent=1))
    with zipfile.ZipFile(folder / "report.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.write(folder / name, name)
    return folder


def _remove_earlier(folder: Path) -> None:
    """The scripts and cases that an earlier report wrote here, and nothing else."""
    try:
        earlier = json.loads((folder / "findings.json").read_text())["findings"]
        names = [record[kind] for record in earlier for kind in ("script", "case")]
    except (OSError, ValueError, KeyError, TypeError):
        return
    for name in names:
        if re.fullmatch(_OWN_FILE, name):
            (folder / name).unlink(missing_ok=True)


def _text(text: str) -> str:
    """Markdown that shows as this very text, and mentions nobody."""
    text = re.sub(r"([\\`*_\[\]|~#!$])", r"\\\1", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace("@", "@&#8203;")


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _issue(report: Report, entries: list[Entry]) -> str:
    head = ["### Describe the bug", _text(report.headline), *map(_text, report._remarks[:10])]
    tail = [
        "### Why the expected values are right",
        _text(operation(report.op).definition + _BUDGET),
        "### Versions",
        _fenced("\n".join(f"{name}: {value}" for name, value in report.environment.items())),
    ]
    room, body = ISSUE_LIMIT - 1000 - len("\n\n".join(head + tail)), []
    for number, entry in enumerate(entries, 1):
        finding = entry.finding
        table = ["| element | observed | expected | budget |", "|---|--:|--:|--:|"]
        table += [f"| {' | '.join(map(_text, row))} |" for row in entry.rows]
        section = [
            f"#### {number}. {finding.verdict}: {finding.cause}{' (hazard)' * finding.hazard}",
            _text(f"{finding.summary} The smallest case: {finding._sizes}."),
            *[_fenced("\n".join(finding.evidence)[:2000])] * bool(finding.evidence),
            *["\n".join(table)] * bool(entry.rows),
            _text(f"{entry.file}, in the attached report.zip, is {entry.status}."),
        ]
        if len(entry.script) < min(room / (len(entries) - number + 1) - 4000, 12_000):
            section.append(_fenced(entry.script, "python"))
        if (room := room - len("\n\n".join(section)) - 2) < 0:
            body.append(f"{len(entries) - number + 1} more findings are in the attached report.zip.")
            break
        body += section
    return "\n\n".join(head + body + tail) + "\n"
