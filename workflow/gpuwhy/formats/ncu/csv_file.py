"""ncu's CSV, as people save it: the raw page, the details page, and the GUI's exports."""

import codecs
import math
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Literal

from gpuwhy.errors import GpuwhyError
from gpuwhy.formats import gzipped
from gpuwhy.formats.names import is_mangled, kernel_name
from gpuwhy.formats.ncu import csv_numbers, csv_tables, csv_units, metric_names
from gpuwhy.formats.ncu.csv_tables import Cell, Record, TableError
from gpuwhy.formats.ncu.profile import Advice, Launch

MOST_BYTES = 1 << 30
_AGAIN = "Give the .ncu-rep, or save the CSV again with `LC_ALL=C ncu --import REPORT --csv --page raw`"
_GPU = "device__attribute_display_name"
_DURATION = "gpu__time_duration.sum"
_SCOPES: dict[str, Literal["local", "global"]] = {"local": "local", "global": "global"}
# A value may have ncu's warning mark before it, and after it the count of its instances or the instances themselves.
_VALUE = re.compile(r"(?:\(!\) *+)?([^({%]*+)%? *+(?:\{[^{}]*\}|\((.*)\))?", re.DOTALL)
_WHOLE_IN_BASE_UNITS = re.compile(r"gpu__time_duration\.sum|\w+_bytes\w*\.sum|launch__shared_mem_\w+")
_BY_ADDRESS = re.compile(r"0x|\d[\d\W]{7,}: ")
_SLOWEST_CLOCK_HZ = 1e6
_OTHER_OUTPUT = {
    r'^"?(?:Address|Line No|#)"?[,;\t]"?(?:Address|Source)\b': (
        f"this is ncu's source page, which has no totals. {_AGAIN}"
    ),
    r'^"?(?:Launch|Session) Attribute"?[,;\t]': f"this is ncu's session page. {_AGAIN}",
    r"^ +Section: (?:GPU Speed Of Light|Command line profiler metrics|Launch Statistics|Occupancy)": (
        f"this is ncu's output as text, not CSV. {_AGAIN}"
    ),
    r'(?i)^"?ID"?[,;\t]"?Process ID\b': (
        f"the table lacks the kernels' names, or metrics under the names that ncu gives them. {_AGAIN}"
    ),
    r"^==(?:ERROR|WARNING)== (.{0,300})": 'the file holds no metrics, and ncu said "{}". Fix that and profile again',
    r"^==PROF== ": "this is ncu's log, with no CSV in it. Give the report that ncu wrote, or run it with --csv",
}
_EXCESS = re.compile(r"(\d{1,18}) excessive (sectors|wavefronts) \(\d+% of the total (\d{1,18}) ")
_EXCESSIVE = {"sectors": "memory_l2_theoretical_sectors_global", "wavefronts": "memory_l1_wavefronts_shared"}


