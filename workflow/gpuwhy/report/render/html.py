"""Render blocks as one self-contained HTML page."""

import base64
from collections.abc import Sequence
from urllib.parse import quote

import jinja2

from gpuwhy.report.render import blocks, full_names

MOST_COLUMNS_ON_A_PHONE = 2  # the rows of a wider table are stacked there
MOST_COLUMNS_AT_FULL_SIZE = 9


def _style(table: blocks.Table) -> str:
    columns = len(table.headers)
    return "wide" * (columns > MOST_COLUMNS_ON_A_PHONE) + " dense" * (columns > MOST_COLUMNS_AT_FULL_SIZE)


def render(title: str, content: Sequence[blocks.Block]) -> str:
    page = _template("page.html")
    return page.render(title=title, blocks=content, names=full_names.anchors(content), names_title=full_names.TITLE)


def fragment(content: Sequence[blocks.Block]) -> str:
    """For another's page, such as a notebook."""
    return _template("blocks.html").render(blocks=content, names={})


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gpuwhy.report.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda item: type(item).__name__,
        "spans": blocks.spans,
        "joined": blocks.joined,
        "href": lambda target: quote(target, safe="/#"),
        "style": _style,
        "base64": lambda svg: base64.b64encode(svg.encode()).decode(),
    }
    return environment.get_template(name)
