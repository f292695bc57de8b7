"""Hold the diagnosis of four real NCCL ranks against the faults that were planted in them, and the untraced savings.

    python benchmarks/ranks_recordings.py [--keep FOLDER]

`--keep` first cleans and packs what `ranks/job.py` wrote into FOLDER. The predictions are made afresh.
"""

import argparse
import gzip
import json
import shutil
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpuwhy.analysis.ranks.diagnosis import examine_files, examine_tables
from gpuwhy.collect.clean_kineto import clean_kineto
from gpuwhy.scratch import scratch_folder
from pytorch_recordings import anonymous, write_tables

RECORDINGS = Path(__file__).with_name("ranks") / "recordings.tar.xz"
DAY_NS = 86_400 * 10**9
AS_TRACES = "groups"  # so that the reader meets real collectives; the others are kept as tables, in a third of the room
# By case: what was planted, the cause that names it, and the reason for being late.
PLANTED = {
    "none": ("Nothing", None, None),
    "loader": ("A slow loader on one rank", "straggler", "loader"),
    "inputs": ("Longer inputs on one rank", "straggler", "larger_shapes"),
    "moving": ("A slow loader, on each rank by turns", "straggler", "loader"),
    "collection": ("`gc.collect()` on one rank", "straggler", "garbage_collection"),
    "groups": ("A slow loader, with three kinds of group", "straggler", "loader"),
    "accumulation": ("Accumulation without `no_sync`", "small_collectives", None),
    "buckets": ("Small buckets", "small_collectives", None),
}


@dataclass(frozen=True)
class Row:
    set: str
    case: str
    late: list[int]  # as planted
    stragglers: list[int]
    reasons: list[str]
    predicted: float  # from the traces alone
    measured: float


def keep(raw: Path) -> None:
    """A case's ranks keep one clock, which no longer tells the time of day."""
    with scratch_folder() as scratch, tarfile.open(RECORDINGS, "w:xz", preset=9) as archive:
        for truth in sorted(raw.glob("*/*.json")):
            case, origins = truth.relative_to(raw).with_suffix(""), list[int]()
            (scratch / case).mkdir(parents=True)
            for trace in sorted((raw / case).glob("*.json")):
                origin, cleaned = partial(_origin, origins), scratch / "cleaned.json.gz"
                clean_kineto(trace, cleaned, str, lambda file: file == "job.py", True, origin)
                if case.name == AS_TRACES:
                    (scratch / case / trace.name).write_bytes(gzip.decompress(cleaned.read_bytes()))
                else:
                    write_tables(cleaned, scratch / case / trace.stem)
            archive.add(truth, truth.relative_to(raw), filter=anonymous)
            archive.add(scratch / case, case, filter=anonymous)


def _origin(earlier: list[int], first_ns: int) -> int:
    earlier.append(first_ns - DAY_NS)
    return earlier[0]


def score(folder: Path) -> Iterator[Row]:
    shutil.unpack_archive(RECORDINGS, folder, "xztar")
    for name in ("unseen", "development"):
        for case in (case for case in PLANTED if (folder / name / case).exists()):
            truth = json.loads((folder / name / f"{case}.json").read_bytes())
            examine = examine_files if case == AS_TRACES else examine_tables
            found = examine(sorted((folder / name / case).iterdir())).diagnosis
            finding = found.finding(PLANTED[case][1] or "straggler")
            yield Row(
                name,
                case,
                [truth["late"]] * (truth["late"] is not None),
                list(found.stragglers),
                sorted({each.reason for each in found.late}),
                finding.saving if finding else 0,
                next(iter(truth["savings"].values()), 0),
            )


def table(rows: Sequence[Row]) -> str:
    def ranks(numbers: list[int]) -> str:
        return ", ".join(map(str, numbers)) or "none"

    lines = [
        "| Set | Planted | Always late | Named | Reason given | Predicted | Measured |",
        "|---|---|---|---|---|--:|--:|",
    ]
    for row in rows:
        reasons = ", ".join(f"`{each}`" for each in row.reasons)
        cells = row.set, PLANTED[row.case][0], ranks(row.late), ranks(row.stragglers), reasons
        lines.append(f"| {' | '.join(cells)} | {row.predicted:.1%} | {row.measured:.1%} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path)
    if raw := parser.parse_args().keep:
        keep(raw)
    with scratch_folder() as folder:
        print(table(list(score(folder))))


if __name__ == "__main__":
    main()
