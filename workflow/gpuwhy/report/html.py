"""Render blocks as one self-contained HTML page."""

import base64
from collections.abc import Sequence
from urllib.parse import quote

import jinja2

from gpuwhy.report import blocks


def render(title: str, content: Sequence[blocks.Block]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gpuwhy.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda item: type(item).__name__,
        "spans": blocks.spans,
        "href": lambda target: quote(target, safe="/#"),
        "base64": lambda svg: base64.b64encode(svg.encode()).decode(),
    }
    return environment.get_template("page.html").render(title=title, blocks=content)
