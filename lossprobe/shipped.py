"""The notebooks, examples and requirements: beside the package in a checkout, inside it once installed."""

import ast
import json
import shlex
import shutil
import sys
from pathlib import Path

_PACKAGE = Path(__file__).parent
ROOT = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent
IMPORTED_FROM = _PACKAGE.parent  # what belongs on the path of another process, unless the package is installed
IS_INSTALLED = IMPORTED_FROM.name.endswith("-packages")


def command() -> str:
    """What a user types in a shell to run `lossprobe`, also where that is not on PATH."""
    if shutil.which("lossprobe"):
        return "lossprobe"
    path = "" if IS_INSTALLED else f"PYTHONPATH={shlex.quote(str(IMPORTED_FROM))} "
    return f"{path}{shlex.quote(sys.executable)} -m lossprobe"


def notebooks() -> dict[str, Path]:
    """The shipped notebooks, by stem."""
    return {path.stem: path for path in sorted((ROOT / "notebooks").glob("*.ipynb"))}


def assignments(source: str) -> dict[str, object]:
    """The names that a cell assigns, each with its value if that is a literal, or else with `...`."""
    found: dict[str, object] = {}
    code = "\n".join(line for line in source.splitlines() if not line.startswith(("%", "!")))
    for node in ast.parse(code).body:
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(target, ast.Name):
            try:
                found[target.id] = ast.literal_eval(node.value or "")
            except (ValueError, SyntaxError):
                found[target.id] = ...
    return found


def parameters(notebook: Path) -> dict[str, object]:
    """The defaults in a notebook's cell tagged "parameters"."""
    try:
        cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
        tagged = [cell for cell in cells if "parameters" in cell.get("metadata", {}).get("tags", ())]
        return assignments("".join(tagged[0]["source"])) if tagged else {}
    except (ValueError, KeyError, TypeError, AttributeError, SyntaxError) as error:
        raise ValueError(f"{notebook.name} is not a readable notebook: {error}") from None
