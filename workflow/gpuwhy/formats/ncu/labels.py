"""The raw names behind the labels of ncu's details page.

A label is left out where it stands for different metrics in different versions or GPUs, with nothing in the file
to tell which: "SM Busy" and "Issue Slots Busy" went from active to elapsed cycles.
"""

import re
from functools import cache

from gpuwhy.formats.ncu.metric_names import is_metric

_ACTIVE = ".avg.pct_of_peak_sustained_active"
_ELAPSED = ".avg.pct_of_peak_sustained_elapsed"

# By section identifier: the labels that the details page prints by default.
HEADERS = {
    "SpeedOfLight": {
        "Duration": "gpu__time_duration.sum",
        "Elapsed Cycles": "gpc__cycles_elapsed.max",
        "SM Active Cycles": "sm__cycles_active.avg",
        "SM Frequency": "gpc__cycles_elapsed.avg.per_second",
        "DRAM Frequency": "dram__cycles_elapsed.avg.per_second",
        "Compute (SM) Throughput": f"sm__throughput{_ELAPSED}",
        "Memory Throughput": f"gpu__compute_memory_throughput{_ELAPSED}",
        "DRAM Throughput": f"gpu__dram_throughput{_ELAPSED}",
        "L2 Cache Throughput": f"lts__throughput{_ELAPSED}",
        "L1/TEX Cache Throughput": f"l1tex__throughput{_ACTIVE}",
    },
    "LaunchStats": {
        "Grid Size": "launch__grid_size",
        "Block Size": "launch__block_size",
        "Cluster Size": "launch__cluster_size",
        "Threads": "launch__thread_count",
        "Waves Per SM": "launch__waves_per_multiprocessor",
        "Registers Per Thread": "launch__registers_per_thread",
        "Static Shared Memory Per Block": "launch__shared_mem_per_block_static",
        "Dynamic Shared Memory Per Block": "launch__shared_mem_per_block_dynamic",
        "Driver Shared Memory Per Block": "launch__shared_mem_per_block_driver",
        "Shared Memory Configuration Size": "launch__shared_mem_config_size",
        "Stack Size": "launch__stack_size",
        "Uses Green Context": "launch__uses_green_context",
        "# SMs": "launch__sm_count",
        "# TPCs": "launch__tpc_count",
    },
    "Occupancy": {
        "Theoretical Occupancy": "sm__maximum_warps_per_active_cycle_pct",
        "Theoretical Active Warps per SM": "sm__maximum_warps_avg_per_active_cycle",
        "Achieved Occupancy": f"sm__warps_active{_ACTIVE}",
        "Achieved Active Warps Per SM": "sm__warps_active.avg.per_cycle_active",
        "Block Limit SM": "launch__occupancy_limit_blocks",
        "Block Limit Registers": "launch__occupancy_limit_registers",
        "Block Limit Shared Mem": "launch__occupancy_limit_shared_mem",
        "Block Limit Warps": "launch__occupancy_limit_warps",
        "Block Limit Barriers": "launch__occupancy_limit_barriers",
        "Cluster Occupancy": "launch__occupancy_cluster_pct",
        "Overall GPU Occupancy": "launch__occupancy_cluster_gpu_pct",
        "Max Active Clusters": "launch__cluster_max_active",
        "Max Cluster Size": "launch__cluster_max_potential_size",
    },
    "ComputeWorkloadAnalysis": {
        "Executed Ipc Active": "sm__inst_executed.avg.per_cycle_active",
        "Executed Ipc Elapsed": "sm__inst_executed.avg.per_cycle_elapsed",
        "Issued Ipc Active": "sm__inst_issued.avg.per_cycle_active",
    },
    "MemoryWorkloadAnalysis": {
        "Memory Throughput": "dram__bytes.sum.per_second",
        "Mem Busy": f"gpu__compute_memory_access_throughput{_ELAPSED}",
        "Max Bandwidth": f"gpu__compute_memory_request_throughput{_ELAPSED}",
        "Mem Pipes Busy": f"sm__memory_throughput{_ELAPSED}",
        "L1/TEX Hit Rate": "l1tex__t_sector_hit_rate.pct",
        "L2 Hit Rate": "lts__t_sector_hit_rate.pct",
        "L2 Persisting Size": "launch__persisting_l2_cache_size",
        "Local Memory Spilling Requests": "derived__local_spilling_requests",
        "Local Memory Spilling Request Overhead": "derived__local_spilling_requests_pct",
    },
    "SchedulerStats": {
        "One or More Eligible": f"smsp__issue_active{_ACTIVE}",
        "No Eligible": f"smsp__issue_inst0{_ACTIVE}",
        "Issued Warp Per Scheduler": "smsp__issue_active.avg.per_cycle_active",
        "Active Warps Per Scheduler": "smsp__warps_active.avg.per_cycle_active",
        "Eligible Warps Per Scheduler": "smsp__warps_eligible.avg.per_cycle_active",
    },
    "WarpStateStats": {
        "Warp Cycles Per Issued Instruction": "smsp__average_warp_latency_per_inst_issued.ratio",
        "Warp Cycles Per Executed Instruction": "smsp__average_warps_active_per_inst_executed.ratio",
        "Avg. Active Threads Per Warp": "smsp__thread_inst_executed_per_inst_executed.ratio",
        "Avg. Not Predicated Off Threads Per Warp": "smsp__thread_inst_executed_pred_on_per_inst_executed.ratio",
    },
    "InstructionStats": {
        "Executed Instructions": "smsp__inst_executed.sum",
        "Issued Instructions": "smsp__inst_issued.sum",
        "Avg. Executed Instructions Per Scheduler": "smsp__inst_executed.avg",
        "Avg. Issued Instructions Per Scheduler": "smsp__inst_issued.avg",
    },
    "SourceCounters": {
        "Branch Instructions": "smsp__inst_executed_op_branch.sum",
        "Branch Instructions Ratio": "derived__smsp__inst_executed_op_branch_pct",
        "Branch Efficiency": "smsp__sass_average_branch_targets_threads_uniform.pct",
        "Avg. Divergent Branches": "smsp__sass_branch_targets_threads_divergent.avg",
    },
    "WorkloadDistribution": {
        label: metric
        for part, unit in {"SM": "sm", "SMSP": "smsp", "L1": "l1tex", "L2": "lts", "DRAM": "dram"}.items()
        for label, metric in (
            (f"Average {part} Active Cycles", f"{unit}__cycles_active.avg"),
            (f"Total {part} Elapsed Cycles", f"{unit}__cycles_elapsed.sum"),
        )
    },
}

