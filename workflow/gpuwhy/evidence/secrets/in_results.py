"""Look for secrets in the files of a results folder. Sources are kept as they are, so any may hold one."""

import mmap
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from gpuwhy.evidence import scrub
from gpuwhy.evidence.manifest import SOURCE, study_file
from gpuwhy.evidence.secrets import known, names
from gpuwhy.files import Json


def secret_sources(folder: Path, manifest: Json, secrets: known.Known) -> set[str]:
    """The sources that hold one of these secrets or any other, or whose names say that they do."""
    wanted = sought(secrets.values, "a secret")
    return {
        a["path"]
        for a in sources(manifest)
        if not (a["private"] or a["withheld"])
        if known.is_key_store(path := folder / a["path"])
        or any(found(path, wanted))
        or known.in_source(path, known.read(path))
    }


def sources(manifest: Json) -> list[Json]:
    kept = study_file(manifest)
    return [artifact for artifact in manifest["artifacts"] if artifact["stage"] == SOURCE and artifact["path"] != kept]


def sought(values: Iterable[str], what: str) -> dict[str, str]:
    """Each value, with what to call it. A plain word or a number is left out: it turns up in any results by chance."""
    return {value: what for value in values if scrub.is_unlikely(value) and names.is_literal(value)}


def found(path: Path, wanted: Mapping[str, str]) -> Iterator[str]:
    if path.stat().st_size:
        with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield from (what for value, what in wanted.items() if content.find(os.fsencode(value)) >= 0)
