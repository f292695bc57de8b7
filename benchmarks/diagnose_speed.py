"""Time a cold `gpuwhy diagnose` against `nsys stats`, on the same export, in one run.

    python benchmarks/diagnose_speed.py [--kernels 1000000] [--rounds 3]

The export is synthetic: a capture from the pagerank recording, repeated end to end, with calls added until there are
two for each kernel. Each diagnosis is a fresh process with an empty cache, so it compiles its loops too.
"""

import argparse
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from gpuwhy import bundled
from gpuwhy.evidence import tarball
from gpuwhy.formats.traces import nsys_sqlite as tables
from gpuwhy.toolchain import nsys, tools

REPORTS = "cuda_api_sum,cuda_gpu_kern_sum,nvtx_sum"
CALLS_PER_KERNEL = 2
MOST_TIME_RATIO, MOST_BYTES, MOST_GROWTH = 1.0, 2e9, 12.0


def make_export(path: Path, kernels: int, ranges: str) -> dict[str, int]:
    members = tarball.members(bundled.RECORDINGS / "pagerank.tar.xz")
    path.write_bytes(next(data.read() for name, data in members if "/baseline-" in name and name.endswith(".sqlite")))
    with closing(sqlite3.connect(path)) as database:

        def one(query: str) -> int:
            return int(database.execute(query).fetchone()[0])

        def count(table: str) -> int:
            return one(f"SELECT count(*) FROM {table}")

        if ranges == "outer":
            database.execute(f"DELETE FROM {tables.NVTX} WHERE end - start < 50000")
        # The added calls are short, and fit in the gap before a launch, as a framework's queries do.
        lacking = CALLS_PER_KERNEL * count(tables.KERNELS) - count(tables.CALLS)
        database.execute(
            f"INSERT INTO {tables.CALLS} (start, end, eventClass, globalTid, correlationId, nameId, returnValue) "
            "SELECT start - 300, start - 100, eventClass, globalTid, 0, "
            "(SELECT id FROM StringIds WHERE value LIKE 'cudaStreamIsCapturing%'), 0 "
            f"FROM {tables.CALLS} WHERE correlationId IN (SELECT correlationId FROM {tables.KERNELS}) LIMIT {lacking}"
        )
        period = one(f"SELECT max(end) - min(start) + 20000 FROM {tables.CALLS}")
        ids = one(f"SELECT max(correlationId) FROM {tables.CALLS}")
        copies = -(-kernels // count(tables.KERNELS))
        repeated = (tables.CALLS, tables.KERNELS, tables.COPIES, tables.WAITS, tables.NVTX)
        for table in repeated:
            shifts = {"start": f"start + n * {period}", "end": f"end + n * {period}"}
            shifts["correlationId"] = f"correlationId + n * {ids} * (correlationId > 0)"
            values = ", ".join(shifts.get(row[1], row[1]) for row in database.execute(f"PRAGMA table_info({table})"))
            database.execute(f"CREATE TEMP TABLE once AS SELECT * FROM {table} ORDER BY start")
            database.execute(f"DELETE FROM {table}")
            database.execute(
                f"WITH RECURSIVE copies(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM copies WHERE n + 1 < {copies}) "
                f"INSERT INTO {table} SELECT {values} FROM copies CROSS JOIN once"
            )
            database.execute("DROP TABLE once")
        database.commit()
        return {table: count(table) for table in repeated}


def measure(command: list[str], env: dict[str, str], expected: str) -> tuple[float, int]:
    """Seconds and peak bytes of one process, whose output must show that it did the job."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        child = subprocess.Popen(command, env=env, stdout=output, stderr=subprocess.STDOUT)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        if status or expected not in (text := output.read()):
            sys.exit(f"{command[0]} did not print {expected!r}:\n{output.read() if status else text[-2000:]}")
    return seconds, usage.ru_maxrss * 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kernels", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ranges", choices=["outer", "all"], default="outer", help="all: also one around each launch")
    arguments = parser.parse_args()
    tool = tools.require("nsys", "compare with `nsys stats`")

    with tempfile.TemporaryDirectory() as scratch:
        large, small = Path(scratch, "large.sqlite"), Path(scratch, "small.sqlite")
        counts = make_export(large, arguments.kernels, arguments.ranges)
        fewer = make_export(small, arguments.kernels // 10, arguments.ranges)
        print(", ".join(f"{count:,} {table}" for table, count in counts.items()))

        def diagnose(path: Path, kernels: int) -> tuple[float, int]:
            env = {**os.environ, "XDG_CACHE_HOME": tempfile.mkdtemp(dir=scratch)}
            return measure([sys.executable, "-m", "gpuwhy", "diagnose", str(path), "--json"], env, f": {kernels},")

        stats = [str(tool.path), "stats", "--report", REPORTS, "--format", "csv", str(large)]
        rounds = [
            (
                diagnose(large, counts[tables.KERNELS]),
                measure(stats, nsys.environment(os.environ), "spmv"),
                diagnose(small, fewer[tables.KERNELS]),
            )
            for _ in range(arguments.rounds)
        ]
    ours, theirs, tenth = (statistics.median(row[i][0] for row in rounds) for i in range(3))
    peak = max(row[0][1] for row in rounds)
    print(f"diagnose / nsys {tool.version} stats: {ours:.2f} s / {theirs:.2f} s = {ours / theirs:.2f} (at most 1)")
    print(f"peak memory: {peak / 1e9:.2f} GB (under 2)")
    print(f"ten times the events: {ours:.2f} s / {tenth:.2f} s = {ours / tenth:.1f} (at most 12)")
    return int(ours / theirs > MOST_TIME_RATIO or peak >= MOST_BYTES or ours / tenth > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
