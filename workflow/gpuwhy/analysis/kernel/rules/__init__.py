"""One module a kernel cause. `rule.py` says what each holds."""

# The modules' names, parents first. They are listed, not imported, so that checking a study file loads no analysis.
NAMES = (
    "atomic_contention",
    "uncoalesced_access",
    "bank_conflicts",
    "double_precision",
    "local_memory",
    "small_grid",
    "tail_effect",
    "theoretical_occupancy",
    "achieved_occupancy",
    "divergence",
    "narrow_loads",
    "unused_matrix_units",
)
