"""Run notebooks through papermill, and publish what comes of each."""

import contextlib
import json
import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from unittest import mock

from .. import shipped
from ..core.privacy import scrub
from ..core.values import read_value
from ..report.html import ANSWER
from ..report.render import Notebook, answer_of, cleaned, failure_of, links_of, raised_in, render, title_of
from .site import Site

_SLOW = ("08_libraries",)  # it takes minutes for each library that happens to be installed


def find(names: Sequence[str]) -> list[Path]:
    """The notebooks of these stems or paths; the quick shipped ones if there are none."""
    known = shipped.notebooks()
    names = names or [name for name in known if name not in _SLOW]
    for name in names:
        if name not in known and not Path(name).is_file():
            raise ValueError(f"there is no notebook {name!r}; give a path, or one of {', '.join(known)}")
    paths = list(dict.fromkeys(known.get(name) or Path(name) for name in names))
    if len({"index", *(path.stem for path in paths)}) <= len(paths):
        raise ValueError("notebooks must have distinct names, and none can be named index")
    return paths


def report(names: Sequence[str], given: dict[str, str], out: Path, run: bool = True) -> bool:
    """Write each notebook's page, table and executed copy, and the index. Returns whether none failed."""
    paths = find(names)
    defaults, errors = {}, {}
    for path in paths:
        try:
            defaults[path] = shipped.parameters(path)
        except ValueError as error:
            errors[path] = scrub(str(error))
    known = sorted(set().union(*defaults.values())) if run else []
    if unknown := sorted(set(given) - set(known)):
        raise ValueError(f"unknown parameter {unknown[0]!r}; these notebooks take {', '.join(known) or 'none'}")
    values = {
        path: {
            name: read_value(f"the parameter {name}", text, taken[name])
            for name, text in given.items()
            if name in taken
        }
        for path, taken in defaults.items()
    }
    for path in paths:
        if run and path.resolve() == (out / path.name).resolve():
            raise ValueError(f"running {path} would overwrite it; choose another --out, or only --render it")

    site = Site(out, paths)
    site.announce()
    for path in paths:
        if path in errors:
            site.fail(path.stem, path.stem, errors[path], notebook=None)
            print(f"{path.stem}: FAILED: {errors[path]}", flush=True)
        else:
            notebook, failure = execute(path, values[path], out) if run else _executed(path)
            errors[path] = failure_of(notebook) or failure  # the terminal is told that with its paths whole
            headline = publish(site, path, notebook, failure)
            print(f"{path.stem}: {f'FAILED: {errors[path]}' if errors[path] else headline}", flush=True)
    print(f"Open {out / 'index.html'}")
    return not any(errors.values())


def _executed(path: Path) -> tuple[Notebook, str]:
    notebook = json.loads(path.read_text(encoding="utf-8"))
    ran = any(cell.get("outputs") for cell in notebook["cells"])
    return notebook, "" if ran else "it has no outputs to render; leave out --render to run it"


@contextlib.contextmanager
def _own_kernel(folder: Path, out: Path, notebook: Path, progress: str) -> Iterator[None]:
    """A kernel of this very interpreter, whatever "python3" means on this machine."""
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--log-level=CRITICAL"]
    environment = {"LOSSPROBE_PROGRESS": progress, "LOSSPROBE_OUTPUTS": str(out.resolve())}
    tools = str(Path(sys.executable).parent)  # such as ninja
    environment["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), tools])
    if notebook not in shipped.notebooks().values():  # as in Jupyter, it can import the modules beside it
        inherited = os.environ.get("PYTHONPATH")
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [inherited, str(notebook.resolve().parent)]))
    spec = {"argv": command, "display_name": "lossprobe", "language": "python", "env": environment}
    (folder / "kernels" / "lossprobe").mkdir(parents=True)
    (folder / "kernels" / "lossprobe" / "kernel.json").write_text(json.dumps(spec))
    with mock.patch.dict(os.environ, JUPYTER_PATH=str(folder)):
        yield


def execute(path: Path, values: Mapping[str, object], out: Path, with_progress: bool = False) -> tuple[Notebook, str]:
    """The executed notebook, and why it stopped early, if it did.

    with_progress: pass on the progress of its checks and sweeps, in place of a bar that counts its cells.
    """
    import papermill

    for noisy in ("papermill", "asyncio"):  # after Ctrl-C, the second logs the death of the notebook's kernel
        logging.getLogger(noisy).setLevel(logging.CRITICAL)
    shown: dict[str, object] = {"progress_bar": {"desc": path.stem, "leave": False, "disable": None}}
    progress = "0"
    if with_progress and os.environ.get("LOSSPROBE_PROGRESS") != "0":
        shown, progress = {"progress_bar": False, "stderr_file": sys.stderr}, "bars" if sys.stderr.isatty() else "lines"
    with tempfile.TemporaryDirectory() as folder, _own_kernel(Path(folder), out, path, progress):
        target, error = Path(folder) / "executed.ipynb", ""
        try:
            papermill.execute_notebook(path, target, dict(values), kernel_name="lossprobe", language="python", **shown)
        except Exception as failure:
            error = f"{type(failure).__name__}: {failure}"
        try:
            notebook = json.loads(target.read_text(encoding="utf-8"))
        except (OSError, ValueError):  # it never started, or the disk filled up while it was being saved
            notebook = json.loads(path.read_text(encoding="utf-8"))
    records = [
        cell.get("metadata", {}).get("papermill", {}) for cell in notebook["cells"] if cell["cell_type"] == "code"
    ]
    begun = sum(bool(record.get("start_time")) for record in records)
    unfinished = begun and any(record["status"] != "completed" or record["exception"] for record in records)
    if unfinished and not error and raised_in(notebook)[0] != "SystemExit":
        raise KeyboardInterrupt  # papermill swallows it, as it does sys.exit(0)
    return notebook, f"it stopped in code cell {begun}: {error}" if error and begun else error


def publish(site: Site, source: Path, executed: Notebook, failure: str = "", stands_alone: bool = False) -> str:
    """Write a run's page and return its headline, or else record that it failed.

    stands_alone: the page is to link to no other file, not even the index.
    """
    notebook = cleaned(executed, source.parent)
    title, answer = title_of(notebook, source.stem), dict(answer_of(notebook).get(ANSWER, {}))
    texts = {"notebook": json.dumps(notebook, indent=1)}
    if error := failure_of(notebook) or scrub(failure):
        site.fail(source.stem, title, error, texts["notebook"])
        return ""
    texts["html"] = render(notebook, source.stem, None if stands_alone else site.folder)
    if answer:
        texts["table"] = answer.pop("csv")
    entry = {"title": title, "headline": "It ran, and gives no headline.", **answer}
    entry["links"] = links_of(notebook, site.folder)
    site.publish(source.stem, entry, texts)
    return entry["headline"]
