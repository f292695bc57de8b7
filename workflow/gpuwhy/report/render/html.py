"""Render blocks as one self-contained HTML page."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import quote

import jinja2

from gpuwhy.report.render import blocks, full_names, scripts
from gpuwhy.units import shortened

MOST_COLUMNS_ON_A_PHONE = 2  # the rows of a wider table are stacked there
MOST_COLUMNS_AT_FULL_SIZE = 9
LONGEST_IN_CONTENTS = 36  # characters


@dataclass(frozen=True)
class _Part:
    """A heading of level 2 and what follows it. It has a line in the contents, and can be folded."""

    heading: blocks.Heading
    anchor: str
    content: list[blocks.Block] = field(default_factory=list)

    @property
    def title(self) -> str:
        words = (span for span in blocks.spans(self.heading.text) if not isinstance(span, blocks.Verdict))
        return shortened(
            "".join(each if isinstance(each, str) else each.text for each in words).strip(), LONGEST_IN_CONTENTS
        )


def _style(table: blocks.Table) -> str:
    columns = len(table.headers)
    return "wide" * (columns > MOST_COLUMNS_ON_A_PHONE) + " dense" * (columns > MOST_COLUMNS_AT_FULL_SIZE)


def render(title: str, content: Sequence[blocks.Block]) -> str:
    top, parts = list[blocks.Block](), list[_Part]()
    for block in content:
        if isinstance(block, blocks.Heading) and block.level == 2:
            parts.append(_Part(block, block.anchor or f"part-{len(parts) + 1}"))
        else:
            (parts[-1].content if parts else top).append(block)
    return (
        _environment()
        .get_template("page.html")
        .render(
            title=title,
            blocks=top,
            parts=parts,
            names=full_names.anchors(content),
            names_title=full_names.TITLE,
            scripts=scripts.of_page(has_charts=any(figure.chart for figure in blocks.figures(content))),
        )
    )


def fragment(content: Sequence[blocks.Block]) -> str:
    """For another's page, such as a notebook."""
    return _environment().get_template("blocks.html").render(blocks=content, parts=[], names={})


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gpuwhy.report.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "kind": lambda item: type(item).__name__,
        "spans": blocks.spans,
        "joined": blocks.joined,
        "href": lambda target: quote(target, safe="/#"),
        "style": _style,
        "base64": lambda svg: base64.b64encode(svg.encode()).decode(),
    }
    return environment
