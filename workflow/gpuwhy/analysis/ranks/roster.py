"""Decide which files hold a job's ranks, and refuse a set that is not one job's."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from gpuwhy.analysis.ranks.clocks import has_time_of_day
from gpuwhy.analysis.ranks.matching import OF_ALL, Matched
from gpuwhy.analysis.ranks.rank import Rank
from gpuwhy.analysis.ranks.reading import Read, Source, Unread
from gpuwhy.analysis.ranks.result import Skipped
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.traces.trace import Flags
from gpuwhy.units import counted, runs, shortened

MOST_AT_ODDS = 0.2  # of a rank's collectives. A lost record upsets a few, and another run most.
MOST_GUESSED_AT_ODDS = 0.6  # where no group is named, since two groups are at odds too
MOST_NAMED = 3
_ONE_JOB = "Give the traces of one run, and of one cycle of its profiler."


@dataclass(frozen=True)
class Roster:
    ranks: list[Rank]  # in order, each with its number
    skipped: list[Skipped]
    is_numbered_here: bool  # the traces name no ranks


def sources(paths: Sequence[Path]) -> tuple[list[Source], list[Skipped]]:
    """A folder stands for its files."""
    found, skipped = [], []
    for path in paths:
        entries = sorted(path.iterdir(), key=_natural) if path.is_dir() else [path]
        for entry in entries:
            name = entry.name if len({each if each.is_dir() else each.parent for each in paths}) == 1 else str(entry)
            if entry is not path and entry.suffix == ".nsys-rep" and entry.with_suffix(".sqlite") in entries:
                skipped.append(Skipped(name, "its export is read instead"))
            elif entry is not path and entry.is_dir():
                skipped.append(Skipped(name, "a folder"))
            else:
                found.append(Source(entry, name))
    return found, skipped


def _natural(path: Path) -> list[tuple[int, str]]:
    """So that node10 comes after node9."""
    return [(len(part) * part.isdigit(), part) for part in re.split(r"(\d+)", str(path))]


def of(paths: Sequence[Path], found: Sequence[Source], read: Sequence[Read], skipped: Sequence[Skipped] = ()) -> Roster:
    """`paths` are those that the user gave. A file that is no rank's is skipped only if a folder brought it."""
    ranks, skipped = [], list(skipped)
    any_named = any(rank.rank is not None for each in read if isinstance(each, list) for rank in each)
    any_shares = any(rank.parts for each in read if isinstance(each, list) for rank in each)
    for source, each in sorted(zip(found, read, strict=True), key=lambda pair: _natural(pair[0].path)):
        if isinstance(each, list):
            ours = [rank for rank in each if rank.rank is not None or (rank.parts and not any_named)]
            why = "a trace that names no rank" + " and has no collective" * (not any_named)
            remedy = "Leave it out" if any_shares else "To compare two traces, use --against"
            each = ours or Unread(f"{why}. {remedy}.")
        if isinstance(each, list):
            ranks += each
        elif source.path in paths:
            raise GpuwhyError(f"{source.path}: {each.why}")
        else:
            skipped.append(Skipped(source.name, re.split(r"; |\. (?=[A-Z])", each.why)[0]))
    if not ranks:
        listed = "".join(f"\n  {each.file}: {each.why}" for each in skipped[:MOST_NAMED])
        raise GpuwhyError(
            f"{paths[0]}: no trace of a rank is in this folder. Give a folder with a trace for each rank, or one "
            f"trace's file.{listed}"
        )
    if not any_named:
        ranks = [replace(rank, rank=number) for number, rank in enumerate(ranks)]
    ranks.sort(key=lambda each: each.rank or 0)
    _check(ranks)
    return Roster(ranks, sorted(skipped, key=lambda each: each.file), not any_named)


