"""Compare a file of the results with the same file derived again: by value, since bytes differ between machines."""

import base64
import csv
import difflib
import io
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from gpuwhy.evidence import scrub
from gpuwhy.evidence.manifest import Broken, strict_json
from gpuwhy.report.render.scripts import LIBRARY

TOLERANCE = 1e-9
ABSENT = "nothing"
_SHOWN = 80  # characters of a value
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")

_COORDINATE = re.compile(r"((?<![\w#])-?\d+(?:\.\d+)?(?!\w))")
_FIGURE_ID = re.compile(r"(?<=[\"#])[a-z][0-9a-f]{10}(?=[\")])")
_LABEL = re.compile(r">([^<>]*)</t")
_EMBEDDED = re.compile(r"(?<=data:image/svg\+xml;base64,)[A-Za-z0-9+/=]*")
_POINTS = 1e-3


@dataclass(frozen=True)
class Difference:
    path: str
    where: str
    stated: str
    derived: str
    verdict: bool = False  # or a measured figure: no other version excuses it
    drawing: bool = False

    @property
    def is_addition(self) -> bool:
        return self.stated == ABSENT

    @property
    def words(self) -> str:
        return f"{self.where + ' ' if self.where else ''}has {self.stated}, but the evidence gives {self.derived}"


def of_files(path: str, stated: Path, derived: Path) -> list[Difference]:
    if stated.stat().st_size == derived.stat().st_size and stated.read_bytes() == derived.read_bytes():
        return []
    try:
        match derived.suffix:
            case ".json":
                return of_values(path, strict_json(stated.read_bytes()), json.loads(derived.read_bytes()))
            case ".csv":
                return of_values(path, _csv(stated), _csv(derived))
            case ".parquet":
                return _of_parquet(path, stated, derived)
            case ".html":
                return _of_pages(path, text(stated), text(derived))
            case ".svg":
                return _of_figures(path, text(stated), text(derived))
        return _of_texts(path, text(stated), text(derived))
    except (Broken, csv.Error, ValueError) as error:
        return [Difference(path, "", f"content that can't be read ({str(error)[:_SHOWN]})", "a readable file")]


def text(path: Path) -> str:
    return path.read_bytes().decode(errors="surrogateescape")


def leaves(value: Any) -> Iterator[Any]:
    """Every value in some JSON that is no list or mapping."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def of_values(path: str, stated: object, derived: object) -> list[Difference]:
    return [Difference(path, *found) for found in _walk("", stated, derived)]


_NONE = object()


def _walk(where: str, stated: Any, derived: Any) -> Iterator[tuple[str, str, str]]:
    if isinstance(stated, dict) and isinstance(derived, dict):
        for name in derived | stated:
            yield from _walk(f"{where}.{name}" if where else name, stated.get(name, _NONE), derived.get(name, _NONE))
    elif isinstance(stated, list) and isinstance(derived, list):
        for position, pair in enumerate(zip_longest(stated, derived, fillvalue=_NONE)):
            yield from _walk(f"{where}[{position}]", *pair)
    elif not _same(stated, derived):
        both_text = isinstance(stated, str) and isinstance(derived, str)
        yield where, *(_excerpts(stated, derived) if both_text else (_shown(stated), _shown(derived)))


def _same(stated: object, derived: object) -> bool:
    if isinstance(derived, float) and type(stated) in (int, float) and isinstance(stated, int | float):
        if isinstance(stated, int) and stated.bit_length() > 1000:  # no float holds it
            return False
        both_nan = math.isnan(stated) and math.isnan(derived)
        return both_nan or math.isclose(stated, derived, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
    if isinstance(stated, str) and isinstance(derived, str):
        return scrub.could_be(stated, derived)
    return isinstance(stated, bool) == isinstance(derived, bool) and stated == derived


def _shown(value: object) -> str:
    shown = ABSENT if value is _NONE else json.dumps(value, ensure_ascii=False, default=str)
    return shown if len(shown) <= _SHOWN else f"{shown[:_SHOWN]}…"


def _excerpts(stated: str, derived: str) -> tuple[str, str]:
    """Each from a little before where they part."""
    shared = next((i for i, (a, b) in enumerate(zip_longest(stated, derived)) if a != b), 0)
    start = max(shared - _SHOWN // 3, 0)
    return _shown("…" * bool(start) + stated[start:]), _shown("…" * bool(start) + derived[start:])


def _csv(path: Path) -> dict[str, Any]:
    def value(cell: str) -> object:
        number = _NUMBER.fullmatch(cell)
        return cell if number is None else float(cell) if any(number.groups()) else int(cell)

    csv.field_size_limit(max(csv.field_size_limit(), path.stat().st_size))  # a C++ kernel's name can be that long
    header, *rows = list(csv.reader(io.StringIO(text(path), newline=""))) or [[]]
    return {"columns": header, "rows": [list(map(value, row)) for row in rows]}


def _of_parquet(path: str, stated: Path, derived: Path) -> list[Difference]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from gpuwhy.formats.arrow_files import opened

    try:
        pair = [pq.ParquetFile(opened(each)) for each in (stated, derived)]
        shapes = [{"row count": each.metadata.num_rows, "columns": each.schema_arrow.names} for each in pair]
        if found := of_values(path, *shapes):
            return found
        # Another Arrow writes other bytes, and a trace's tables are too large to compare value by value each time.
        old, new = (each.read() for each in pair)
        return [] if old.equals(new) else of_values(path, {"rows": old.to_pylist()}, {"rows": new.to_pylist()})
    except (pa.ArrowException, OSError) as error:
        raise Broken(str(error)) from None


def _of_figures(path: str, stated: str, derived: str, where: str = "") -> list[Difference]:
    """Words exactly, and places to less than the eye can see. matplotlib makes its ids from every bit of a place."""
    old, new = (_COORDINATE.split(_FIGURE_ID.sub("", each)) for each in (stated, derived))
    labels = [_LABEL.findall(each) for each in (stated, derived)]
    places = zip(old[1::2], new[1::2], strict=True)
    if old[::2] == new[::2] and labels[0] == labels[1] and all(abs(float(a) - float(b)) < _POINTS for a, b in places):
        return []
    return [Difference(path, where, "one drawing", "another", drawing=True)]


def _of_texts(path: str, stated: str, derived: str) -> list[Difference]:
    old, new = stated.split("\n"), derived.split("\n")
    found = []
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        pairs = zip_longest(old[start:end], new[new_start:new_end], fillvalue=_NONE) if kind != "equal" else ()
        for offset, pair in enumerate(pairs):
            where = f"line {min(start + offset, max(end - 1, start)) + 1}"
            found += [Difference(path, *each) for each in _walk(where, *pair)]
    return found


def _of_pages(path: str, stated: str, derived: str) -> list[Difference]:
    """The words, and then each drawing that is packed into the page."""
    libraries = [LIBRARY.findall(each) for each in (stated, derived)]
    stated, derived = (LIBRARY.sub("", each) for each in (stated, derived))
    found = _of_texts(path, _EMBEDDED.sub("", stated), _EMBEDDED.sub("", derived))
    for number, pair in enumerate(zip(_EMBEDDED.findall(stated), _EMBEDDED.findall(derived), strict=False), 1):
        old, new = (base64.b64decode(each).decode() for each in pair)
        found += _of_figures(path, old, new, f"figure {number}")
    if libraries[0] != libraries[1]:
        found.append(Difference(path, "its plotting library", "one version", "another", drawing=True))
    return found
