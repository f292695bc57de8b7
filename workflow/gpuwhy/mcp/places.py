"""An instruction in a reply, with the source line that it came from."""

from collections.abc import Mapping

from pydantic import Field

from gpuwhy.analysis.instructions.pairing import source_line
from gpuwhy.analysis.kernel.hotspots import Located
from gpuwhy.formats.sass import Place
from gpuwhy.mcp.shapes import Shape
from gpuwhy.units import shortened

SOURCE_WIDTH = 200


class Code(Shape):
    file: str | None = None
    line: int | None = None
    source: str | None = Field(default=None, description="That line's text, where it is known.")
    offset: int
    sass: str


def source_at(sources: Mapping[str, str], file: str | None, line: int | None) -> str | None:
    text = source_line(sources, Place(file, line)) if file and line else None
    return text and shortened(text, SOURCE_WIDTH)


def code_of(at: Located, sources: Mapping[str, str]) -> Code:
    return Code(**vars(at), source=source_at(sources, at.file, at.line))
