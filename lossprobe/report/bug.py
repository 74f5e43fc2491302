"""The files of a bug report. They also go into a zip, since GitHub refuses `.npz` as an attachment."""

import json
import os
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..core.privacy import scrub
from ..storage import own_format
from ..storage.tables import as_csv
from . import html, keeping
from .confirm import CONFIRMED, confirm
from .entry import Entry
from .headline import counting_findings
from .issue import issue
from .outline import Outline
from .report import Report
from .reproducer import expected_values, script

_ARCHIVE, _DATA = "report.zip", "findings.json"
_ALWAYS = "report.html", "issue.md", _DATA


def fragment(report: Report) -> str:
    """The report as a notebook shows it, without scripts."""
    return html.fill("findings.html", outline=Outline.of(report, _entries(report)), files={})


def _entries(report: Report) -> list[Entry]:
    return [Entry.of(finding, report._record.is_shared) for finding in report.findings]


def attached(report: Report, folder: Path) -> str:
    """Save the report, and give it as a part of a page, with its scripts in full and its files to download.

    It has only the faults that decide the verdict, since each script takes seconds to confirm.
    """
    record = replace(report._record, findings=tuple(counting_findings(report._record)))
    outline = save(Report(record, report._rerun), folder)
    names = [entry.file for entry in (outline.lead, *outline.others) if entry]
    files = {name: (folder / name).read_bytes() for name in (*names, "issue.md", _ARCHIVE)}
    return html.fill("attached.html", outline=outline, files=files, beside="")


def save(report: Report, folder: Path) -> Outline:
    """An earlier report in the folder is replaced only once this one is whole, and what the user wrote is kept."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial", dir=folder) as scratch:
        outline, names = _write_all(report, Path(scratch), folder)
        for name in _untouched(folder):
            (folder / name).unlink()
        for name in names:
            if os.path.lexists(folder / name):
                keeping.set_aside(folder / name)
            Path(scratch, name).rename(folder / name)
    return outline


def _write_all(report: Report, scratch: Path, destination: Path) -> tuple[Outline, list[str]]:
    """Each script is run first, to see what it is. Returns what was written, and the files' names."""
    drawn, numbers = _entries(report), range(1, len(report.findings) + 1)
    with ThreadPoolExecutor(2) as pool:
        entries = list(pool.map(partial(_write_script, report, scratch, destination), numbers, drawn))

    data, outline = report.to_dict(), Outline.of(report, entries)
    for record, entry in zip(data["findings"], entries):
        record.update(
            script=entry.file, script_is=entry.status, confirmed=entry.status == CONFIRMED, case=entry.case_file
        )
        if entry.is_withheld:
            record["case_digest"] = keeping.digest((scratch / entry.case_file).read_bytes())
    title = scrub(f"Is the {report._record.subject.op.title} of {report.kernel} right?")
    files = {outline.lead.file: outline.lead.script.encode()} if outline.lead else {}
    files["results.csv"] = as_csv(report.probes).encode()
    texts = html.fill("bug.html", title=title, outline=outline, files=files), issue(outline), json.dumps(data, indent=1)
    for name, text in zip(_ALWAYS, texts):
        keeping.write(scratch / name, text)
    names = [*_ALWAYS, *(name for entry in entries for name in (entry.file, entry.case_file))]
    with zipfile.ZipFile(scratch / _ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
        withheld = [entry.case_file for entry in entries if entry.is_withheld]
        for name in (name for name in names if name not in withheld):
            archive.write(scratch / name, name)
        archive.comment = _digest(archive)
    return outline, [*names, _ARCHIVE]


def _write_script(report: Report, scratch: Path, destination: Path, number: int, entry: Entry) -> Entry:
    finding = entry.finding
    stem = f"{number}_{finding.cause.replace('-', '_')}"
    path, case_file = scratch / f"repro_{stem}.py", f"case_{stem}.npz"
    # A user's own params can name them or their data, and a maintainer needs none.
    own_format.write(finding.case.changed(), scratch / case_file, expected_values(finding._trial))
    made = script(report._record, finding, case_file, destination)
    keeping.write(path, made.text)
    if made.is_template:
        status = "a template: the kernel cannot be imported, so put it in the marked line"
    else:
        status = confirm(report._record.subject, finding._trial, path, made.variables)
    text = f"# This is {status}.\n{made.text}"
    keeping.write(path, text)
    return replace(entry, file=path.name, case_file=case_file, script=text, status=status)


def _untouched(folder: Path) -> list[str]:
    """The files of an earlier report that nobody has changed since. Its zip has them, or a hash of them."""
    try:
        with zipfile.ZipFile(folder / _ARCHIVE) as archive:
            if archive.comment != _digest(archive):  # it is the user's, or they have put their changes into it
                return []
            written = {name: keeping.digest(archive.read(name)) for name in archive.namelist()}
            findings = json.loads(archive.read(_DATA))["findings"]
            written |= {each["case"]: each["case_digest"] for each in findings if "case_digest" in each}
            present = [path for path in folder.iterdir() if path.name in written and path.is_file()]
            return [
                _ARCHIVE,
                *(path.name for path in present if keeping.digest(path.read_bytes()) == written[path.name]),
            ]
    except (OSError, zipfile.BadZipFile):
        return []


def _digest(archive: zipfile.ZipFile) -> bytes:
    members = [(member.filename, member.CRC) for member in archive.infolist()]
    return f"lossprobe {keeping.digest(repr(members).encode())}".encode()
