"""Extract an Nsight Compute report into plain JSON, so that no later stage needs NVIDIA's software."""

import importlib
import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.ncu_names import function_name
from gpuwhy.formats.profile import Advice, Executed, Launch
from gpuwhy.toolchain import process, tools

# These describe the machine and its wiring, not the kernel.
_PRIVATE = ("numa__", "nvlink__", "c2clink__", "device__attribute_pci_", "device__attribute_gpu_pci_")
_TIME_SERIES = ("pmsampling:", "profiler__pmsampler", "warpsampling:")
_SCOPES: dict[int, Literal["local", "global"]] = {1: "local", 2: "global"}


def launches(extract: list[dict[str, Any]]) -> list[Launch]:
    """The launches of a stored extract. This needs none of NVIDIA's software."""
    return [_converted(entry) for entry in extract]


def _converted(entry: dict[str, Any]) -> Launch:
    metrics, kind = entry["metrics"], entry.get("kind", "kernel")
    instances = {name: _numbers(metric["instances"]) for name, metric in metrics.items() if "instances" in metric}
    members = metrics.get("launch__kernel_name", {}).get("instances", {}) if kind != "kernel" else {}
    return Launch(
        name=function_name(entry["demangled"]) if kind == "kernel" else entry["name"],
        demangled=entry["demangled"],
        mangled=entry["mangled"],
        gpu=metrics.get("device__attribute_display_name", {}).get("value"),
        kind=kind,
        metrics=_numbers({name: metric["value"] for name, metric in metrics.items()}),
        instances={name: parts for name, parts in instances.items() if parts},
        members={key: function_name(name) for key, name in members.items() if name},
        advice=tuple(_advice(rule) for rule in entry["rules"]),
        instructions=tuple(
            Executed(item["offset"], item["sass"], item["file"], item["line"], _numbers(item["counters"]))
            for item in entry["instructions"]
        ),
        sources=entry.get("sources", {}),
        settings=entry.get("settings", {}),
    )


def _numbers(values: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def _advice(rule: dict[str, Any]) -> Advice:
    estimate = rule.get("speedup_estimation", {})
    scope, percent = _SCOPES.get(estimate.get("type")), estimate.get("speedup")
    if scope is None or percent is None:
        return Advice(rule["rule_identifier"])
    return Advice(rule["rule_identifier"], scope, percent / 100)


def _reader() -> Any:
    """NVIDIA's `ncu_report`, from beside the ncu that wrote the report where possible."""
    for home in tools.nsight_compute_homes():
        if (home / "extras" / "python" / "ncu_report.py").is_file():
            sys.path.insert(0, str(home / "extras" / "python"))
            break
    try:
        return importlib.import_module("ncu_report")
    except ImportError as error:
        raise SystemExit(f"ncu_report can't be loaded ({error}); {tools.INSTALL_HINT}") from None


def extract(path: Path, clean: Callable[[str], str]) -> list[dict[str, Any]]:
    """One entry a profiled launch. `clean` is applied to every text.

    NVIDIA's reader crashes in a process that has loaded Arrow, so it gets a process of its own.
    """
    finished = process.run([sys.executable, "-P", "-m", __name__, str(path)])
    if finished.fault:
        raise GpuwhyError(f"{path.name}: NVIDIA's report reader {finished.fault}")
    launches: list[dict[str, Any]] = _plain(json.loads(finished.stdout), clean)
    return launches


def _launches(path: str) -> list[dict[str, Any]]:
    report = _reader().load_report(path)
    spans = [report.range_by_idx(i) for i in range(report.num_ranges())]
    return [_launch(span.action_by_idx(i)) for span in spans for i in range(span.num_actions())]


def _launch(action: Any) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    by_address: dict[int, dict[str, Any]] = {}
    for name in action.metric_names():
        if name.startswith(_PRIVATE):
            continue
        metric = action.metric_by_name(name)
        metrics[name] = {"value": metric.value(), "unit": metric.unit()}
        if name.startswith(_TIME_SERIES) or "Triage" in name or not metric.has_correlation_ids():
            continue
        ids = metric.correlation_ids()
        instances = {ids.value(i): metric.value(i) for i in range(metric.num_instances())}
        if instances and all(_is_address(action, key) for key in instances):
            for address, value in instances.items():
                by_address.setdefault(address, {}).update({name: value} if value else {})
        elif instances:
            metrics[name]["instances"] = {str(key): value for key, value in instances.items()}

    first = min(by_address, default=0)
    instructions = []
    for address, counters in sorted(by_address.items()):
        source = action.source_info(address)
        instructions.append(
            {
                "offset": address - first,
                "sass": action.sass_by_pc(address).strip(),
                "file": source and source.file_name(),
                "line": source and source.line(),
                "counters": counters,
            }
        )
    return {
        "name": action.name(action.NameBase_FUNCTION),
        "demangled": action.name(action.NameBase_DEMANGLED),
        "mangled": action.name(action.NameBase_MANGLED),
        "metrics": metrics,
        "rules": list(action.rule_results_as_dicts()),
        "instructions": instructions,
    }


def _is_address(action: Any, key: object) -> bool:
    """Instances are also keyed by opcode, block size and so on. The reader takes 0 as the first instruction."""
    return isinstance(key, int) and key > 0 and action.sass_by_pc(key).strip() not in ("", "N/A")


def _plain(value: Any, clean: Callable[[str], str]) -> Any:
    """The value with its texts cleaned, and nothing that JSON can't hold."""
    if isinstance(value, dict):
        return {str(key): _plain(item, clean) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, clean) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else clean(str(value))


if __name__ == "__main__":
    json.dump(_launches(sys.argv[1]), sys.stdout, default=str)
