"""Print predicted against measured saving for the slow and fixed pairs of real PyTorch models.

    python benchmarks/pytorch_accuracy.py [unseen|development] [--only CAUSE,NAME,...]

The measured savings are recorded ones. The predictions are made afresh, by today's analysis.
"""

import argparse
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from gpuwhy.analysis.timeline.result import Diagnosis
from gpuwhy.analysis.timeline.start_up import examine_steps
from gpuwhy.formats.traces import parquet
from gpuwhy.scratch import scratch_folder
from pytorch_recordings import unpack

# `full_precision` has two fixes, and the code of each tells them apart.
CODE_OF_VARIANT = {"tf32": "set_float32_matmul_precision", "bf16": "autocast"}
LEAST_RANKED_SAVING = 0.05  # A fix that measures less is within the timing's noise, so no rank is owed to it.
LEAST_SLOWED = 1.2


@dataclass(frozen=True)
class Timing:
    step_ms: float


@dataclass(frozen=True)
class Recorded:
    """`NAME.pair.json`."""

    cause: str
    decoy: bool
    fix: str  # the variant with the usual fix
    variants: dict[str, Timing]


@dataclass(frozen=True)
class Row:
    name: str
    cause: str
    decoy: bool
    is_usual_fix: bool
    measured: float
    alone: float  # predicted from the trace alone
    timed: float  # and with the untraced step time
    rank: int | None  # among the findings of the trace alone
    twin: float | None  # what the fixed program's trace is given for the same fix
    first: str | None
    traced: float  # the slow step's time under the profiler, over its time with none
    estimated: float  # likewise, once the profiler's own time is estimated and taken out


def saving(diagnosis: Diagnosis, cause: str, variant: str) -> float:
    if not (finding := diagnosis.finding(cause)):
        return 0
    if variant not in CODE_OF_VARIANT:
        return finding.saving
    fixes = [(finding.code, finding.saving), *((option.code, option.saving) for option in finding.options)]
    return next((saving for code, saving in fixes if CODE_OF_VARIANT[variant] in (code or "")), 0)


def rows_of(folder: Path, name: str, pair: Recorded) -> Iterator[Row]:
    """A row for each fix."""

    def diagnose(variant: str, step_ns: int | None = None) -> Diagnosis:
        return examine_steps(parquet.read(folder / f"{name}.{variant}"), step_ns=step_ns).diagnosis

    slow_ms = pair.variants["slow"].step_ms
    alone, timed = diagnose("slow"), diagnose("slow", round(slow_ms * 1e6))
    assert alone.step
    causes = [finding.cause for finding in alone.findings]
    for variant, timing in pair.variants.items():
        if variant == "slow":
            continue
        has_twin = (folder / f"{name}.{variant}").exists()
        yield Row(
            name=name if variant == "fixed" else f"{name} ({variant})",
            cause=pair.cause,
            decoy=pair.decoy,
            is_usual_fix=variant == pair.fix,
            measured=1 - timing.step_ms / slow_ms,
            alone=saving(alone, pair.cause, variant),
            timed=saving(timed, pair.cause, variant),
            rank=causes.index(pair.cause) + 1 if pair.cause in causes else None,
            twin=saving(diagnose(variant), pair.cause, variant) if has_twin else None,
            first=next(iter(causes), None),
            traced=alone.step.traced_ns / 1e6 / slow_ms,
            estimated=alone.step.untraced_ns / 1e6 / slow_ms,
        )


def score(folder: Path, only: Sequence[str] = ()) -> list[Row]:
    rows: list[Row] = []
    for path in folder.glob("*.pair.json"):
        name, pair = path.name.partition(".")[0], msgspec.json.decode(path.read_bytes(), type=Recorded)
        if (not only or {name, pair.cause} & set(only)) and (folder / f"{name}.slow").exists():
            rows += rows_of(folder, name, pair)
    return sorted(rows, key=lambda row: (row.decoy, row.cause, row.name))


def errors(rows: Sequence[Row], column: str) -> list[float]:
    """In points."""
    return [abs(getattr(row, column) - row.measured) * 100 for row in rows]


def table(rows: Sequence[Row]) -> str:
    lines = [
        "| Pair | Cause | Measured | Trace alone | Error | With step time | Error | Rank | Fixed twin | Ranked first |",
        "|---|---|--:|--:|--:|--:|--:|--:|--:|---|",
    ]
    for row in rows:
        cells = [row.name, row.cause, f"{row.measured:.1%}"]
        for predicted in (row.alone, row.timed):
            cells += [f"{predicted:.1%}", f"{(predicted - row.measured) * 100:+.1f}"]
        cells += [str(row.rank or "none"), "" if row.twin is None else f"{row.twin:.1%}", row.first or "no finding"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def summary(rows: Sequence[Row]) -> str:
    lines = []
    usual = [row for row in rows if row.is_usual_fix and not row.decoy]
    other = [row for row in rows if not row.is_usual_fix and not row.decoy]
    for title, some in (("Usual fixes", usual), ("Second fixes", other)):
        for column, how in (("alone", "from the trace alone"), ("timed", "with the step time")):
            if off := errors(some, column):
                median = statistics.median(off)
                lines.append(f"{title} ({len(off)}), {how}: median error {median:.1f} points, largest {max(off):.1f}.")
    if owed := [row for row in usual if row.measured >= LEAST_RANKED_SAVING]:
        top = sum(row.rank in (1, 2, 3) for row in owed)
        lines.append(
            f"Of the {len(owed)} pairs whose fix saves {LEAST_RANKED_SAVING:.0%} or more, the cause is in the top "
            f"three for {top} ({top / len(owed):.0%}), and first for {sum(row.rank == 1 for row in owed)}."
        )
    twins = [(row.twin, row.name) for row in rows if row.twin is not None]
    decoys = [(row.alone, row.name) for row in rows if row.decoy]
    for title, given in (("fixed twin", twins), ("decoy", decoys)):
        if given:
            lines.append("The most given to a {} is {:.1%} ({}).".format(title, *max(given)))
    if slowed := [row for row in rows if row.is_usual_fix and row.traced > LEAST_SLOWED]:
        off = [abs(row.estimated - 1) for row in slowed]
        lines.append(
            f"Tracing made {len(slowed)} steps from {LEAST_SLOWED} to {max(row.traced for row in slowed):.1f} times as "
            f"long. Their estimated times are off by a median of {statistics.median(off):.0%}, "
            f"and {max(off):.0%} at most."
        )
    return "\n".join(f"- {line}" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", nargs="?", default="unseen")
    parser.add_argument("--only", type=lambda text: text.split(","), default=[], help="causes or pairs, with commas")
    options = parser.parse_args()
    with scratch_folder() as folder:
        rows = score(unpack(options.set, folder), options.only)
    if not rows:
        parser.error(f"the {options.set} set has no such pair")
    print(table(rows), summary(rows), sep="\n\n")


if __name__ == "__main__":
    main()
