"""The tries at a measurement that no result rests on: those that failed, were interrupted, or were replaced."""

from dataclasses import dataclass
from pathlib import Path

from gpuwhy.evidence import record
from gpuwhy.evidence.attempt import LOG
from gpuwhy.files import Json

_NO_TRACE = "It was killed before it wrote a log, or its files were not kept."


@dataclass(frozen=True)
class Other:
    number: int
    status: str  # failed, interrupted, replaced, or unrecorded
    started: str | None
    error: str | None
    log: str | None  # relative to the results


def beside(results: Path, folder: str) -> list[Other]:
    """Only each attempt's record and log are read, since an archive holds no more of it."""
    current = results / folder
    found = []
    for path in record.attempts(current.parent):
        log = (path / LOG).relative_to(results).as_posix() if (path / LOG).is_file() else None
        if path != current and (log or (path / record.RECORD).is_file()):
            found.append(Other(record.number(path), *_fate(record.read(path)), log))
    # An attempt that was killed before it wrote anything is an empty folder, which an archive can't hold. The gap
    # that it leaves in the numbers shows it in both.
    missing = set(range(1, record.number(current))) - {other.number for other in found}
    found += [Other(number, "unrecorded", None, _NO_TRACE, None) for number in missing]
    return sorted(found, key=lambda other: other.number)


def _fate(content: Json) -> tuple[str, str | None, str | None]:
    status, started, error = (content.get(key) for key in ("status", "started", "error"))
    if status == "done":
        return "replaced", started, None
    if status != "failed" or error == KeyboardInterrupt.__name__:
        return "interrupted", started, None if error == KeyboardInterrupt.__name__ else error
    return "failed", started, error
