"""Find ncu's tables in a saved text, among whatever else was printed, and sort their cells by launch."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from gpuwhy.formats.ncu import labels
from gpuwhy.formats.ncu.metric_names import is_metric
from gpuwhy.formats.ncu.profile import Form

NAME_COLUMNS = ("demangled name", "kernel name", "function name", "mangled name")
_NAME_CELL = re.compile(r"(?:kernel|function|demangled|mangled)[ _]name[\"' ]*([,;\t|])", re.IGNORECASE)
_LAST_NAME_CELL = re.compile(r"([,;\t|])[\" ]*(?:kernel|function)[ _]name[\" ]*$", re.IGNORECASE)
_UNIT_IN_BRACKETS = re.compile(r"(.*?) ?\[([^\[\]]*)\]")
_ID = re.compile(r"\d[\d.,' \u00a0\u202f]{0,12}", re.ASCII)
_LONGEST_CELL = 2**31 - 1  # a metric printed with its instances can pass the csv module's default


class TableError(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Cell(NamedTuple):
    line: int
    metric: str  # empty where a label's metric is not known
    unit: str | None  # None where the file gives no units
    text: str


@dataclass
class Record:
    """One launch's texts. The keys of `about` and `rules` are ncu's column titles, in lower case."""

    about: dict[str, str]
    form: Form
    cells: list[Cell] = field(default_factory=list)
    rules: list[dict[str, str]] = field(default_factory=list)


@dataclass(frozen=True)
class _Header:
    index: int
    delimiter: str
    titles: list[str]

    @cached_property
    def keys(self) -> list[str]:
        return [_key(title) for title in self.titles]

    @cached_property
    def layout(self) -> str | None:
        if "metric name" in self.keys:
            return "details" if "metric value" in self.keys else "summary" if "average" in self.keys else None
        return "raw" if any(map(_is_surely_metric, self.titles)) else None


def has_table(text: str) -> bool:
    lines = _lines(text)
    return next(_headers(lines), None) is not None or _transposed_delimiter(lines) is not None


def records(text: str) -> list[Record]:
    lines = _lines(text)
    headers = list(_headers(lines))
    if not headers:
        delimiter = _transposed_delimiter(lines)
        return _transposed(lines, delimiter) if delimiter else []
    found: list[Record] = []
    for header, end in zip(headers, [*(header.index for header in headers[1:]), len(lines)], strict=True):
        if header.layout == "summary":
            raise TableError(
                header.index + 1, "this is a summary, which merges launches; save it again without --print-summary"
            )
        rows = _rows(lines, header, end)
        found += _details(header, rows, found) if header.layout == "details" else _raw(header, rows)
    return found


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def _split(line: str, delimiter: str) -> list[str]:
    csv.field_size_limit(_LONGEST_CELL)
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return []


@cache
def _name_and_unit(title: str) -> tuple[str, str | None]:
    parts = _UNIT_IN_BRACKETS.fullmatch(title) if title.endswith("]") else None
    name, unit = (parts[1], parts[2]) if parts else (title, None)
    return name.lower() if name.isupper() else name, unit


def _is_surely_metric(title: str) -> bool:
    """A kernel's name may have two underscores in it, too."""
    name = _name_and_unit(title)[0]
    return is_metric(name) and ("." in name or name.startswith(("launch__", "device__")))


def _key(title: str) -> str:
    return " ".join(_name_and_unit(title)[0].lower().replace("_", " ").split())


def _headers(lines: list[str]) -> Iterator[_Header]:
    for index, line in enumerate(lines):
        if "name" in line.lower() and (found := _NAME_CELL.search(line) or _LAST_NAME_CELL.search(line)):
            # A program that ends its output with no newline leaves it on the header's line.
            start = line.find('"ID","Process ID"')
            glued = start > 0 and line[start - 1] != ","
            header = _Header(index, found[1], _split(line[start:] if glued else line, found[1]))
            if header.layout and set(NAME_COLUMNS) & set(header.keys):
                yield header


def _rows(lines: list[str], header: _Header, end: int) -> Iterator[tuple[int, list[str]]]:
    """The table's rows with their line numbers, the row of units among them."""
    keys = header.keys
    last = max(i for i, key in enumerate(keys) if key) if header.layout == "raw" else keys.index("metric value")
    name_at = next(keys.index(key) for key in NAME_COLUMNS if key in keys)
    id_at = keys.index("id") if "id" in keys else None
    # How ncu starts a row, and how a spreadsheet started the first one. A program's output is unlikely to match.
    starts = re.compile(rf'"\d+"{re.escape(header.delimiter)}"\d+"')
    process_at, process = keys.index("process id") if "process id" in keys else name_at, None
    index = header.index + 1
    while index < end:
        line, index = lines[index], index + 1
        if id_at == 0 and not line.startswith('"') and (glued := starts.search(line)):
            line = line[glued.start() :]
        number, cells = index, _split(line, header.delimiter)
        has_id = id_at is None or (id_at < len(cells) and _ID.fullmatch(cells[id_at]) is not None)
        ours = starts.match(line) is not None or (has_id and cells[process_at : process_at + 1] == [process])
        if ours and line.count('"') % 2:
            line, index = _with_its_rest(lines, line, index, end, starts)
            cells = _split(line, header.delimiter)
        whole = len(cells) > last and line.count('"') % 2 == 0
        if whole and has_id and len(cells) > name_at and cells[name_at]:
            if any(cells[len(keys) :]):
                raise TableError(number, "the row has more cells than the header; save the CSV again from ncu")
            process = cells[process_at] if process_at < len(cells) else None
            yield number, cells
        elif header.layout == "raw" and process is None and _is_units(cells, name_at):
            yield number, cells + [""] * (len(keys) - len(cells))
        elif ours and whole:
            raise TableError(number, "the row names no kernel; save the CSV again from ncu")
        elif ours or (index == len(lines) and re.fullmatch(r'"\d*(?:",?(?:"\d*)?)?', line)):
            raise TableError(number, "the row is cut short; copy the file again, or delete that launch's rows")


