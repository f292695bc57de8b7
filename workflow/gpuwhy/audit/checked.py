"""Open results whose figures are about to be used, so that none is read from a file that has changed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuwhy import files
from gpuwhy.audit.setups import Result
from gpuwhy.audit.verify import opened
from gpuwhy.errors import GpuwhyError
from gpuwhy.units import printable


class Unsound(GpuwhyError):
    """Results that don't match their manifest."""


@contextmanager
def checked(path: Path) -> Iterator[Result]:
    """A results folder or an archive, once each checksum and edge holds."""
    with opened(path) as (verified, folder):
        if verified.problems or not (verified.manifest and verified.manifest_sha256):
            first = verified.problems[0]
            raise Unsound(printable(f"{path}: {first.path} {first.fault}; `gpuwhy verify` lists all."))
        yield Result(path, folder, verified.manifest, verified.manifest_sha256, files.read_json(folder / "claims.json"))


def published_checksum(text: str | None, option: str) -> str | None:
    """A manifest's SHA-256, as someone pasted it."""
    if text is not None and not re.fullmatch(r"[0-9a-f]{64}", text.strip().lower()):
        raise GpuwhyError(f'{option} takes the 64 hexadecimal digits of a SHA-256, and got "{text}"')
    return text and text.strip().lower()
