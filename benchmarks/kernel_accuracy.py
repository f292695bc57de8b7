"""Print docs/accuracy.md's kernel tables: predicted against measured saving, with ncu's own estimate beside it.

    python benchmarks/kernel_accuracy.py

The measured savings are recorded ones. The predictions are made afresh, by today's analysis. To record one set of
kernel-pairs/ again, on a GPU:

    nvcc -O3 -lineinfo -arch=sm_90 -std=c++17 benchmarks/kernel-pairs/SET.cu -o pairs && ./pairs time >times.txt
    ncu --clock-control none --cache-control none --set full --profile-from-start off -o pairs ./pairs profile
    python benchmarks/kernel_accuracy.py SET times.txt pairs.ncu-rep
"""

import contextlib
import io
import json
import lzma
import re
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec
from gpuwhy import files
from gpuwhy.analysis.kernel.diagnosis import diagnose
from gpuwhy.analysis.kernel.rules.rule import Rule
from gpuwhy.claims.facts import EXPLANATION
from gpuwhy.files import Json
from gpuwhy.formats.ncu import any_profile, ncu_rep
from gpuwhy.formats.ncu.profile import Launch
from gpuwhy.toolchain import tools
from in_process import plan_study, run_through

STUDIES = ("coalescing", "bank-conflicts", "double-precision", "occupancy", "vector-loads", "spills", "matrix-units")
SAMPLES = {
    "double_precision": ("instructionMix", "sobelDouble", "sobelFloat"),
    "bank_conflicts": ("sharedBankConflicts", "transposeCoalesced", "transposeNoBankConflicts"),
    "uncoalesced_access": ("uncoalescedGlobalAccesses", "addConstDouble3", "addConstDouble"),
}
PAIRS = Path(__file__).parent / "kernel-pairs"
SETS = ("development", "unseen", "atomics", "atomics-unseen")


@dataclass(frozen=True)
class Row:
    name: str
    cause: str
    measured: float
    predicted: float
    ncu: float  # its largest estimate for the whole kernel
    first: str | None


def _row(name: str, cause: str, measured: float, kernel: Json, whole: float = 1, key: str = "saving") -> Row:
    """`whole` is the kernel's share of the time that was measured."""
    predicted = sum(f[key] for f in (*kernel["findings"], *kernel["negligible"]) if f["cause"] == cause)
    ncu = max((advice["saving"] for advice in kernel["ncu_advice"] if advice["scope"] == "global"), default=0)
    return Row(name, cause, measured, predicted, ncu * whole, next((f["cause"] for f in kernel["findings"]), None))


def replay(study: str, results: Path, through: str = "claims") -> Path:
    plan = plan_study({"study": study, "results": results, "evidence": "recorded"})
    with contextlib.redirect_stderr(io.StringIO()):
        run_through(plan, through)
    return Path(plan.results)


def of_study(results: Path) -> Iterator[Row]:
    records = {path.parent: files.read_json(path) for path in results.glob("derived/explain/*/*/job.json")}
    for claim in files.read_json(results / "claims.json")["claims"]:
        (folder,) = (f for f, r in records.items() if (r["variant"], r["case"]) == (claim["baseline"], claim["case"]))
        explained = files.read_json(folder / EXPLANATION)
        arguments = claim["measured_saving"], explained["kernel"], explained["whole_saving"], "end_to_end_saving"
        yield _row(f"{results.name}: {claim['id']}", claim["cause"], *arguments)


def diagnosed(launch: Launch, rules: Sequence[Rule] = ()) -> Json:
    kernel: Json = msgspec.to_builtins(diagnose(launch, rules))
    return kernel


def of_samples() -> Iterator[Row]:
    samples = next(home / "extras/samples" for home in tools.nsight_compute_homes() if (home / "extras").is_dir())
    for cause, (folder, *names) in SAMPLES.items():
        slow, fixed = (diagnosed(any_profile.read(samples / folder / f"{name}.ncu-rep")[0]) for name in names)
        yield _row(f"sample: {names[0]}", cause, 1 - fixed["duration_ns"] / slow["duration_ns"], slow)


def _recorded(name: str) -> Json:
    recorded: Json = json.loads(lzma.decompress((PAIRS / f"{name}.json.xz").read_bytes()))
    return recorded


@cache
def pairs(name: str) -> list[tuple[Json, Launch]]:
    recorded = _recorded(name)
    return list(zip(recorded["pairs"], ncu_rep.launches(recorded["kernels"]), strict=True))


@cache
def unpaired(name: str) -> list[Launch]:
    """The kernels of a set that have no fixed twin: its decoys, and those that they are to be told from."""
    return ncu_rep.launches(_recorded(name)["unpaired"])


def of_pairs(name: str) -> Iterator[Row]:
    for pair, launch in pairs(name):
        yield _row(
            launch.name.removesuffix("_slow"), pair["cause"], 1 - pair["fixed_us"] / pair["slow_us"], diagnosed(launch)
        )


def pack(name: str, times: Path, report: Path) -> None:
    lines = [line.split() for line in times.read_text().splitlines() if line.startswith("PAIR ")]
    timed = [{"cause": words[1], "slow_us": float(words[4]), "fixed_us": float(words[5])} for words in lines]
    kernels = {each["name"]: each for each in ncu_rep.extract(report, lambda text: re.sub(r"^/\S*/", "", text))}
    alone = [each for kernel, each in kernels.items() if not kernel.endswith(("_slow", "_fixed"))]
    recorded = {"pairs": timed, "kernels": [kernels[words[2]] for words in lines], "unpaired": alone}
    content = json.dumps(recorded, separators=(",", ":"))
    (PAIRS / f"{name}.json.xz").write_bytes(lzma.compress(content.encode(), preset=9))


def errors(rows: Sequence[Row], estimate: str = "predicted") -> list[float]:
    return [100 * abs(getattr(row, estimate) - row.measured) for row in rows]


def table(rows: Sequence[Row]) -> str:
    lines = [
        "| Kernel | Planted cause | Measured | Predicted | Error | ncu | Error | Ranked first |",
        "|---|---|--:|--:|--:|--:|--:|---|",
    ]
    for row in rows:
        both = " | ".join(f"{value:.1%} | {100 * (value - row.measured):+.1f}" for value in (row.predicted, row.ncu))
        first = "yes" if row.first == row.cause else row.first or "no finding"
        lines.append(f"| {row.name} | {row.cause} | {row.measured:.1%} | {both} | {first} |")
    for name, pick in (("Median", statistics.median), ("Largest", max)):
        own, ncu = (pick(errors(rows, estimate)) for estimate in ("predicted", "ncu"))
        lines.append(f"| **{name} error** | | | | **{own:.1f}** | | **{ncu:.1f}** | |")
    return "\n".join(lines)


if __name__ == "__main__":
    if sys.argv[1:]:
        pack(sys.argv[1], *map(Path, sys.argv[2:]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            found = [row for study in STUDIES for row in of_study(replay(study, Path(scratch)))]
        print(table([*found, *of_samples()]), *(table(list(of_pairs(name))) for name in SETS), sep="\n\n")