def _check(ranks: list[Rank]) -> None:
    def differ(what: Callable[[Rank], str | None], cause: str) -> None:
        files: dict[str, list[str]] = {}
        for rank in ranks:
            if said := what(rank):
                files.setdefault(said, []).append(rank.file)
        if len(files) > 1:
            listed = "; ".join(f"{said} in {_named(names)}" for said, names in list(files.items())[: MOST_NAMED + 1])
            raise GpuwhyError(f"These traces are of different {cause}: {listed}. {_ONE_JOB}")

    differ(lambda rank: counted(rank.world_size, "rank") if rank.world_size else None, "jobs")
    for one, other in pairwise(ranks):
        if one.rank == other.rank:
            steps = [f" (steps {runs(each.numbers or [])})" * (one.numbers != other.numbers) for each in (one, other)]
            raise GpuwhyError(
                f"Rank {one.rank} is given twice: in {one.file}{steps[0]} and in {other.file}{steps[1]}. {_ONE_JOB}"
            )
    # A rank's trace may stop early. But no two may each have steps that the other lacks.
    longest = max((set(rank.numbers or ()) for rank in ranks), key=len)
    if not all(longest.issuperset(rank.numbers or ()) for rank in ranks):
        differ(lambda rank: (rank.numbers and f"steps {runs(rank.numbers)}") or None, "steps")


def check_collectives(ranks: Sequence[Rank], matched: Matched) -> None:
    """Two runs of one program have the same ranks and steps. Their collectives don't keep time with each other."""
    parts, given = matched.parts, {rank.rank for rank in ranks}
    is_whole, step = ranks[0].world_size == len(ranks), matched.column("step")
    in_all = (step >= 0) & (step < min(rank.steps for rank in ranks))
    of_all, is_named = matched.of_kind(*OF_ALL) & in_all, np.array([part.group is not None for part in parts], bool)

    @cache
    def expected(members: tuple[int, ...] | None, size: int | None) -> int:
        """How many of these ranks a collective must have, at the least."""
        if members or size == ranks[0].world_size:
            return len(given.intersection(members or given))
        return (size or min(len(ranks), 2)) if is_whole else 1

    is_short = np.bincount(matched.match)[matched.match] < [expected(part.members, part.group_size) for part in parts]
    origins, lengths = np.array([(rank.origin, rank.done[-1]) for rank in ranks]).T
    is_dated, begun = has_time_of_day(origins), matched.clocks.shift
    is_far = is_dated & (np.abs(origins - origins[0] - begun) > lengths.max())

    def over(share: float, rows: Flags) -> Flags:
        count = np.bincount(matched.rank, of_all, len(ranks))
        return np.bincount(matched.rank, of_all & rows, len(ranks)) > share * count

    is_odd = over(MOST_AT_ODDS / (4 if is_far.any() else 1), is_named & matched.at_odds)
    is_odd |= over(MOST_GUESSED_AT_ODDS, is_short | (matched.at_odds & is_far.any()))
    # The collectives of a whole job join all of its ranks, and so put them at one time.
    is_apart = is_dated & (is_whole and of_all.any()) & ((begun > lengths[0]) | (begun + lengths < 0))
    if len(ranks) < 2 or not (is_odd | is_apart).any():
        return
    odd = next(each for each in (is_apart, is_far, is_odd, np.arange(len(ranks)) > 0) if 0 < each.sum() < len(ranks))
    ours, theirs = (_named([rank.file for rank, it in zip(ranks, odd, strict=True) if it == side]) for side in (1, 0))
    raise GpuwhyError(
        f"These traces are of different jobs, or of different steps: the collectives in {ours} don't match those in "
        f"{theirs}, in their sizes or their times. {_ONE_JOB}"
    )


def _named(files: list[str]) -> str:
    files = [shortened(name, 200) for name in dict.fromkeys(files)]
    return ", ".join(files[:MOST_NAMED]) + f" and {len(files) - MOST_NAMED:,} more" * (len(files) > MOST_NAMED)
