"""Which of ncu's options collect a metric."""

import re
from collections.abc import Iterable

from gpuwhy.formats.ncu.labels import BODIES, HEADERS
from gpuwhy.formats.ncu.profile import Form

_MOST_SECTIONS = 3  # past this, the full set is shorter to type
_NO_LONGER_IN_A_SECTION = "smsp__sass_inst_executed_op_memory_"
_IN_FULL = ("l1tex__m_xbar2l1tex_read_bytes.sum", "l1tex__m_l1tex2xbar_write_bytes.sum")
_PERCENT = r"\.avg\.pct_of_peak_sustained_"
_SPACES = "(?:global|local)_op_(?:ld|st)"
# Metrics that a section collects besides those with labels. Any other is asked for by name, which always works.
_UNLABELLED = {
    "LaunchStats": r"launch__\w+|device__attribute_\w+",
    "SpeedOfLight": (
        r"(?:sm__(?:issue_active|inst_executed)|dram__cycles_active|lts__t_(?:sectors|tag_requests)"
        rf"|l1tex__(?:data_pipe_lsu_wavefronts|lsuin_requests)){_PERCENT}elapsed"
    ),
    "ComputeWorkloadAnalysis": rf"sm__(?:inst_executed_pipe_\w+|pipe_\w+_cycles_active\w*){_PERCENT}active",
    "WarpStateStats": r"smsp__average_warps_issue_stalled_\w+_per_issue_active\.ratio",
    "InstructionStats": r"sass__inst_executed_per_opcode(?:_category)?",
    "SourceCounters": r"smsp__pcsamp_\w+|memory_(?:access_\w+|type)|derived__avg_thread_executed(?:_true)?",
    "SpeedOfLight_RooflineChart": (
        r"derived__sm(?:sp)?__sass_thread_inst_executed_op_[df]fma_pred_on_x2"
        r"|sm__sass_thread_inst_executed_op_[df]fma_pred_on\.sum\.peak_sustained"
        r"|smsp__sass_thread_inst_executed_op_[df](?:add|mul|fma)_pred_on\.sum\.per_cycle_elapsed"
        r"|sm(?:sp)?__cycles_elapsed\.avg\.per_second"
    ),
    "MemoryWorkloadAnalysis_Tables": (
        rf"(?:dram__(?:bytes|sectors)_(?:read|write)|smsp__sass_inst_executed_op_(?:global|local)_(?:ld|st)"
        rf"|l1tex__t_(?:requests|output_wavefronts)_pipe_lsu_mem_{_SPACES}"
        rf"|l1tex__t_sectors_pipe_lsu_mem_{_SPACES}(?:_lookup_(?:hit|miss))?"
        r"|l1tex__t_(?:requests|sectors)_pipe_lsu_mem_global_op_(?:red|atom)"
        r"|l1tex__data_(?:bank_conflicts_pipe_lsu|pipe_lsu_wavefronts)_mem_shared(?:_op_(?:ld|st))?"
        r"|lts__t_requests(?:_srcunit_tex(?:_op_(?:read|write))?)?"
        r"|lts__t_sectors(?:_srcunit_tex(?:_op_(?:read|write))?)?(?:_lookup_(?:hit|miss))?)\.sum"
        rf"|smsp__sass_average_data_bytes_per_sector_mem_{_SPACES}\.(?:ratio|max_rate)"
    ),
}


def option_for(metrics: Iterable[str], form: Form = "details") -> str:
    """The options to add to an ncu command, so that a file of this form holds these metrics.

    The default suits every form: it asks for the raw page where the details page would not print a metric.
    """
    found = {metric: _section(metric) for metric in metrics}
    sections = sorted({section for section in found.values() if section})
    full = len(sections) > _MOST_SECTIONS
    options = ["--set full"] if full else [f"--section {name}" for name in sections]
    if by_name := sorted(metric for metric, section in found.items() if not (section or (full and metric in _IN_FULL))):
        options.append(f"--metrics {','.join(by_name)}")
    if form == "details" and any(section and not _labelled(metric, HEADERS) for metric, section in found.items()):
        options.append("--page raw")
    return " ".join(options)


def _section(metric: str) -> str | None:
    if metric.startswith(_NO_LONGER_IN_A_SECTION):
        return None
    unlabelled = (section for section, pattern in _UNLABELLED.items() if re.fullmatch(pattern, metric))
    return _labelled(metric, HEADERS) or next(unlabelled, None) or _labelled(metric, BODIES)


def _labelled(metric: str, table: dict[str, dict[str, str]]) -> str | None:
    return next((section for section, labels in table.items() if metric in labels.values()), None)
