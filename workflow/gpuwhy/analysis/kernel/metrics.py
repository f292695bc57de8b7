"""ncu's names for the metrics that several modules read."""

ELAPSED = ".avg.pct_of_peak_sustained_elapsed"
ACTIVE = ".avg.pct_of_peak_sustained_active"

DURATION = "gpu__time_duration.sum"
CYCLES = "gpc__cycles_elapsed.max"
SM_CYCLES = "sm__cycles_active.avg"
SM_THROUGHPUT = f"sm__throughput{ELAPSED}"
MEMORY_THROUGHPUT = f"gpu__compute_memory_throughput{ELAPSED}"
DRAM_THROUGHPUT = f"gpu__dram_throughput{ELAPSED}"

SMS = "launch__sm_count"
GRID = "launch__grid_size"
BLOCK = "launch__block_size"
REGISTERS = "launch__registers_per_thread"
WAVES = "launch__waves_per_multiprocessor"
THEORETICAL = "sm__maximum_warps_per_active_cycle_pct"
THEORETICAL_WARPS = "sm__maximum_warps_avg_per_active_cycle"
ACHIEVED = f"sm__warps_active{ACTIVE}"
BLOCK_LIMITS = {
    "warps": "launch__occupancy_limit_warps",
    "registers": "launch__occupancy_limit_registers",
    "shared memory": "launch__occupancy_limit_shared_mem",
    "blocks": "launch__occupancy_limit_blocks",
    "barriers": "launch__occupancy_limit_barriers",
}

INSTRUCTIONS = "smsp__inst_executed.sum"
ISSUE_RATE = "smsp__issue_active.avg.per_cycle_active"
ELIGIBLE = "smsp__warps_eligible.avg.per_cycle_active"
CYCLES_PER_ISSUE = "smsp__average_warp_latency_per_inst_issued.ratio"
THREADS_PER_INSTRUCTION = "smsp__thread_inst_executed_per_inst_executed.ratio"
SAMPLED_PREFIX = "smsp__pcsamp_warps_issue_stalled_"
STALL_PREFIX, STALL_SUFFIX = "smsp__average_warps_issue_stalled_", "_per_issue_active.ratio"

DRAM_READ, DRAM_WRITE = "dram__bytes_read.sum", "dram__bytes_write.sum"
DRAM_RATE = "dram__bytes.sum.per_second"
L2_READ, L2_WRITE = "l1tex__m_xbar2l1tex_read_bytes.sum", "l1tex__m_l1tex2xbar_write_bytes.sum"
SECTORS, IDEAL_SECTORS = "memory_l2_theoretical_sectors_global", "memory_l2_theoretical_sectors_global_ideal"
WAVEFRONTS, IDEAL_WAVEFRONTS = "memory_l1_wavefronts_shared", "memory_l1_wavefronts_shared_ideal"
SHARED_WAVEFRONTS = "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum"
CONFLICTS = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"
SHARED_LOADS = "sass__inst_executed_shared_loads"
SAMPLES = "smsp__pcsamp_sample_count"

# A launch that ran has some of each, so a zero is a counter that failed.
NEVER_ZERO = frozenset([DURATION, CYCLES, SM_CYCLES, SMS, GRID, BLOCK, THEORETICAL, THEORETICAL_WARPS, INSTRUCTIONS])

SECTOR_BYTES = 32
WARP_THREADS = 32


def stall(reason: str) -> str:
    return f"{STALL_PREFIX}{reason}{STALL_SUFFIX}"


def requests(space: str, operation: str) -> str:
    """`space` is global or local, and `operation` ld, st, red or atom."""
    return f"l1tex__t_requests_pipe_lsu_mem_{space}_op_{operation}.sum"


def sectors(space: str, operation: str) -> str:
    return f"l1tex__t_sectors_pipe_lsu_mem_{space}_op_{operation}.sum"


def per_cycle(operation: str) -> str:
    """Threads' executions of an arithmetic instruction, such as ffma, in a cycle of the whole GPU."""
    return f"smsp__sass_thread_inst_executed_op_{operation}_pred_on.sum.per_cycle_elapsed"


# Where a metric is absent, another form of export or version of ncu may hold the same figure under one of these names.
ALIASES = {
    SMS: ("device__attribute_multiprocessor_count",),
    CYCLES: ("sm__cycles_elapsed.max", "sm__cycles_elapsed.avg"),
    DRAM_THROUGHPUT: (f"dram__throughput{ELAPSED}",),
    INSTRUCTIONS: ("sm__inst_executed.sum", "inst_executed"),
    **{
        sectors("global", each): (f"lts__t_sectors_srcunit_tex_op_{each}.sum", f"lts__t_sectors_op_{each}.sum")
        for each in ("red", "atom")
    },
    SHARED_LOADS: ("smsp__inst_executed_op_shared_ld.sum", "smsp__sass_inst_executed_op_shared_ld.sum"),
    requests("global", "red"): ("smsp__inst_executed_op_global_red.sum",),
    requests("global", "atom"): ("smsp__inst_executed_op_global_atom.sum",),
    **{requests(space, "ld"): (f"sass__inst_executed_{space}_loads",) for space in ("global", "local")},
    **{requests(space, "st"): (f"sass__inst_executed_{space}_stores",) for space in ("global", "local")},
}
