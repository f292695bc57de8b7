"""What `gpuwhy sass` shows: as blocks for a page, as text for the terminal, and as JSON."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from gpuwhy.analysis.instructions.comparison import Comparison, compare
from gpuwhy.analysis.instructions.counting import count
from gpuwhy.analysis.instructions.questions import answers
from gpuwhy.formats.sass.any_listing import Compiled
from gpuwhy.report.instructions import instructions_section as section
from gpuwhy.report.render import blocks as b
from gpuwhy.report.render.columns import columns
from gpuwhy.report.render.full_names import standing_for
from gpuwhy.units import counted, printable, shortened

SCHEMA_VERSION = 1
TERMINAL_WIDTH = 119
NAME_WIDTH = 100


@dataclass(frozen=True)
class Examined:
    kernel: Compiled
    before: Compiled | None = None

    @property
    def comparison(self) -> Comparison | None:
        old, new = self.before, self.kernel
        return compare(old.instructions, new.instructions, old.sources, new.sources) if old else None


@dataclass(frozen=True)
class Page:
    title: str
    kernels: Sequence[Examined]
    notes: Sequence[str]
    with_listing: bool
    with_ptx: bool

    def to_json(self) -> dict[str, Any]:
        kernels = [
            {
                **self._kernel_json(each.kernel),
                "before": each.before and self._kernel_json(each.before),
                "comparison": msgspec.to_builtins(each.comparison),
            }
            for each in self.kernels
        ]
        return {"schema_version": SCHEMA_VERSION, "kind": "instructions", "kernels": kernels, "notes": list(self.notes)}

    def _kernel_json(self, kernel: Compiled) -> dict[str, Any]:
        return {
            **{name: getattr(kernel, name) for name in ("name", "demangled", "mangled", "arch", "registers")},
            "instructions": count(kernel.instructions),
            "answers": msgspec.to_builtins(answers(kernel.instructions)),
            "listing": section.listing(kernel.instructions, kernel.sources) if self.with_listing else None,
            "ptx": kernel.ptx if self.with_ptx else None,
        }

    def blocks(self) -> Iterator[b.Block]:
        yield b.Heading(1, self.title)
        yield from (b.Paragraph(note, "note") for note in self.notes)
        for each in self.kernels:
            sides = {"Before": each.before, "After": each.kernel} if each.before else {"Answer": each.kernel}
            names = {side.title: side.demangled or side.title for side in sides.values()}
            yield b.Heading(
                2,
                b.joined([standing_for(shortened(name, NAME_WIDTH), whole) for name, whole in names.items()], " → "),
                is_open=each is self.kernels[0],
            )
            if each.before:
                yield b.Terms([(header, _facts(side)) for header, side in sides.items()])
            else:
                yield b.Paragraph(_facts(each.kernel))
            yield from section.answers({header: answers(side.instructions) for header, side in sides.items()})
            if comparison := each.comparison:
                yield b.Heading(3, "What changed")
                yield from section.side_by_side(comparison)
            for header, side in sides.items():
                yield from self._code(side, f" {header.lower()}" if each.before else "")

    def _code(self, kernel: Compiled, when: str) -> Iterator[b.Block]:
        if self.with_listing:
            yield b.Folded(f"SASS{when}", [b.Listing(section.listing(kernel.instructions, kernel.sources))])
        if self.with_ptx and kernel.ptx:
            yield b.Folded(f"PTX{when}", [b.Listing(kernel.ptx)])
        elif self.with_ptx:
            yield b.Paragraph(f"No PTX{when}: the file holds none for this kernel.", "note")


def _facts(kernel: Compiled) -> str:
    facts = [kernel.arch, counted(count(kernel.instructions), "instruction")]
    facts += [f"{kernel.registers} registers a thread"] if kernel.registers else []
    lines = "" if any(each.place for each in kernel.instructions) else " It has no line information."
    return f"{', '.join(filter(None, facts))}.{lines}"


def terminal(content: Sequence[b.Block]) -> str:
    return "\n".join(line for block in content for line in _lines(block))


def _plain(text: b.Text) -> str:
    return printable(
        "".join(
            span if isinstance(span, str) else f"{span.text}:" if isinstance(span, b.Verdict) else span.text
            for span in b.spans(text)
        )
    )


def _wrapped(text: str, indent: int) -> str:
    margin = " " * indent
    return textwrap.fill(printable(text), TERMINAL_WIDTH, initial_indent=margin, subsequent_indent=f"{margin}  ")


def _lines(block: b.Block) -> Iterator[str]:
    match block:
        case b.Heading():
            yield "\n" * (block.level > 1) + _plain(block.text)
        case b.Paragraph():
            yield _wrapped(_plain(block.text), 2)
        case b.Terms():
            yield from (_wrapped(f"{term}: {_plain(text)}", 2) for term, text in block.items)
        case b.Table():
            for question, *cells in block.rows:
                yield _wrapped(_plain(question), 2)
                for header, cell in zip(block.headers[1:], cells, strict=True):
                    yield _wrapped(f"{header.lower()}, " * (len(cells) > 1) + _plain(cell), 4)
        case b.SideBySide():
            yield f"\n{columns(block)}\n"
        case b.Listing():
            yield from (printable(line.expandtabs()) for line in block.text.splitlines())
        case b.Folded():
            yield f"\n{_plain(block.summary)}"
            yield from (line for inner in block.blocks for line in _lines(inner))
