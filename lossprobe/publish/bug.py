"""The files of a bug report."""

import json
import re
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..core.privacy import scrub
from ..storage import own_format
from . import html
from .confirm import CONFIRMED, confirm
from .entry import BUDGET, Entry
from .issue import issue
from .report import Report
from .reproducer import script

_OWN_FILE = r"(repro|case)_\d+_\w+\.(py|npz)"


def fragment(report: Report) -> str:
    """The report as a notebook shows it, without scripts."""
    return html.fill("findings.html", report=report, entries=list(map(Entry.of, report.findings)), full=False)


def save(report: Report, folder: Path) -> Path:
    """Write all the files, running each script first to see what it is."""
    folder.mkdir(parents=True, exist_ok=True)
    _remove_earlier(folder)
    drawn = list(map(Entry.of, report.findings))
    with ThreadPoolExecutor(2) as pool:
        entries = list(pool.map(partial(_write_script, report, folder), range(1, len(drawn) + 1), drawn))

    op, data = report._record.subject.op, report.to_dict()
    names = ["report.html", "issue.md", "findings.json"]
    for record, entry in zip(data["findings"], entries):
        record.update(
            script=entry.file, script_is=entry.status, confirmed=entry.status == CONFIRMED, case=entry.case_file
        )
        names += [entry.file, entry.case_file]
    page = {"title": scrub(f"{op.title}: {report.kernel}"), "definition": f"{op.definition} {BUDGET}"}
    html.write(folder / "report.html", html.fill("bug.html", report=report, entries=entries, full=True, **page))
    html.write(folder / "issue.md", issue(report, entries))
    html.write(folder / "findings.json", json.dumps(data, indent=1))
    with zipfile.ZipFile(folder / "report.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.write(folder / name, name)
    return folder


def _write_script(report: Report, folder: Path, number: int, entry: Entry) -> Entry:
    finding = entry.finding
    stem = f"{number}_{finding.cause.replace('-', '_')}"
    path, case_file = folder / f"repro_{stem}.py", f"case_{stem}.npz"
    # A user's own params can name them or their data, and a maintainer needs none.
    own_format.save(finding.case.changed(), folder / case_file)
    made = script(report._record, finding, case_file)
    html.write(path, made.text)
    if made.is_template:
        status = "a template: the kernel cannot be imported, so put it in the marked line"
    else:
        status = confirm(report._record.subject, finding._trial, path)
    text = f"# This is {status}.\n{made.text}"
    html.write(path, text)
    return replace(entry, file=path.name, case_file=case_file, script=text, status=status)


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
