"""A folder of samples, or a span of its time, as totals with the code of its heaviest kernels."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwhy.analysis.samples import stalls
from gpuwhy.analysis.samples.totals import Totals, add_up
from gpuwhy.collect import sampling
from gpuwhy.errors import GpuwhyError, suggest
from gpuwhy.formats import samples
from gpuwhy.formats.names import is_called, kernel_name
from gpuwhy.formats.samples import Code
from gpuwhy.units import counted, duration

MOST_LISTED = 10
_TIME = re.compile(r"(-?\d{1,9}(?:\.\d+)?)([smhd]?)")
_UNITS_S = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class Read:
    totals: Totals
    code: Code
    paths: list[Path]
    limits: list[str]

    def stalls(self) -> stalls.Stalls:
        found = stalls.stalls(self.totals, self.code)
        return replace(found, limits=[*self.limits, *found.limits])


def read(folder: Path, span: str | None = None, kernel: str | None = None, most_listed: int = MOST_LISTED) -> Read:
    """`span` is FROM:TO, each from the start, or if negative, from the end. `kernel` keeps just that one's samples."""
    paths, stopped = samples.slice_files(folder), samples.warning(folder)
    if not paths:
        advice = "sampling begins about 2 s after the first use of the GPU; for a shorter program, give --mode always"
        raise GpuwhyError(f"{folder}: has no samples{f', since {stopped}' if stopped else f' yet; {advice}'}")
    if span is not None:
        paths = _within(paths, span)
    unreadable: list[Path] = []
    totals = add_up(samples.read_each(paths, unreadable))
    if not totals.slices:
        raise GpuwhyError(f"{paths[0]}: is not a slice that the sampler wrote, and no other can be read")
    kept = samples.read_code(folder)
    names = dict(kept.names) if kept else sampling.demangled(totals.by_function)
    if kernel is not None:
        known = {each: kernel_name(names.get(each.mangled, each.mangled)) for each in totals.ranked()}
        totals.by_function = {
            each: totals.by_function[each] for each in known if is_called(known[each], kernel) or kernel == each.mangled
        }
        if not totals.by_function:
            hint = suggest(kernel, list(dict.fromkeys(known.values()))[:20])
            raise GpuwhyError(f'{folder}: no sample is in a kernel "{kernel}"; {hint}')
    limits = [f"Sampling stopped early: {stopped}."] * bool(stopped)
    if unreadable:
        limits.append(f"{counted(len(unreadable), 'slice')} can't be read, such as {unreadable[0].name}.")
    return Read(totals, kept or sampling.code(folder, names, totals.ranked()[:most_listed]), paths, limits)


def _within(paths: list[Path], span: str) -> list[Path]:
    """A slice's samples are from just before its end, so its end decides."""
    words = span.split(":")
    matches = [_TIME.fullmatch(word.strip()) for word in words]
    if len(words) != 2 or any(word.strip() and not found for word, found in zip(words, matches, strict=True)):
        raise GpuwhyError(
            f'"{span}" is no span of time; write FROM:TO, such as 0:90, 10m:1h, or -5m: for the last five'
        )
    first = next(samples.read_each(paths, []), None)
    start_ns, end_ns = first.start_ns if first else 0, samples.end_ns(paths[-1])

    def moment(found: re.Match[str]) -> int:
        return (end_ns if found[1].startswith("-") else start_ns) + round(float(found[1]) * _UNITS_S[found[2]] * 1e9)

    low, high = (moment(found) if found else usual for found, usual in zip(matches, (0, end_ns), strict=True))
    if not (inside := [path for path in paths if low < samples.end_ns(path) <= high]):
        raise GpuwhyError(
            f'no sample was taken in "{span}": the {len(paths):,} slices cover {duration(end_ns - start_ns)}'
        )
    return inside
