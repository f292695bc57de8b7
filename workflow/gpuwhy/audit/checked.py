"""Open results whose figures are about to be used, so that none is read from a file that has changed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuwhy import files
from gpuwhy.audit.checksums import opened
from gpuwhy.audit.setups import Result
from gpuwhy.claims.outcome import CLAIMS, Outcome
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
        try:
            outcome = Outcome.from_json(files.read_json(folder / CLAIMS))
        except ValueError as error:
            raise Unsound(printable(f"{path}: {CLAIMS} is not as gpuwhy writes it: {error}.")) from None
        yield Result(path, folder, verified.manifest, verified.manifest_sha256, outcome)


def published_checksum(text: str | None, option: str) -> str | None:
    """A manifest's SHA-256, as someone pasted it."""
    if text is not None and not re.fullmatch(r"[0-9a-f]{64}", text.strip().lower()):
        raise GpuwhyError(f'{option} takes the 64 hexadecimal digits of a SHA-256, and got "{text}"')
    return text and text.strip().lower()
