"""The templates of pages and scripts."""

import base64
import datetime
import functools
import re
from pathlib import Path
from typing import Any, Literal

import jinja2
from markupsafe import Markup, escape

Tone = Literal["right", "caution", "wrong", "unknown"]  # it gives a finding its colour
ANSWER = "application/vnd.lossprobe.answer+json"  # the type of the notebook output that holds a page's answer
RESULT = "application/vnd.lossprobe.result+json"  # beside that, what `lossprobe compare` prints and exits with
FOLDED = "lossprobe.folded"  # in an output's metadata: the label that it folds away under


def now() -> str:
    """The time, as pages show it."""
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M UTC")


def inline(text: object) -> Markup:
    """Plain text, in which only `code` is marked up."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    options: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True, "undefined": jinja2.StrictUndefined}
    environment = jinja2.Environment(loader=loader, autoescape=jinja2.select_autoescape(), **options)
    environment.filters.update(inline=inline, base64=lambda data: base64.b64encode(data).decode())
    return environment


def fill(template: str, **values: object) -> str:
    """A template of this folder. HTML ones escape what they are given."""
    return _templates().get_template(template).render(**values)
