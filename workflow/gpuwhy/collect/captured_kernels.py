"""What a capture says of the code that ran."""

from collections import Counter
from pathlib import Path

from gpuwhy.collect.target import Target
from gpuwhy.formats.traces import launches, nsys_sqlite

# Each as its name, nsys's column and ncu's metric. They tell two compilations of one kernel apart.
RESOURCES = (
    ("registers", "registersPerThread", "launch__registers_per_thread"),
    ("bytes of static shared memory", "staticSharedMemory", "launch__shared_mem_per_block_static"),
    ("bytes of dynamic shared memory", "dynamicSharedMemory", "launch__shared_mem_per_block_dynamic"),
)


def time_by_kernel(export: Path) -> Counter[str]:
    time_ns: Counter[str] = Counter()
    for launch in launches.of(nsys_sqlite.read(export)):
        time_ns[launch.mangled] += launch.end - launch.start
    return time_ns


def amounts(export: Path, target: Target, column: str) -> set[int]:
    """A column's values in the launches of the target's kernel and shape. Empty where the capture lacks it."""
    database = nsys_sqlite.open_export(export)
    if not database.has(nsys_sqlite.KERNELS, column, "mangledName"):
        return set()
    rows = database.rows(
        f"SELECT DISTINCT value, gridX, gridY, gridZ, blockX, blockY, blockZ, {column} FROM {nsys_sqlite.KERNELS} "
        f"JOIN StringIds ON StringIds.id = mangledName WHERE {column} IS NOT NULL"
    )
    return {row[7] for row in rows if (row[0], row[1:4], row[4:7]) == target.identity}