def _with_its_rest(lines: list[str], line: str, index: int, end: int, starts: re.Pattern[str]) -> tuple[str, int]:
    """A row whose quoted cell holds line breaks, and the index of the line after it."""
    parts, is_open = [line], True
    while is_open and index < end and not starts.match(lines[index]):
        parts.append(lines[index])
        is_open, index = lines[index].count('"') % 2 == 0, index + 1
    return "\n".join(parts), index


def _is_units(cells: list[str], name_at: int) -> bool:
    return len(cells) > name_at + 1 and not cells[name_at] and not any(cell[:1].isdigit() for cell in cells)


def _raw(header: _Header, rows: Iterator[tuple[int, list[str]]]) -> list[Record]:
    names, units = zip(*map(_name_and_unit, header.titles), strict=True)
    metrics = [i for i, name in enumerate(names) if is_metric(name)]
    others = [i for i, name in enumerate(names) if not is_metric(name)]
    if any(units[i] for i in metrics):
        units = tuple(unit or "" for unit in units)
    name_at = next(header.keys.index(key) for key in NAME_COLUMNS if key in header.keys)
    found = []
    for line, cells in rows:
        if cells[name_at]:
            about = {header.keys[i]: cells[i] for i in others if i < len(cells)}
            found.append(Record(about, "raw", [Cell(line, names[i], units[i], cells[i]) for i in metrics]))
        elif any(cells) or not any(units):
            units = tuple(cell or unit or "" for cell, unit in zip(cells, units, strict=False))
    return found


def _details(header: _Header, rows: Iterator[tuple[int, list[str]]], earlier: list[Record]) -> list[Record]:
    launches: dict[tuple[str | None, ...], Record] = {}
    found = []
    for line, cells in rows:
        row = dict(zip(header.keys, cells, strict=False))
        label, unit = row.get("metric name", ""), row.get("metric unit")
        if not label and not row.get("rule name"):  # of another table, such as the one of NUMA nodes
            continue
        metric = labels.metric_for(row.get("section name", ""), row.get("body item label", ""), label, unit or "")
        record = launches.get(identity := _identity(row))
        # A repeated header may go on with the launch before it. With no ID column, a repeated metric starts the next.
        if record is None and earlier and earlier[-1].form == "details" and _identity(earlier[-1].about) == identity:
            record = None if _holds(earlier[-1], metric) else earlier[-1]
        if record is None or ("id" not in row and record.cells and metric and record.cells[0].metric == metric):
            record = Record(row, "details")
            found.append(record)
        launches[identity] = record
        if label:
            record.cells.append(Cell(line, metric or "", unit, row["metric value"]))
        else:
            record.rules.append(row)
    return sorted(found, key=lambda record: int(re.sub(r"\D", "", record.about.get("id", "0"))))


def _identity(row: dict[str, str]) -> tuple[str | None, ...]:
    return tuple(row.get(key) for key in ("id", "process id", "host name", *NAME_COLUMNS))


def _holds(record: Record, metric: str | None) -> bool:
    return bool(metric) and any(cell.metric == metric for cell in record.cells)


def _transposed_delimiter(lines: list[str]) -> str | None:
    """The GUI can export one metric a row and one launch a column."""
    for line in lines:
        if found := _NAME_CELL.match(line.lstrip('" ')):
            titles = (row.partition(found[1])[0].strip('" ') for row in lines if found[1] in row)
            return found[1] if any(map(_is_surely_metric, titles)) else None
    return None


def _transposed(lines: list[str], delimiter: str) -> list[Record]:
    rows = [(index + 1, cells) for index, line in enumerate(lines) if (cells := _split(line, delimiter))]
    names = next((cells for _, cells in rows if _key(cells[0]) in NAME_COLUMNS), [])
    launches = {i: Record({}, "raw") for i, name in enumerate(names) if i and name}
    # ncu's own raw page, turned round, has a column of units before the launches.
    unit_at = 1 if launches and 1 not in launches else None
    has_units = any(_name_and_unit(cells[0])[1] for _, cells in rows)
    for line, cells in rows:
        name, unit = _name_and_unit(cells[0])
        if not is_metric(name):
            for i, record in launches.items():
                record.about.setdefault(_key(name), cells[i] if i < len(cells) else "")
            continue
        if len(cells) <= max(launches, default=0) or lines[line - 1].count('"') % 2:
            raise TableError(line, "the row is cut short; export the file again")
        if any(cells[max(launches, default=0) + 1 :]):
            raise TableError(line, "the row has more cells than there are launches; export the file again")
        unit = cells[unit_at] if unit_at else unit or ("" if has_units else None)
        for i, record in launches.items():
            record.cells.append(Cell(line, name, unit, cells[i]))
    return list(launches.values())
