"""What ncu would have given for a launch, had it been asked for less."""

import re
from dataclasses import replace

from gpuwhy.formats.ncu.labels import HEADERS

_ELAPSED = r"\.\w+\.pct_of_peak_sustained_elapsed"
# By section, the metrics that it collects besides those with labels. Any other is the memory tables'.
_COLLECTS = {
    "SpeedOfLight": (
        r"(?:(?:sm|gpu|gpc|idc|fbpa)__(?!ops_path|sass)\w+|(?:lts|l1tex|dram)__(?!\w*(?:_op_|_mem_|_src))\w+)"
        rf"{_ELAPSED}|sm__cycles_active\..*|gpu__time.*"
    ),
    "LaunchStats": r"launch__(?!occupancy).*",
    "Occupancy": r"launch__occupancy.*|sm__warps_active.*|sm__maximum.*",
    "ComputeWorkloadAnalysis": r"sm__(?:inst_executed_pipe|pipe|inst_issued).*",
    "MemoryWorkloadAnalysis": r"sass__inst_executed_(?:global|local|shared).*|inst_executed",
    "SchedulerStats": r"smsp__(?:issue|warps).*",
    "WarpStateStats": r"smsp__average_warp.*",
    "InstructionStats": r"smsp__inst_(?:executed|issued)\..*|inst_executed",
    "SourceCounters": r"(?:memory_|thread_inst|inst_executed|smsp__pcsamp|smsp__inst_executed\.).*",
    "WorkloadDistribution": r"\w+__cycles_(?:active|elapsed)\.\w+",
    "Roofline": r"sm(?:sp)?__(?:sass_thread|ops_path).*|.*\.peak_sustained|.*cycles_elapsed\.avg\.per_second",
}
SECTIONS = (*_COLLECTS, "Tables")
_sections = {}


def _sections_of(metric):
    if metric not in _sections:
        found = {name for name, pattern in _COLLECTS.items() if re.fullmatch(pattern, metric)}
        _sections[metric] = found | {name for name, labels in HEADERS.items() if metric in labels.values()}
    return _sections[metric] or {"Tables"}


def with_sections(launch, sections, form="raw"):
    """Synthetic: a real launch, cut down. A details page has the labelled metrics, and those that ncu's rules quote."""
    labelled = {metric for labels in HEADERS.values() for metric in labels.values()}
    metrics = {
        name: value
        for name, value in launch.metrics.items()
        if name.startswith("device__") or not _sections_of(name).isdisjoint(sections)
        if form != "details" or name in labelled or name.startswith(("memory_l", "device__attribute_compute_cap"))
    }
    instructions = launch.instructions if form == "report" and "SourceCounters" in sections else ()
    return replace(launch, metrics=metrics, instructions=instructions, form=form)
