"""Render blocks as Markdown."""

import html
import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from gpuwhy.report import blocks as b
from gpuwhy.report.instructions_columns import columns

# An underscore inside a word has no meaning in Markdown, and names are full of them.
_SPECIAL = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARK = re.compile(r"^(\d*)([-+.)])(?=\s)")


def render(content: Sequence[b.Block], figure_folder: str) -> str:
    return "\n\n".join(_blocks(content, figure_folder)) + "\n"


def _escaped(text: str) -> str:
    return _SPECIAL.sub(lambda match: "\\" + match[0], html.escape(re.sub(r"\s+", " ", text), quote=False))


def _span(span: b.Span) -> str:
    match span:
        case str():
            return _escaped(span)
        case b.Link():
            return f"[{_escaped(span.text)}]({quote(span.target, safe='/#')})"
        case b.Code():
            return f"`{span.text}`" if re.fullmatch(r"[^`|<>\r\n]+", span.text) else _escaped(span.text)
    return f"**{_escaped(span.text.strip())}**"


def _text(text: b.Text) -> str:
    return _LIST_MARK.sub(r"\1\\\2", "".join(map(_span, b.spans(text))).strip())


def _fenced(text: str) -> str:
    """The fence is longer than any run of backticks in the text, so the text can't close it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text.rstrip()}\n{fence}"


def _blocks(content: Sequence[b.Block], figure_folder: str) -> Iterator[str]:
    for block in content:
        match block:
            case b.Heading():
                anchor = f'<a id="{block.anchor}"></a>\n\n' if block.anchor else ""
                yield f"{anchor}{'#' * block.level} {_text(block.text)}"
            case b.Paragraph():
                yield ("> " if block.kind == "banner" else "") + _text(block.text)
            case b.Bullets():
                yield "\n".join(f"- {_text(item)}" for item in block.items)
            case b.Terms():
                yield "\n".join(f"- **{_escaped(term)}:** {_text(value)}" for term, value in block.items)
            case b.Table():
                headers = [_escaped(header.removeprefix(">")) for header in block.headers]
                rule = ["--:" if header.startswith(">") else "---" for header in block.headers]
                rows = [headers, rule, *([_text(cell) for cell in row] for row in block.rows)]
                yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
            case b.Figure():
                yield f"![{_escaped(block.name)}]({quote(figure_folder)}/{block.name}.svg)\n\n{_escaped(block.caption)}"
            case b.Listing():
                yield _fenced(block.text)
            case b.SideBySide():
                yield _fenced(columns(block))
            case b.Folded():
                yield f"**{_escaped(block.summary)}**"
                yield from _blocks(block.blocks, figure_folder)
