"""Run notebooks through papermill, and keep the output folder truthful whatever happens to them."""

import ast
import contextlib
import datetime
import itertools
import json
import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from .. import shipped
from ..core.privacy import scrub
from ..publish import html
from .render import ANSWER, Notebook, answer_of, cleaned, error_of, failure_of, render, title_of

_SUFFIXES = {"html": ".html", "table": ".csv", "notebook": ".ipynb", "failed notebook": ".failed.ipynb"}
_SLOW = ("08_libraries",)  # it takes minutes for each library that happens to be installed


def now() -> str:
    """The time, as pages show it."""
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M UTC")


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


def parse_value(text: str, default: object) -> object:
    """A Python literal or plain text. Where the default is a list, "a,b" and "a" are lists too."""
    if isinstance(default, str):
        return text
    try:
        value = ast.literal_eval(text.capitalize() if text in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        listed = isinstance(default, list)
        return [parse_value(item.strip(), None) for item in text.strip("[]").split(",")] if listed else text
    if isinstance(value, tuple | list):
        return list(value)
    return [value] if isinstance(default, list) else value


def report(names: Sequence[str], given: dict[str, str], out: Path, run: bool = True) -> bool:
    """Write each notebook's page, table and executed copy, and the index. Returns whether none failed."""
    paths = find(names)
    defaults, unreadable = {}, {}
    for path in paths:
        try:
            defaults[path] = shipped.parameters(path)
        except ValueError as error:
            unreadable[path] = scrub(str(error))
    known = sorted(set().union(*defaults.values())) if run else []
    if unknown := sorted(set(given) - set(known)):
        raise ValueError(f"unknown parameter {unknown[0]!r}; these notebooks take {', '.join(known) or 'none'}")
    for path in paths:
        if run and path.resolve() == (out / path.name).resolve():
            raise ValueError(f"running {path} would overwrite it; choose another --out, or only --render it")
    out.mkdir(parents=True, exist_ok=True)
    pages, current = _make_room(out, paths), {path.stem for path in paths}
    for path in paths:
        problem = unreadable.get(path, "It has not finished.")
        pages[path.stem] = {"title": path.stem, "error": problem, "time": now(), "files": {}}
    _write_index(out, pages, current)
    for path in paths:
        if (taken := defaults.get(path)) is not None:
            values = {name: parse_value(text, taken[name]) for name, text in given.items() if name in taken}
            notebook, failure = _execute(path, values, out) if run else _executed(path)
            pages[path.stem] = _publish(cleaned(notebook), path, out, scrub(failure))
            _write_index(out, pages, current)
        page = pages[path.stem]
        print(f"{path.stem}: {'FAILED: ' + page['error'] if page['error'] else page['headline']}", flush=True)
    print(f"Open {out / 'index.html'}")
    return not any(pages[name]["error"] for name in current)


def _executed(path: Path) -> tuple[Notebook, str]:
    notebook = json.loads(path.read_text(encoding="utf-8"))
    ran = any(cell.get("outputs") for cell in notebook["cells"])
    return notebook, "" if ran else "it has no outputs to render; leave out --render to run it"


@contextlib.contextmanager
def _own_kernel(folder: Path, out: Path, notebook: Path) -> Iterator[None]:
    """A kernel of this very interpreter, whatever "python3" means on this machine."""
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--log-level=ERROR"]
    environment = {"LOSSPROBE_PROGRESS": "0", "LOSSPROBE_OUTPUTS": str(out.resolve())}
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


def _execute(path: Path, values: dict[str, object], out: Path) -> tuple[Notebook, str]:
    import papermill

    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    bar = {"desc": path.stem, "leave": False, "disable": None}
    with tempfile.TemporaryDirectory() as folder, _own_kernel(Path(folder), out, path):
        target, error = Path(folder) / "executed.ipynb", ""
        try:
            options = {"kernel_name": "lossprobe", "language": "python"}
            papermill.execute_notebook(path, target, values, progress_bar=bar, **options)
        except Exception as failure:
            error = f"{type(failure).__name__}: {failure}"
        notebook = json.loads((target if target.exists() else path).read_text(encoding="utf-8"))
    records = [
        cell.get("metadata", {}).get("papermill", {}) for cell in notebook["cells"] if cell["cell_type"] == "code"
    ]
    begun = sum(bool(record.get("start_time")) for record in records)
    unfinished = begun and any(record["status"] != "completed" or record["exception"] for record in records)
    if unfinished and not error and error_of(notebook) != "SystemExit":
        raise KeyboardInterrupt  # papermill swallows it, as it does sys.exit(0)
    return notebook, f"it stopped in code cell {begun}: {error}" if error and begun else error


def _publish(notebook: Notebook, source: Path, out: Path, error: str) -> dict[str, Any]:
    error, answer = failure_of(notebook) or error, answer_of(notebook).get(ANSWER, {})
    texts = {"failed notebook" if error else "notebook": json.dumps(notebook, indent=1)}
    if not error:
        texts["html"] = render(notebook, source.stem, source.parent)
    if answer and not error:
        texts["table"] = answer["csv"]
    files = {kind: f"{source.stem}{_SUFFIXES[kind]}" for kind in texts}
    for kind, text in texts.items():
        if (out / files[kind]).resolve() != source.resolve():
            html.write(out / files[kind], text)
    headline = answer.get("headline", "It ran, and gives no headline.")
    return {
        "title": title_of(notebook, source.stem),
        "headline": headline,
        "error": error,
        "time": now(),
        "files": files,
    }


def _make_room(out: Path, paths: list[Path]) -> dict[str, Any]:
    """Clear the names that this run may write, so that an interrupt leaves nothing stale. Returns the other pages."""
    try:
        pages = json.loads((out / "index.json").read_text())
        ours = {file for page in pages.values() for file in page["files"].values()}
    except (OSError, ValueError, KeyError, AttributeError, TypeError):
        pages, ours = {}, set()
    names = [f"{path.stem}{suffix}" for path in paths for suffix in _SUFFIXES.values()]
    if not pages:
        names += ["index.html", "index.json"]
    for file in (out / name for name in names):
        if not file.exists() or file.resolve() in map(Path.resolve, paths):
            continue
        if file.name in ours:
            file.unlink()
        else:
            spares = (file.with_name(f"{file.name}.{number}.bak") for number in itertools.count(1))
            kept = file.rename(next(spare for spare in spares if not spare.exists()))
            print(f"{file} is not from an earlier report, so it was kept as {kept.name}", file=sys.stderr)
    return {name: page for name, page in pages.items() if all((out / f).exists() for f in page["files"].values())}


def _write_index(out: Path, pages: dict[str, Any], current: set[str]) -> None:
    pages = dict(sorted(pages.items()))
    html.write(out / "index.json", json.dumps(pages, indent=1))
    html.write(out / "index.html", html.fill("index.html", title="lossprobe reports", pages=pages, current=current))
