"""Pick launches from a profile that the user already has."""

from pathlib import Path

from gpuwhy.errors import GpuwhyError, suggest
from gpuwhy.formats.names import is_called
from gpuwhy.formats.ncu import any_profile
from gpuwhy.formats.ncu.profile import Launch


def launches_of(path: Path, kernel: str | None) -> dict[int, Launch]:
    """Those of one kernel, or all, by their position in the file."""
    every = any_profile.read(path)
    if kernel is None:
        return dict(enumerate(every))
    if found := {
        i: each
        for i, each in enumerate(every)
        if is_called(each.name, kernel) or kernel in (each.demangled, each.mangled)
    }:
        return found
    names = dict.fromkeys(each.name for each in every)
    raise GpuwhyError(f'{path}: there is no kernel "{kernel}"; {suggest(kernel, names)}')
