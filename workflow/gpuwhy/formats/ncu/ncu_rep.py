"""Extract an Nsight Compute report into plain JSON, so that no later stage needs NVIDIA's software."""

import json
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from gpuwhy import files
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.names import kernel_name
from gpuwhy.formats.ncu import MAGIC
from gpuwhy.formats.ncu.profile import Launch
from gpuwhy.scratch import scratch_folder
from gpuwhy.toolchain import process, tools

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_SCOPES = {1: "local", 2: "global"}
# A reader that takes longer has hung: a sound report takes under a second a megabyte.
_BASE_LIMIT_S, _LIMIT_S_PER_BYTE = 60, 2e-5
_LARGEST = 1e30  # no count or rate comes near this
_AGAIN = "Copy it again, or profile again."


def extract(path: Path, clean: Callable[[str], str] | None = None) -> list[dict[str, Any]]:
    """One entry a profiled launch. `clean` is applied to every text; without it the extract is not fit to share."""
    from gpuwhy.formats.ncu import container  # its library is slow to load, and only a report needs it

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
    if files.head(path, len(_ZSTD_MAGIC)) != _ZSTD_MAGIC:
        return False
    with _unpacking(path) as source:
        return bool(source.read(len(MAGIC)) == MAGIC)


def launches(extract: list[dict[str, Any]]) -> list[Launch]:
    """The launches of a stored extract. This needs none of NVIDIA's software.

    A damaged one raises a ValidationError, TypeError, LookupError or AttributeError here, and not where it is used.
    """
    return msgspec.convert([_as_launch(entry) for entry in extract], list[Launch])


def _as_launch(entry: dict[str, Any]) -> dict[str, Any]:
    metrics, is_kernel = entry["metrics"], entry.get("kind", "kernel") == "kernel"
    instances = {name: _numbers(metric["instances"]) for name, metric in metrics.items() if "instances" in metric}
    members = {} if is_kernel else metrics.get("launch__kernel_name", {}).get("instances", {})
    return entry | {
        "name": kernel_name(entry["demangled"]) if is_kernel else entry["name"],
        "gpu": metrics.get("device__attribute_display_name", {}).get("value"),
        "metrics": _numbers({name: metric["value"] for name, metric in metrics.items()}),
        "instances": {name: parts for name, parts in instances.items() if parts},
        "members": {key: kernel_name(name) for key, name in members.items() if name},
        "advice": [_advice(rule) for rule in entry["rules"] if not _is_only_a_table(rule)],
        "instructions": [item | {"counters": _counts(item["counters"])} for item in entry["instructions"]],
    }


def _counts(values: dict[str, Any]) -> dict[str, float]:
    return {name: count for name, count in _numbers(values).items() if count >= 0}


def _numbers(values: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in values.items() if _is_number(value)}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < _LARGEST


def _is_only_a_table(rule: dict[str, Any]) -> bool:
    """ncu's pages do not count such a result."""
    return "speedup_estimation" not in rule and not rule.get("rule_message", {}).get("message")


def _advice(rule: dict[str, Any]) -> dict[str, Any]:
    estimate = rule.get("speedup_estimation", {})
    scope, percent = _SCOPES.get(estimate.get("type")), estimate.get("speedup")
    given = {"scope": scope, "saving": percent / 100} if scope and _is_number(percent) else {}
    return {"rule": rule["rule_identifier"], **given}


def _place(path: Path, report: Path) -> None:
    """NVIDIA's reader goes by a file's extension, and only recent ones unpack a compressed report."""
    if not is_packed_report(path):
        report.symlink_to(path.absolute())
        return
    with _unpacking(path) as source, report.open("wb") as unpacked:
        shutil.copyfileobj(source, unpacked)


def _unpacking(path: Path) -> Any:
    import pyarrow  # slow to load, and seldom needed

    from gpuwhy.formats.arrow_files import opened

    return pyarrow.input_stream(opened(path), compression="zstd")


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
