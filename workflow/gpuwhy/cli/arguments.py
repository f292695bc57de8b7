"""Values as people type them on a command line."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from gpuwhy.errors import GpuwhyError


def share(text: str, option: str) -> float:
    """5% or 0.05. A bare 5 is refused: read as 500%, it would let any slowdown pass."""
    in_percent = text.strip().endswith("%")
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = -1
    if not 0 <= value < (float("inf") if in_percent else 1):
        raise GpuwhyError(f'{option} can\'t be "{text}"; give a percentage such as 5%, or a share below 1 such as 0.05')
    return value / 100 if in_percent else value


def command_of(words: list[str]) -> list[str]:
    """The user's program, from `-- COMMAND`."""
    return words[1:] if words[:1] == ["--"] else words


def refuse_overwriting(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    read = [path for path in inputs if path and path.exists()]
    written = [path for path in outputs if path]
    if len({path.resolve() for path in written}) < len(written):
        raise GpuwhyError(f"{written[0]}: two outputs have this name; give each its own")
    for output in written:
        if output.exists() and any(map(output.samefile, read)):
            raise GpuwhyError(f"{output}: this is one of the inputs; give the output another name")


def say_written(outputs: Mapping[str, Path | None], is_json: bool) -> None:
    """With --json, standard output holds JSON alone."""
    for what, path in outputs.items():
        if path:
            print(f"Wrote {what}: {path}", file=sys.stderr if is_json else sys.stdout)
