"""A kernel's SASS, by source line."""

from collections import defaultdict
from itertools import groupby

from pydantic import Field

from gpuwhy.analysis.instructions.code import prepare
from gpuwhy.analysis.instructions.questions import answers
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.sass import Instruction, Place
from gpuwhy.mcp import listings
from gpuwhy.mcp.places import source_at
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.shapes import MOST_ITEMS, Pager, Reply, Shape, brief

LINES_SUGGESTED = 20


class Given(listings.OfCode):
    limit: int = Field(40, ge=1, le=MOST_ITEMS, description="The most instructions.")
    line: int | None = Field(None, ge=1, description="Only this source line.")
    file: str | None = Field(None, description="Only the source file whose name ends like this.")


class Line(Shape):
    file: str | None = None
    line: int | None = None
    source: str | None = None
    instructions: int = Field(description="On this line, on all pages.")
    executed: float | None = Field(default=None, description="By warps, of all those, where there is a profile.")
    sass: list[str] = Field(description="Each with its offset, in hexadecimal.")


class Answer(Shape):
    verdict: str
    sentence: str


class Sass(Reply):
    subject: str | None = None
    kernel: str
    arch: str | None = None
    answers: dict[str, Answer] | None = Field(default=None, description="Of the whole kernel, on the first page.")
    lines: list[Line]
    other_kernels: list[str]


def sass(root: Root, given: Given) -> Sass:
    """Give a kernel's SASS under the source lines that it came from, and say whether its loads are vectorised, it
    spills, it uses the matrix units, and its tail costs control flow. Pages count instructions."""
    listing, pager = listings.read(root, given), Pager(given)
    code = prepare(listing.instructions)
    positions: dict[Place | None, list[int]] = defaultdict(list)
    for position, each in enumerate(code.instructions):
        positions[each.place].append(position)
    places = sorted(positions, key=lambda place: (place is None, place or ()))
    chosen = [(place, position) for place in _chosen(places, given) for position in positions[place]]
    lines = []
    for place, shown in groupby(pager.cut("instructions", chosen), key=lambda pair: pair[0]):
        file, line = place or (None, None)
        lines.append(
            Line(
                file=file,
                line=line,
                source=source_at(listing.sources, file, line),
                instructions=len(positions[place]),
                executed=code.ran(positions[place]) if code.executed else None,
                sass=[_text(code.instructions[position]) for _, position in shown],
            )
        )
    answered = {} if given.offset else answers(listing.instructions)
    return Sass(
        subject=listing.subject,
        kernel=brief(listing.kernel),
        arch=listing.arch,
        answers={name: Answer.model_validate(answer) for name, answer in answered.items()} or None,
        lines=lines,
        other_kernels=[brief(name) for name in pager.cut("other_kernels", listing.others)],
        artifacts=[listing.artifact],
        page=pager.page(),
    )


def _chosen(places: list[Place | None], given: Given) -> list[Place | None]:
    if given.line is None and given.file is None:
        return places
    known = list(filter(None, places))
    if not known:
        raise GpuwhyError(f"{given.path}: the kernel has no line information; build it with `-lineinfo`")
    if found := [each for each in known if given.line in (None, each.line) and each.file.endswith(given.file or "")]:
        return list(found)
    nearest = sorted(sorted(known, key=lambda each: abs(each.line - (given.line or 0)))[:LINES_SUGGESTED])
    names = ", ".join(f"{each.file.rpartition('/')[2]}:{each.line}" for each in nearest)
    raise GpuwhyError(f"{given.path}: no instruction comes from there; these lines have some: {names}")


def _text(instruction: Instruction) -> str:
    target = "" if instruction.target is None else f"  // to {instruction.target:04x}"
    return f"{instruction.offset:04x} {instruction.text}{target}"
