"""`gpuwhy verify`: check the checksums and the edges, then derive the results again, and compare."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from gpuwhy.audit.agreement import Fault
from gpuwhy.audit.checksums import Verified, opened, problems
from gpuwhy.audit.deriving import Deriving
from gpuwhy.audit.values import Difference
from gpuwhy.evidence.manifest import MANIFEST
from gpuwhy.scratch import scratch_folder
from gpuwhy.units import counted


def verify(path: Path, *, expect: str | None = None, strict: bool = False) -> Verified:
    """`expect` is a manifest's published SHA-256. With `strict`, another analysis version excuses no difference."""
    with opened(path) as (verified, folder):
        if (manifest := verified.manifest) is None:
            return verified
        if expect and expect not in (verified.manifest_sha256, verified.archived_from):
            fault = f"is not the expected one: its SHA-256 is {verified.manifest_sha256}, not {expect}"
            verified = replace(verified, problems=[*problems(manifest, [(MANIFEST, fault)]), *verified.problems])
        if verified.problems:
            return replace(
                verified, notes=["Nothing was derived again, since the files are not those that the manifest lists."]
            )
        with scratch_folder() as scratch:
            again = Deriving(folder.absolute(), manifest, scratch)
            again.derive()
    faults = [*again.faults, *_as_faults(each for each in again.differences if strict or not again.excuses(each))]
    return replace(
        verified,
        problems=problems(manifest, faults),
        derived=again.compared,
        same_analysis=again.same,
        differences=again.differences,
        notes=again.notes,
    )


def _as_faults(differences: Iterable[Difference]) -> Iterator[Fault]:
    """One for each verdict, and one for the rest of each file."""
    others = defaultdict(list)
    for difference in differences:
        if difference.verdict:
            yield difference.path, f"does not follow from the evidence: {difference.words}"
        else:
            others[difference.path].append(difference)
    for path, (first, *rest) in others.items():
        more = f" (and {counted(len(rest), 'more difference')})" * bool(rest)
        yield path, f"does not follow from the evidence: {first.words}{more}"
