"""A last look at what an archive would give away. Sources are kept as they are, and older evidence was cleaned less."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gpuwhy import files
from gpuwhy.audit.checksums import some
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import record, scrub
from gpuwhy.evidence.attempt import LOG
from gpuwhy.evidence.manifest import MANIFEST, SOURCE, study_file
from gpuwhy.evidence.secrets import known, of_study
from gpuwhy.evidence.secrets.in_results import found, secret_sources, sought, sources
from gpuwhy.files import Json
from gpuwhy.study import document

_CLEAN_AGAIN = (
    "Move these results away and run the study again, which cleans what it collects; or, for a reader who may see "
    "the secret, give --with-private."
)


@dataclass(frozen=True)
class Screened:
    withheld: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


def screen(folder: Path, manifest: Json) -> Screened:
    """A source that holds a secret is withheld. Any other file that does stops the archive, which needs them all."""
    if path := next(_uncleaned(folder, manifest), None):
        raise GpuwhyError(f"{folder / path} holds a secret, so no archive was written. {_CLEAN_AGAIN}")
    secrets, remedies = dict[str, str](), dict[str, str]()
    labels = {manifest["study"], *(job.get("variant") for job in manifest["jobs"])}
    for path in (artifact["path"] for artifact in sources(manifest)):
        secrets |= sought(known.in_file(folder / path) - labels, f"a secret from {Path(path).name}")
    for name, value in os.environ.items():
        secrets |= sought(known.in_variable(name, value), what := f"the value of ${name}")
        remedies[what] = "Take it out of the study and run that again; or, if it is no secret, unset the variable."

    withheld = secret_sources(folder, manifest, known.Known(secrets))
    withheld |= {artifact["path"] for artifact in sources(manifest) if artifact["private"]}
    holders = dict[str, list[str]]()
    packed = [a["path"] for a in manifest["artifacts"] if not (a["private"] or a["withheld"] or a["path"] in withheld)]
    for path in (MANIFEST, *packed):
        for what in found(folder / path, secrets | _private_names()):
            if what in secrets.values():
                remedy = remedies.get(what, _CLEAN_AGAIN)
                raise GpuwhyError(f"{folder / path} holds {what}, so no archive was written. {remedy}")
            holders.setdefault(what, []).append(path)
    notes = [f"Withheld, as it is binary or holds a secret: {path}" for path in sorted(withheld)]
    return Screened(withheld, notes + [f"The archive shows {what}, in {some(at)}." for what, at in holders.items()])


def _uncleaned(folder: Path, manifest: Json) -> Iterator[str]:
    """The files that show a secret beside its name, or by its shape."""
    kept = study_file(manifest) or ""
    if _study_has_secrets(folder / kept):
        yield kept
    for path in (a["path"] for a in manifest["artifacts"] if a["stage"] != SOURCE and not a["withheld"]):
        printed = ""
        if Path(path).name == record.RECORD:
            content = files.read_mapping(folder / path)
            printed = content.get("error", "")
            if any(map(known.in_command, content.get("commands", ()))):
                yield path
        elif Path(path).name == LOG:
            printed = "\n".join(line for line in known.read(folder / path).split("\n") if not line.startswith("$ "))
        if any(map(scrub.is_unlikely, known.in_text(printed))):
            yield path


def _study_has_secrets(kept: Path) -> bool:
    with suppress(GpuwhyError):  # where cleaning has made two names alike, the file is searched as text
        read = document.read(kept)
        secrets = known.Known(of_study.secrets(read.study()))
        return of_study.text(read.text, read.data, secrets) != read.text
    return bool(known.in_text(known.read(kept)))


def _private_names() -> dict[str, str]:
    private = {socket.gethostname(): "this machine's name", f"{Path.home()}/": "your home folder's path"}
    return {name: what for name, what in private.items() if len(name) >= scrub.SHORTEST_DISTINCT_NAME}
