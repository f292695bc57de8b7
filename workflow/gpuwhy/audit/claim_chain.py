"""Follow a claim of a results folder or an archive down to its files, and say whether those can be trusted."""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpuwhy.audit.checksums import Problem, Verified, verify
from gpuwhy.claims.outcome import CLAIMS, AnyClaim, Outcome
from gpuwhy.errors import GpuwhyError, suggest
from gpuwhy.evidence import manifest as manifests
from gpuwhy.evidence import tarball
from gpuwhy.evidence.manifest import MANIFEST
from gpuwhy.evidence.record import RECORD, Finished
from gpuwhy.files import Json
from gpuwhy.report.why import chain as chains
from gpuwhy.units import printable

_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, IndexError, RecursionError)


class Unreadable(Exception):
    """The files are too damaged for a chain to be built."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = problems


@dataclass(frozen=True)
class Followed:
    verified: Verified
    artifacts: Mapping[str, Json]  # the manifest's, by path
    outcome: Outcome
    claim: AnyClaim
    chain: chains.Chain
    study_files: list[chains.File]
    beneath: set[str]  # every file that the claim rests on
    faults: dict[str, str]  # of those files; the chain is sound where there is none

    @property
    def withheld(self) -> list[str]:
        return sorted(name for name in self.beneath if self.artifacts.get(name, {}).get("withheld"))

    @property
    def elsewhere(self) -> list[Problem]:
        return [problem for problem in self.verified.problems if problem.path not in self.faults]


@contextmanager
def followed(given: Path, claim_id: str) -> Iterator[Followed]:
    """Raises Unreadable; also where the block trips on a file that is not as gpuwhy writes it."""
    verified = verify(given)
    if verified.manifest is None:
        raise Unreadable(verified.problems)
    artifacts = {artifact["path"]: artifact for artifact in verified.manifest["artifacts"]}
    wanted = [name for name in artifacts if name == CLAIMS or name.endswith(f"/{RECORD}")]
    contents = _read(given.parent if given.name == MANIFEST else given, wanted)
    try:
        outcome = Outcome.from_json(json.loads(contents[CLAIMS]))
        claims = {claim.id: claim for claim in outcome.all_claims}
        if claim_id not in claims:
            if hashlib.sha256(contents[CLAIMS]).hexdigest() != artifacts[CLAIMS]["sha256"]:
                raise Unreadable(verified.problems)
            hint = suggest(claim_id, claims) if claims else "this study makes no claim"
            raise GpuwhyError(printable(f'{given}: there is no claim "{claim_id}"; {hint}'))
        claim = claims[claim_id]
        beneath = manifests.beneath(artifacts, claim.evidence)
        jobs = [
            Finished(path.removesuffix(f"/{RECORD}"), json.loads(contents[path]), artifacts[path]["sha256"])
            for path in beneath
            if path.endswith(f"/{RECORD}")
        ]
        chain = chains.of_claim(claim, outcome.gates, {job.path: chains.step(job) for job in jobs})
        study = _study_files(artifacts, chain)
        beneath |= {CLAIMS, *(file.path or "" for file in study)}
        faults = {p.path: p.fault for p in verified.problems if p.path in beneath or _is_general(p, artifacts)}
        faults = dict(_contradictions(chain, artifacts)) | faults
        yield Followed(verified, artifacts, outcome, claim, chain, study, beneath, faults)
    except _MALFORMED:
        unknown = Problem(CLAIMS, "or a job's record is not as gpuwhy writes it")
        raise Unreadable(verified.problems or [unknown]) from None


def _read(path: Path, names: Collection[str]) -> dict[str, bytes]:
    if path.is_dir():
        inside = [name for name in names if (path / name).resolve().is_relative_to(path.resolve())]
        return {name: (path / name).read_bytes() for name in inside if (path / name).is_file()}
    wanted = set(names)
    return {name: file.read(tarball.MOST_MANIFEST_BYTES) for name, file in tarball.members(path) if name in wanted}


def _study_files(artifacts: Mapping[str, Json], chain: chains.Chain) -> list[chains.File]:
    """The sources that the verdicts' own job read: the study file, which states the claim."""
    theirs = {file.path for step in (*chain.steps, *chain.other_steps) for file in step.sources}
    return [
        chains.File(PurePosixPath(path).name, artifacts[path]["sha256"], path, artifacts[path]["private"])
        for path in artifacts[CLAIMS]["inputs"]
        if path.startswith(manifests.STUDY_SOURCES) and path not in theirs
    ]


def _is_general(problem: Problem, artifacts: Mapping[str, Json]) -> bool:
    """Whether a fault is in what vouches for every claim, or can't be placed at all."""
    return problem.path not in artifacts or artifacts[problem.path]["stage"] == "claims"


def _contradictions(chain: chains.Chain, artifacts: Mapping[str, Json]) -> Iterator[tuple[str, str]]:
    """The hashes that are shown come from the records, and the files were checked against the manifest's."""
    for step in (*chain.steps, *chain.other_steps):
        for file in (*step.files, *step.binaries, *step.sources):
            if file.path and artifacts.get(file.path, {}).get("sha256") != file.sha256:
                yield file.path, "has one SHA-256 in its job's record, and another in the manifest"
