"""Extract an Nsight Compute report into plain JSON, so that no later stage needs NVIDIA's software."""

import json
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, TypeVar

from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.names import kernel_name
from gpuwhy.formats.ncu import container
from gpuwhy.formats.ncu.profile import Advice, Executed, Launch
from gpuwhy.scratch import scratch_folder
from gpuwhy.toolchain import process, tools

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_SCOPES: dict[int, Literal["local", "global"]] = {1: "local", 2: "global"}
# A reader that takes longer has hung: a sound report takes under a second a megabyte.
_BASE_LIMIT_S, _LIMIT_S_PER_BYTE = 60, 2e-5
_LARGEST = 1e30  # no count or rate comes near this
Value = TypeVar("Value")
_AGAIN = "Copy it again, or profile again."


def extract(path: Path, clean: Callable[[str], str] | None = None) -> list[dict[str, Any]]:
    """One entry a profiled launch. `clean` is applied to every text; without it the extract is not fit to share."""
    with scratch_folder() as scratch:
        report, output = scratch / "profile.ncu-rep", scratch / "launches.jsonl"
        try:
            _place(path, report)
            outline = container.outline(report)
        except (container.DamagedError, OSError) as error:
            raise GpuwhyError(f"{path}: {error}. {_AGAIN}") from None
        _run_reader(path, report, output)
        with output.open() as lines:
            entries = [json.loads(line, parse_constant=lambda _: None) for line in lines]
    whole = sum(bool(entry["demangled"] and entry["metrics"]) for entry in entries)
    if whole < (expected := max(outline.launch_count, len(entries))):
        raise GpuwhyError(f"{path}: the report is damaged: {whole} of its {expected} launches can be read. {_AGAIN}")
    if clean:
        remembering = cache(clean)
        entries = [_cleaned_entry(entry, remembering) for entry in entries]
    return [{**entry, "settings": outline.settings} for entry in entries]


def is_packed_report(path: Path) -> bool:
    """Whether this is a .ncu-repz: a report compressed with Zstandard."""
    with path.open("rb") as stream:
        if stream.read(len(_ZSTD_MAGIC)) != _ZSTD_MAGIC:
            return False
    with _unpacking(path) as source:
        return bool(source.read(len(container.MAGIC)) == container.MAGIC)


def launches(extract: list[dict[str, Any]]) -> list[Launch]:
    """The launches of a stored extract. This needs none of NVIDIA's software.

    A damaged one raises a TypeError, LookupError or AttributeError here, and not in whatever uses the launches.
    """
    return [_converted(entry) for entry in extract]


def _converted(entry: dict[str, Any]) -> Launch:
    metrics, kind = entry["metrics"], entry.get("kind", "kernel")
    demangled = _typed(entry["demangled"], str)
    if kind not in ("kernel", "graph", "range"):
        raise TypeError(kind)
    instances = {name: _numbers(metric["instances"]) for name, metric in metrics.items() if "instances" in metric}
    members = metrics.get("launch__kernel_name", {}).get("instances", {}) if kind != "kernel" else {}
    return Launch(
        name=kernel_name(demangled) if kind == "kernel" else _typed(entry["name"], str),
        demangled=demangled,
        mangled=_optional(entry["mangled"], str),
        gpu=_optional(metrics.get("device__attribute_display_name", {}).get("value"), str),
        kind=kind,
        metrics=_numbers({name: metric["value"] for name, metric in metrics.items()}),
        instances={name: parts for name, parts in instances.items() if parts},
        members={key: kernel_name(_typed(name, str)) for key, name in members.items() if name},
        advice=tuple(_advice(rule) for rule in entry["rules"] if not _is_only_a_table(rule)),
        instructions=tuple(map(_executed, entry["instructions"])),
        sources=_texts(entry.get("sources", {})),
        settings=_texts(entry.get("settings", {})),
    )


def _executed(item: dict[str, Any]) -> Executed:
    counters = {name: count for name, count in _numbers(item["counters"]).items() if count >= 0}
    place = _optional(item["file"], str), _optional(item["line"], int)
    return Executed(_typed(item["offset"], int), _typed(item["sass"], str), *place, counters)


