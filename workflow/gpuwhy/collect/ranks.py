"""Put together what the harness found in each rank of a job."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from gpuwhy import files
from gpuwhy.files import Json
from gpuwhy.formats.steps_json import Found, Rank
from gpuwhy.harness import protocol

# A job has the most of each of these that any rank has, and all that any rank lists in those.
_MOST = (
    "warm_up_ns",
    "timed_s",
    "compilations",
    "peak_bytes",
    "is_random",
    "models",
    "accumulates",
    "varies",
    "same_steps",
    "workers",
    "loader_share",
)
_ANY = ("suspected", "by_hand")


def folder_of(run: Path, rank: int) -> Path:
    return run / protocol.RANKS / str(rank)


def trace_name(rank: int | str) -> str:
    """In a gate's evidence. The folder holds nothing else, so `gpuwhy diagnose` can be given it."""
    return f"{protocol.RANKS}/rank-{rank}.json.gz"


def traced(names: Sequence[str]) -> list[int]:
    """The ranks whose traces are among a gate's files."""
    return sorted(int(found[1]) for name in names if (found := re.fullmatch(trace_name(r"(\d+)"), name)))


def joined(report: Path) -> Found | None:
    """None where there were no ranks. A job is as slow as its slowest rank, whose times are copied to `report`."""
    paths = report.parent.glob(f"{protocol.RANKS}/*/{protocol.FOUND}")
    written = dict(sorted((int(path.parent.name), files.read_mapping(path)) for path in paths))
    found = {rank: msgspec.convert(each, Found) for rank, each in written.items()}
    if not (timed := {rank: each for rank, each in found.items() if each.step_ns}):
        shortest = min(found.values(), key=lambda each: each.ended_after or 0, default=None)
        return shortest and replace(shortest, fault=_fault(found))
    # Where one rank saves a checkpoint, it alone knows to leave out the step in which the others wait for that.
    slowest = max(timed, key=lambda rank: (timed[rank].aside_ns > 0, timed[rank].step_ns or 0))
    every = list(timed.values())
    shutil.copyfile(folder_of(report.parent, slowest) / report.name, report)
    of_all: Json = {name: max(getattr(each, name) for each in every) for name in _MOST}
    of_all |= {name: list(dict.fromkeys(item for each in every for item in getattr(each, name))) for name in _ANY}
    return replace(
        timed[slowest],
        fault=_fault(found) or next(iter(_in_all([written[rank].get("idle", {}) for rank in timed]).values()), None),
        step=every[0].step,
        losses=next((each.losses for each in every if each.losses), []),
        differences={
            what: max(each.differences.get(what, -1.0) for each in every) for one in every for what in one.differences
        },
        obstacles=_in_all([each.obstacles for each in every]),
        ranks=[msgspec.convert({"losses": [], **written[rank], "rank": rank}, Rank) for rank in timed],
        **of_all,
    )


def _fault(found: dict[int, Found]) -> str | None:
    return next((f"{each.fault} (rank {rank})" for rank, each in found.items() if each.fault), None)


def _in_all(reasons: Sequence[Json]) -> Json:
    """A fix can be made, and has an effect, if that is so on any rank."""
    return {name: reason for name, reason in reasons[0].items() if all(name in each for each in reasons)}
