"""An executed notebook as one self-contained page, with the answer first and the code folded away."""

import base64
import io
import mimetypes
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..core.privacy import scrub
from ..core.words import shortened
from .html import ANSWER, FOLDED, fill

PAGE_LIMIT = 5_000_000
_PROGRESS = re.compile(r"\r(?!\n)[^\r\n]*|^lossprobe: .*\n", re.MULTILINE)  # a bar, or a line of `announce`
_WIDGET = "application/vnd.jupyter.widget-view+json"
Notebook = dict[str, Any]  # as JSON
Cell = dict[str, Any]
Output = dict[str, Any]
Block = tuple[str, str | tuple[str, str, str]]  # its kind, and its text or a picture's address, description and label


def cleaned(notebook: Notebook, folder: Path = Path()) -> Notebook:
    """A copy without widgets, progress, papermill's records or anything that names the user."""

    def private(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: private(item, name) for name, item in value.items()}
        if isinstance(value, list):
            lines = key in ("source", "text") or key.startswith(("text/", "image/"))
            return private("".join(value), key) if lines else [private(item) for item in value]
        return scrub(value) if isinstance(value, str) and key not in ("image/png", "image/jpeg", "id") else value

    # Pictures go in first, while their paths are whole.
    cells = private([_with_pictures({**cell, "source": "".join(cell["source"])}, folder) for cell in notebook["cells"]])
    for cell in cells:
        # Colab keeps the name and picture of whoever ran a cell in its metadata.
        cell["metadata"] = {
            key: value for key, value in cell.get("metadata", {}).items() if key in ("tags", "cellView")
        }
        cell["source"] = re.sub(r'(?m)^(CARRIED = )".{200,}"', r'\1""', cell["source"])
        for output in cell.get("outputs", ()):
            if "text" in output:
                output["text"] = _PROGRESS.sub("", output["text"])
        if "outputs" in cell:
            cell["outputs"] = [
                o for o in cell["outputs"] if _WIDGET not in o.get("data", {}) and o.get("text", "x").strip()
            ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return {**notebook, "cells": cells, "metadata": {"kernelspec": kernel}}


def _outputs(notebook: Notebook) -> list[Output]:
    return [output for cell in notebook["cells"] for output in cell.get("outputs", ())]


def answer_of(notebook: Notebook) -> dict[str, Any]:
    """The output of `page.answer`, or an empty dict."""
    return next((o["data"] for o in _outputs(notebook)[::-1] if o.get("data", {}).get(ANSWER)), {})


def links_of(notebook: Notebook, site: Path | None) -> dict[str, str]:
    """Those of its answer, if their files are in that folder. They are not if it was run somewhere else."""
    links = answer_of(notebook).get(ANSWER, {}).get("links", {})
    return links if site and all((site / file).is_file() for file in links.values()) else {}


def title_of(notebook: Notebook, default: str) -> str:
    """The first top-level heading."""
    text = "\n".join("".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "markdown")
    return found[1] if (found := re.search(r"^# (.+)", text, re.MULTILINE)) else default


def raised_in(notebook: Notebook) -> tuple[str, str]:
    """The name and the message of the first exception that a cell raised; both are "" if none did."""
    errors = (output for output in _outputs(notebook) if output["output_type"] == "error")
    return next(((error["ename"], error["evalue"]) for error in errors), ("", ""))


def failure_of(notebook: Notebook) -> str:
    """Which cell failed and how, or ""."""
    code = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    for number, cell in enumerate(code, 1):
        for output in cell.get("outputs", ()):
            if output["output_type"] == "error":
                first = shortened("".join(cell["source"]).strip().partition("\n")[0], 80)
                return f"code cell {number} ({first}) raised {output['ename']}: {shortened(output['evalue'], 1000)}"
    return ""


def render(notebook: Notebook, name: str, site: Path | None = None) -> str:
    """Takes a cleaned notebook. Its pictures are made smaller if the page would be over the limit.

    site: the folder that the page is for, which has an index. Without one, the page links to no other file.
    """
    with_links = bool(links_of(notebook, site))
    for scale in (None, 1.0, 0.7, 0.5, 0.3):
        blocks = list(_blocks(notebook, scale, with_links))
        page = fill("notebook.html", title=title_of(notebook, name), blocks=blocks, beside_index=site is not None)
        if len(page.encode()) < PAGE_LIMIT:
            break
    return page


def _with_pictures(cell: Cell, folder: Path) -> Cell:
    """A Markdown cell with its attached and local pictures inside it."""

    def embedded(found: re.Match[str]) -> str:
        address = unquote(found[2])
        if address.startswith("attachment:"):
            bundle = cell.get("attachments", {}).get(address.partition(":")[2]) or {"image/png": ""}
            return found[1] + "data:{};base64,{}".format(*next(iter(bundle.items())))
        kind = mimetypes.guess_type(address)[0] or ""
        if ":" in address or not kind.startswith("image/") or not (folder / address).is_file():
            return found[0]
        return f"{found[1]}data:{kind};base64,{base64.b64encode((folder / address).read_bytes()).decode()}"

    if cell["cell_type"] != "markdown":
        return cell
    return {**cell, "source": re.sub(r'(!\[[^\]]*\]\(|<img[^>]*\bsrc=")([^\s)"]+)', embedded, cell["source"])}


def _blocks(notebook: Notebook, scale: float | None, with_links: bool) -> Iterator[Block]:
    """The heading, the answer, and then the cells."""
    from nbconvert.filters import markdown2html
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import PythonLexer

    def prose(text: str) -> Iterator[Block]:
        if text:
            yield "html", re.sub(r'<a class="anchor-link".*?</a>', "", markdown2html(text))

    cells: list[Cell] = [*notebook["cells"], {"cell_type": "markdown", "source": ""}]
    if cells[0]["cell_type"] == "markdown":
        heading, _, rest = cells[0]["source"].partition("\n")
        cells[0] = {**cells[0], "source": rest}
        yield from prose(heading)
    if failure := failure_of(notebook):
        yield "error", f"This run failed: {failure}"
    elif answer := answer_of(notebook):
        markup = re.sub(r'(?s)^<details class="live">.*?</summary>(.*)</details>$', r"\1", answer["text/html"])
        yield "answer", markup if with_links else re.sub(r'<p class="links">.*', "", markup)

    code: list[str] = []
    for cell in cells:
        outputs = [output for output in cell.get("outputs", ()) if ANSWER not in output.get("data", {})]
        if cell["cell_type"] == "code":
            code.append(cell["source"])
        if code and (outputs or cell["cell_type"] == "markdown"):  # cells with nothing between them fold as one
            yield "code", highlight("\n\n".join(code), PythonLexer(), HtmlFormatter())
            code = []
        if cell["cell_type"] == "markdown":
            yield from prose(cell["source"])
        yield from (_output(output, scale) for output in outputs)
        if answer_of({"cells": [cell]}):
            yield "html", '<p><a href="#">The answer is at the top of this page.</a></p>'


def _output(output: Output, scale: float | None) -> Block:
    from nbconvert.filters import markdown2html, strip_ansi

    data = output.get("data", {})
    if output["output_type"] == "error":
        return "error", strip_ansi("\n".join(output["traceback"]))
    for kind in ("image/png", "image/jpeg", "image/svg+xml"):
        if kind in data:
            encoded = base64.b64encode(data[kind].encode()).decode() if "svg" in kind else data[kind]
            if scale and "svg" not in kind:
                kind, encoded = "image/png", _smaller(encoded, scale)
            label = output.get("metadata", {}).get(FOLDED, "")
            return "image", (f"data:{kind};base64,{encoded}", data.get("text/plain", ""), label)
    if "text/html" in data:
        return "html", re.sub(r"(?is)<script\b.*?</script>|<(meta|link)\b[^>]*>", "", data["text/html"])
    if "text/markdown" in data:
        return "html", markdown2html(data["text/markdown"])
    return "text", strip_ansi(output.get("text") or data.get("text/plain", ""))[:100_000]


def _smaller(encoded: str, scale: float) -> str:
    from PIL import Image

    image, buffer = Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB"), io.BytesIO()
    image.thumbnail((max(image.width * scale, 1), max(image.height * scale, 1)))
    image.quantize(128).save(buffer, "png", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()