def _typed(value: object, kind: type[Value]) -> Value:
    if not isinstance(value, kind):
        raise TypeError(value)
    return value


def _optional(value: object, kind: type[Value]) -> Value | None:
    return None if value is None else _typed(value, kind)


def _texts(values: dict[str, Any]) -> dict[str, str]:
    return {name: _typed(text, str) for name, text in values.items()}


def _numbers(values: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in values.items() if _is_number(value)}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < _LARGEST


def _is_only_a_table(rule: dict[str, Any]) -> bool:
    """ncu's pages do not count such a result."""
    return "speedup_estimation" not in rule and not rule.get("rule_message", {}).get("message")


def _advice(rule: dict[str, Any]) -> Advice:
    estimate = rule.get("speedup_estimation", {})
    scope, percent = _SCOPES.get(estimate.get("type")), estimate.get("speedup")
    name = _typed(rule["rule_identifier"], str)
    return Advice(name, scope, percent / 100) if scope and _is_number(percent) else Advice(name)


def _place(path: Path, report: Path) -> None:
    """NVIDIA's reader goes by a file's extension, and only recent ones unpack a compressed report."""
    if not is_packed_report(path):
        report.symlink_to(path.absolute())
        return
    with _unpacking(path) as source, report.open("wb") as unpacked:
        shutil.copyfileobj(source, unpacked)


def _unpacking(path: Path) -> Any:
    import pyarrow  # slow to load, and seldom needed

    return pyarrow.input_stream(str(path), compression="zstd")


def _readers() -> Iterator[list[str]]:
    """The child's last argument, for each copy of NVIDIA's reader: the package, then those that come with ncu."""
    if find_spec("ncu_report"):
        yield []
    for folder in dict.fromkeys(home / "extras" / "python" for home in tools.nsight_compute_homes()):
        if (folder / "ncu_report.py").is_file():
            yield [str(folder)]


def _run_reader(path: Path, report: Path, output: Path) -> None:
    argv = [sys.executable, "-P", "-m", "gpuwhy.formats.ncu.reader_process", str(report), str(output)]
    limit_s = round(_BASE_LIMIT_S + report.stat().st_size * _LIMIT_S_PER_BYTE)
    faults = []
    for reader in _readers():
        finished = process.run([*argv, *reader], timeout_s=limit_s)
        if finished.fault is None:
            return
        faults.append(f"did not finish in {limit_s} s" if finished.stopped_after_s else finished.fault)
    if not faults:
        raise GpuwhyError(
            f"{path}: NVIDIA's report reader was not found; run `pip install ncu-report`, or {tools.INSTALL_HINT}, "
            "or give the output of `ncu --import REPORT --csv --page raw`"
        )
    raise GpuwhyError(
        f"{path}: the report is damaged, or newer than NVIDIA's reader, which {faults[0]}\n"
        "Profile again, or run `pip install --upgrade ncu-report`."
    )


def _cleaned_entry(entry: dict[str, Any], clean: Callable[[str], str]) -> dict[str, Any]:
    # Two files that are cleaned to one name could not be told apart, and would lend each other their lines.
    files = {*entry["sources"], *(item["file"] for item in entry["instructions"] if item["file"])}
    uses = Counter(map(clean, files))
    sources = {clean(name): clean(text) for name, text in entry.pop("sources").items() if uses[clean(name)] == 1}
    return {**_cleaned(entry, clean), "kind": entry["kind"], "sources": sources}


def _cleaned(value: Any, clean: Callable[[str], str], free_keys: bool = False) -> Any:
    """Only the keys of instances come from the profiled program."""
    if isinstance(value, dict):
        return {
            clean(key) if free_keys else key: _cleaned(item, clean, key == "instances") for key, item in value.items()
        }
    if isinstance(value, list):
        return [_cleaned(item, clean) for item in value]
    return clean(value) if isinstance(value, str) else value
