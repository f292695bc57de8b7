"""What the tools share: paged arguments, and replies that cite their artifacts."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from gpuwhy import files
from gpuwhy.mcp.root import Root
from gpuwhy.units import shortened

DEFAULT_LIMIT = 10
MOST_ITEMS = 200
NAME_WIDTH = 120  # a templated kernel's name can run to thousands of characters

Item = TypeVar("Item")
Progress = Callable[[str], Awaitable[None]]
Detail = Annotated[bool, Field(description="Give everything, with names in full. It is long.")]
ResultsPath = Annotated[str, Field(description="A results folder or an archive, relative to the root.")]


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    offset: int = Field(0, ge=0, description="Where each list starts: the last reply's page.next_offset.")
    limit: int = Field(DEFAULT_LIMIT, ge=1, le=MOST_ITEMS, description="The most items in each list.")


class OfSubject(Arguments):
    variant: str | None = Field(None, description="In results. Default: the first, which is the baseline.")
    case: str | None = Field(None, description="In results, such as n=1024. Default: the variant's first.")


class Shape(BaseModel):
    """Picks its own fields from a mapping or a dataclass. Those that are None are left out of a reply."""

    model_config = ConfigDict(from_attributes=True)


class Artifact(Shape):
    path: str
    sha256: str
    member: str | None = Field(default=None, description="Where path is an archive: the file in it.")
    member_sha256: str | None = None


class Page(Shape):
    offset: int
    totals: dict[str, int] = Field(description="The whole length of each paged list.")
    next_offset: int | None = Field(default=None, description="Absent on the last page.")


class Reply(Shape):
    artifacts: list[Artifact] = Field(description="What this was read from.")
    page: Page


class Pager:
    """One offset and limit cut all of a reply's lists."""

    def __init__(self, arguments: Arguments) -> None:
        self._start, self._end = arguments.offset, arguments.offset + arguments.limit
        self._totals: dict[str, int] = {}

    def cut(self, name: str, items: Sequence[Item]) -> list[Item]:
        self._totals[name] = len(items)
        return list(items[self._start : self._end])

    def page(self) -> Page:
        """Call it after the last cut."""
        more = any(total > self._end for total in self._totals.values())
        return Page(offset=self._start, totals=self._totals, next_offset=self._end if more else None)


def cite(root: Root, path: Path) -> Artifact:
    return Artifact(path=root.name(path), sha256=files.sha256(path))


def brief(value: Any, detail: bool = False) -> Any:
    return shortened(value, NAME_WIDTH) if isinstance(value, str) and not detail else value