# The labels that `--print-details all` adds.
BODIES = {
    "Occupancy": {
        "Shared Memory Per Block": "launch__shared_mem_per_block",
        "Registers Per Thread": "launch__registers_per_thread",
    },
    "SchedulerStats": {
        "Theoretical Warps Per Scheduler": "smsp__maximum_warps_avg_per_active_cycle",
        "GPU Maximum Warps Per Scheduler": "smsp__warps_active.avg.peak_sustained",
    },
    "SourceCounters": {
        "Instructions Executed": "inst_executed",
        "Thread Instructions Executed": "thread_inst_executed",
        "Predicated-On Thread Instructions Executed": "thread_inst_executed_true",
        "Divergent Branches": "smsp__branch_targets_threads_divergent",
        "# Samples": "smsp__pcsamp_sample_count",
        "L1 Tag Requests Global": "memory_l1_tag_requests_global",
        "L1 Conflicts Shared N-Way": "derived__memory_l1_conflicts_shared_nway",
        "L1 Wavefronts Shared": "memory_l1_wavefronts_shared",
        "L1 Wavefronts Shared Ideal": "memory_l1_wavefronts_shared_ideal",
        "L1 Wavefronts Shared Excessive": "derived__memory_l1_wavefronts_shared_excessive",
        "L2 Theoretical Sectors Global": "memory_l2_theoretical_sectors_global",
        "L2 Theoretical Sectors Global Ideal": "memory_l2_theoretical_sectors_global_ideal",
        "L2 Theoretical Sectors Global Excessive": "derived__memory_l2_theoretical_sectors_global_excessive",
        "L2 Theoretical Sectors Local": "memory_l2_theoretical_sectors_local",
    },
    "MemoryWorkloadAnalysis_Chart": {
        "DRAM bandwidth": "dram__bytes.sum.per_second",
        "L2 Cache Sectors": "lts__t_sectors.sum",
    },
    "MemoryWorkloadAnalysis_Tables": {
        f"Memory Instructions Executed ({bits} Bit)": f"smsp__sass_inst_executed_op_memory_{bits}b.sum"
        for bits in (8, 16, 32, 64, 128)
    },
    "SpeedOfLight_RooflineChart": {
        "Theoretical DRAM Bytes Accessible": "dram__bytes.sum.peak_sustained",
        "DRAM Bandwidth": "dram__bytes.sum.per_second",
    },
}

