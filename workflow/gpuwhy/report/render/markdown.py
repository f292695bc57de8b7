"""Render blocks as Markdown."""

import html
import re
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import quote

from gpuwhy.report.render import blocks as b
from gpuwhy.report.render import full_names
from gpuwhy.report.render.columns import columns

# An underscore inside a word has no meaning in Markdown, and names are full of them.
_SPECIAL = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|!$")
_LIST_MARK = re.compile(r"^(\d*)([-+.)])(?=\s)")


def render(content: Sequence[b.Block], figure_folder: str) -> str:
    names = full_names.anchors(content)
    parts = list(_blocks(content, figure_folder, names))
    if names:
        whole = (
            f'- <a id="{anchor}"></a>{_code(code.text)}: {_code(code.full or "")}' for code, anchor in names.items()
        )
        parts += [f"## {full_names.TITLE}", "\n".join(whole)]
    return "\n\n".join(parts) + "\n"


def _escaped(text: str) -> str:
    return _SPECIAL.sub(lambda match: "\\" + match[0], html.escape(re.sub(r"\s+", " ", text), quote=False))


def _code(text: str) -> str:
    return f"`{text}`" if re.fullmatch(r"[^`|<>\r\n]+", text) else _escaped(text)


def _span(span: b.Span, names: Mapping[b.Code, str]) -> str:
    match span:
        case str():
            return _escaped(span)
        case b.Link():
            return f"[{_escaped(span.text)}]({quote(span.target, safe='/#')})"
        case b.Code():
            return f"[{_code(span.text)}](#{names[span]})" if span in names else _code(span.text)
    return f"**{_escaped(span.text.strip())}**"


def _fenced(text: str) -> str:
    """The fence is longer than any run of backticks in the text, so the text can't close it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text.rstrip()}\n{fence}"


def _blocks(content: Sequence[b.Block], figure_folder: str, names: Mapping[b.Code, str]) -> Iterator[str]:
    def inline(text: b.Text) -> str:
        return _LIST_MARK.sub(r"\1\\\2", "".join(_span(span, names) for span in b.spans(text)).strip())

    for block in content:
        match block:
            case b.Heading():
                anchor = f'<a id="{block.anchor}"></a>\n\n' if block.anchor else ""
                yield f"{anchor}{'#' * block.level} {inline(block.text)}"
            case b.Paragraph():
                yield ("> " if block.kind == "banner" else "") + inline(block.text)
            case b.Bullets():
                yield "\n".join(f"- {inline(item)}" for item in block.items)
            case b.Terms():
                yield "\n".join(f"- **{_escaped(term)}:** {inline(value)}" for term, value in block.items)
            case b.Table():
                headers = [_escaped(header.removeprefix(">")) for header in block.headers]
                rule = ["--:" if header.startswith(">") else "---" for header in block.headers]
                rows = [headers, rule, *([inline(cell) for cell in row] for row in block.rows)]
                yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
            case b.Split():
                yield inline(block.title)
                yield "\n".join(f"- {inline(f'{p.label}: {p.share:.0%} ({p.amount})')}" for p in block.parts)
                yield from [inline(block.note)] * bool(block.note)
            case b.Figure():
                yield from filter(None, ["".join(f'<a id="{each.anchor}"></a>' for each in block.choices)])
                yield f"![{_escaped(block.name)}]({quote(figure_folder)}/{block.name}.svg)"
                yield inline([block.caption, *([" Evidence: ", *b.joined(block.evidence), "."] * bool(block.evidence))])
            case b.Listing():
                yield _fenced(block.text)
            case b.SideBySide():
                yield _fenced(columns(block))
            case b.Folded():
                yield inline(b.Strong(block.summary) if isinstance(block.summary, str) else block.summary)
                yield from _blocks(block.blocks, figure_folder, names)