def decoded(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", "replace")
    elif b"\0" in content[:2]:
        text = content.decode("utf-16-le" if content[0] else "utf-16-be", "replace")
    else:
        # A byte that is not UTF-8 is taken as Windows's, where it may be the space or apostrophe between digits.
        text = content.decode("utf-8", "surrogateescape")
        if not text.isascii():
            text = re.sub("[\udc80-\udcff]", lambda byte: _windows(byte[0]), text)
    return text.replace("\ufeff", "")


def is_ncu_output(text: str) -> bool:
    """Whether `read` would give launches, or could say which of ncu's other outputs this is."""
    return csv_tables.has_table(text) or _other_output(text) is not None


def read(path: Path) -> list[Launch]:
    text = decoded(gzipped.read(path, MOST_BYTES, "CSV", "profile fewer launches"))
    try:
        records = csv_tables.records(text)
        if not records:
            headed = f"the table has a header and no launches. {_AGAIN}" if csv_tables.has_table(text) else None
            raise GpuwhyError(f"{path}: {headed or _other_output(text) or f'not a CSV that ncu wrote. {_AGAIN}'}.")
        values = {(cell.metric, cell.text) for record in records for cell in record.cells}
        locale = csv_numbers.locale_of((metric, _parts(text)[0]) for metric, text in values)
        number = _converter(locale)
        return [_launch(record, number) for record in records]
    except TableError as error:
        raise GpuwhyError(f"{path}:{error.line}: {error}.") from None


def _windows(escaped: str) -> str:
    return escaped.encode("utf-8", "surrogateescape").decode("cp1252", "replace")


def _other_output(text: str) -> str | None:
    for pattern, message in _OTHER_OUTPUT.items():
        if found := re.search(pattern, text, re.MULTILINE):
            return message.format(*(said.strip() for said in found.groups()))
    return None


def _parts(text: str) -> tuple[str, str]:
    """A value's total, and its instances."""
    parts = _VALUE.fullmatch(text)
    return (parts[1].strip(), parts[2] or "") if parts else (text, "")


def _converter(locale: csv_numbers.Locale) -> Callable[[str, str], float | None]:
    @cache
    def number(text: str, unit: str) -> float | None:
        if (value := locale.number(text)) is None:
            return None
        value = value.scaleb(csv_units.exponent(unit))
        return int(value) if value == value.to_integral_value() else float(value)

    return number


def _launch(record: Record, number: Callable[[str, str], float | None]) -> Launch:
    about = record.about
    name = next((about[key] for key in csv_tables.NAME_COLUMNS if about.get(key)), "")
    kind = _kind(name, about)
    metrics: dict[str, float] = {}
    instances: dict[str, dict[str, float]] = {}
    texts: dict[str, str] = {}
    for cell in record.cells:
        if not cell.metric or cell.metric in metrics or metric_names.is_private(cell.metric):
            continue
        total, parts = _parts(cell.text)
        try:
            value = number(total, cell.unit or "")
            if parts and (found := _instances(cell, parts, kind != "kernel")):
                numbers = {key: number(text, "") for key, text in found.items()}
                instances[cell.metric] = {key: part for key, part in numbers.items() if part is not None}
        except csv_numbers.AmbiguousError as error:
            raise TableError(
                cell.line,
                f'the value "{total}" of {cell.metric} is ambiguous: it is {error.args[0]} in one locale and '
                f"{error.args[1]} in another, and the file does not tell which. {_AGAIN}",
            ) from None
        _check(cell, total, value)
        if value is None:
            texts[cell.metric] = cell.text
        else:
            metrics[cell.metric] = value
    names = _listed(_parts(texts.get("launch__kernel_name", ""))[1]) if kind != "kernel" else {}
    return Launch(
        name=kernel_name(name),
        demangled=name,
        mangled=about.get("mangled name") or (name if is_mangled(name) else None),
        gpu=texts.get(_GPU) or about.get("device name") or None,
        kind=kind,
        metrics=_from_columns(about) | _from_rules(record.rules) | metrics,
        instances={metric: parts for metric, parts in instances.items() if parts},
        members={key: kernel_name(member) for key, member in names.items()},
        advice=tuple(map(_advice, record.rules)),
        form=record.form,
    )


def _kind(name: str, about: dict[str, str]) -> Literal["kernel", "graph", "range"]:
    """ncu names a graph or a range for what it is, and gives it no shape."""
    if name.lower() not in ("graph", "range") or _shape(about.get("block size", "")):
        return "kernel"
    return "graph" if name.lower() == "graph" else "range"


def _check(cell: Cell, total: str, value: float | None) -> None:
    if value is None:
        # Texts such as n/a are values that ncu did not get, and some attributes are lists or names.
        if (cell.unit or "." in cell.metric) and ":" not in cell.metric and re.search(r"\d", total):
            raise TableError(cell.line, f'the value "{total[:40]}" of {cell.metric} is not a number. {_AGAIN}')
    elif not cell.unit and _looks_scaled(cell.metric, value):
        raise TableError(cell.line, f'the value "{total}" of {cell.metric} is scaled, and has no unit. {_AGAIN}')
    elif cell.unit and cell.metric == _DURATION and not csv_units.is_time(cell.unit):
        raise TableError(cell.line, f'the unit "{cell.unit[:40]}" of {cell.metric} is not one of time. {_AGAIN}')


def _looks_scaled(metric: str, value: float) -> bool:
    if metric.endswith("__cycles_elapsed.avg.per_second"):
        return 0 < value < _SLOWEST_CLOCK_HZ
    return isinstance(value, float) and _WHOLE_IN_BASE_UNITS.fullmatch(metric) is not None


def _instances(cell: Cell, parts: str, by_launch: bool) -> dict[str, str]:
    """Instances printed with no keys can be told apart only in a graph or range, where they are its launches."""
    if metric_names.is_time_series(cell.metric) or _BY_ADDRESS.match(parts):
        return {}
    per_launch = by_launch and cell.metric.startswith(("launch__", "sm__maximum_", "smsp__maximum_"))
    return _listed(parts) if ": " in parts or (per_launch and "occupancy_per_" not in cell.metric) else {}


def _listed(parts: str) -> dict[str, str]:
    items = [item.rpartition(": ") for item in parts.split("; ") if item]
    return {key or str(i): text for i, (key, _, text) in enumerate(items)}


def _shape(text: str) -> list[int]:
    if ", " in text:
        text = re.sub(r"(?<=\d)\D(?=\d{3}\b)", "", text)  # digit groups
    parts = re.fullmatch(r"\(? *(\d{1,10}), *(\d{1,10}), *(\d{1,10}) *\)?", text)
    return shape if parts and all(shape := [int(part) for part in parts.groups()]) else []


def _from_columns(about: dict[str, str]) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for part in ("grid", "block"):
        if shape := _shape(about.get(f"{part} size", "")):
            metrics |= {f"launch__{part}_dim_{axis}": size for axis, size in zip("xyz", shape, strict=True)}
            metrics[f"launch__{part}_size"] = math.prod(shape)
    if version := re.fullmatch(r"(\d\d?)(?:[.,](\d)0*)?(?:E\+0+)?", about.get("cc", "")):
        metrics["device__attribute_compute_capability_major"] = int(version[1])
        metrics["device__attribute_compute_capability_minor"] = int(version[2] or 0)
    return metrics


def _from_rules(rows: list[dict[str, str]]) -> dict[str, float]:
    """A details page has no row for excess sectors or wavefronts, but ncu's rules quote them."""
    metrics: dict[str, float] = {}
    for row in rows:
        if quoted := _EXCESS.search(row.get("rule description", "")):
            name, excess, total = _EXCESSIVE[quoted[2]], int(quoted[1]), int(quoted[3])
            metrics |= {name: total, f"{name}_ideal": total - excess}
    return metrics


def _advice(row: dict[str, str]) -> Advice:
    """An estimate is a percentage, too small to have its digits grouped."""
    scope = _SCOPES.get(row.get("estimated speedup type", "").lower())
    percent = row.get("estimated speedup", "").rstrip("% ").replace(",", ".")
    if scope is None or not re.fullmatch(r"-?\d{1,3}(?:\.\d+)?(?:[eE]-\d+)?", percent):
        return Advice(row["rule name"])
    return Advice(row["rule name"], scope, float(percent) / 100)