_OLDER = {
    "SM [%]": "Compute (SM) Throughput",
    "Compute (SM) [%]": "Compute (SM) Throughput",
    "Memory [%]": "Memory Throughput",
    "Memory Frequency": "DRAM Frequency",
    "SOL DRAM": "DRAM Throughput",
    "SOL FB": "DRAM Throughput",
    "SOL L2 Cache": "L2 Cache Throughput",
    "SOL L2": "L2 Cache Throughput",
    "SOL L1/TEX Cache": "L1/TEX Cache Throughput",
    "SOL TEX": "L1/TEX Cache Throughput",
    "L1 Hit Rate": "L1/TEX Hit Rate",
}
# The first pattern that a section's title matches gives its identifier.
_TITLES = {
    "Roofline": "SpeedOfLight_RooflineChart",
    "Speed Of Light": "SpeedOfLight",
    "Launch Statistics": "LaunchStats",
    "Occupancy": "Occupancy",
    "Compute Workload Analysis": "ComputeWorkloadAnalysis",
    "Memory Workload Analysis Chart": "MemoryWorkloadAnalysis_Chart",
    "Memory Workload Analysis Tables": "MemoryWorkloadAnalysis_Tables",
    "Memory Workload Analysis": "MemoryWorkloadAnalysis",
    "Scheduler Statistics": "SchedulerStats",
    "Warp State Statistics": "WarpStateStats",
    "Instruction Statistics": "InstructionStats",
    "Source Counters": "SourceCounters",
    "Workload Distribution": "WorkloadDistribution",
}
_LABEL_AND_NAME = re.compile(r".* \(([\w.:]+)\)")
_BREAKDOWN_UNITS = {"sm": "sm", "l1": "l1tex", "l2": "lts", "dram": "dram", "idc": "idc", "gpu": "gpu"}
_PIPES = {
    **{pipe: pipe for pipe in ("adu", "alu", "cbu", "fma", "fp16", "fp64", "lsu", "tex", "tma", "uniform", "xu")},
    "tensor (all)": "tensor",
    "tensor (dp)": "tensor_op_dmma",
    "tensor (fp)": "tensor_op_hmma",
    "tensor (int)": "tensor_op_imma",
    "tensor (warp group)": "tensor_op_gmma",
    "fma (fp16)": "fma_type_fp16",
    "fp64 (dmma)": "fp64_op_dmma",
    "fp64 (fp64)": "fp64_op_fp64",
}
_OPERATIONS = re.compile(r"(theoretical )?predicated-on ([dfh](?:add|mul|fma)) (thread instructions|operations)\b.*")


def _folded(text: str) -> str:
    return " ".join(text.lower().split())


_BY_LABEL = {
    (section, _folded(label)): metric
    for table in (HEADERS, BODIES)
    for section, labels in table.items()
    for label, metric in labels.items()
}
_RENAMED = {_folded(old): _folded(new) for old, new in _OLDER.items()}


@cache
def metric_for(title: str, item: str, label: str, unit: str) -> str | None:
    """`title` is the section's, and `item` is that of the chart or table within it, if any."""
    name = both[1] if (both := _LABEL_AND_NAME.fullmatch(label)) else label
    if is_metric(name):
        return name
    label, item = _folded(label), _folded(item)
    label = _RENAMED.get(label, label)
    if label == "memory throughput":
        return HEADERS["SpeedOfLight" if unit == "%" else "MemoryWorkloadAnalysis"]["Memory Throughput"]
    section = next((section for words, section in _TITLES.items() if _folded(words) in _folded(title)), title)
    if not section:
        return next((metric for (_, known), metric in _BY_LABEL.items() if known == label), None)
    return _BY_LABEL.get((section, label)) or _from_chart(section, item, label)


def _from_chart(section: str, item: str, label: str) -> str | None:
    """A chart's labels are made from its metrics' names."""
    if section == "WarpStateStats" and (label.startswith("stall ") or label == "selected"):
        reason = label.removeprefix("stall ").replace(" ", "_")
        return f"smsp__average_warps_issue_stalled_{reason}_per_issue_active.ratio"
    if section == "SpeedOfLight" and "breakdown" in item:
        part, _, counter = label.partition(": ")
        unit = "fbpa" if counter == "dram sectors" else _BREAKDOWN_UNITS.get(part)
        return unit and f"{unit}__{counter.replace(' ', '_')}{_ELAPSED}"
    if section == "ComputeWorkloadAnalysis" and item.startswith("pipe utilization (") and label in _PIPES:
        pipe = _PIPES[label]
        counter = f"inst_executed_pipe_{pipe}" if "instructions" in item else f"pipe_{pipe}_cycles_active"
        return f"sm__{counter}{_ELAPSED if 'elapsed' in item else _ACTIVE}"
    if section == "SpeedOfLight_RooflineChart":
        return _from_roofline(item, label)
    return None


def _from_roofline(item: str, label: str) -> str | None:
    if label == "sm frequency":
        return f"{'smsp' if 'achieved' in item else 'sm'}__cycles_elapsed.avg.per_second"
    if not (operations := _OPERATIONS.fullmatch(label)):
        return None
    peak, opcode, what = operations.groups()
    counter = f"{'sm' if peak else 'smsp'}__sass_thread_inst_executed_op_{opcode}_pred_on"
    if what == "operations":
        return f"derived__{counter}_x2" if opcode in ("dfma", "ffma") else None
    return f"{counter}.sum.{'peak_sustained' if peak else 'per_cycle_elapsed'}"
