"""A study's results under the root, as a folder or an archive, and one subject's evidence in them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gpuwhy import files
from gpuwhy.audit import kept_study
from gpuwhy.audit.checked import checked
from gpuwhy.audit.setups import Result
from gpuwhy.claims.facts import Facts, Missing, gather
from gpuwhy.claims.outcome import Gate
from gpuwhy.errors import GpuwhyError, suggest
from gpuwhy.evidence import tarball
from gpuwhy.evidence.graph import Graph
from gpuwhy.evidence.manifest import MANIFEST, PUBLISHED
from gpuwhy.evidence.record import Evidence, Reads
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.shapes import Artifact, OfSubject, cite
from gpuwhy.report import wording
from gpuwhy.scratch import scratch_folder
from gpuwhy.stages import STAGES

_PACKED_FILES = (".sqlite.xz", ".json.xz", ".csv.xz", "-rep.xz")  # their readers say to unpack them


def is_results(path: Path) -> bool:
    """Whether it is meant as results. Opening it says what is wrong where it is not."""
    if not path.is_file() or path.name == MANIFEST:
        return path.exists()
    return files.head(path, len(tarball.XZ_MAGIC)) == tarball.XZ_MAGIC and not path.name.endswith(_PACKED_FILES)


def is_study_folder(path: Path) -> bool:
    return path.is_dir() and any(os.path.lexists(path / name) for name in (MANIFEST, *PUBLISHED))


def located(root: Root, given: str | Path) -> Path:
    """The folder or the archive. Nothing in it leads outside the root."""
    path = root.path(given)
    if path.name == MANIFEST and path.is_file():
        path = path.parent
    if is_study_folder(path):
        root.check_tree(path)
    return path


def cite_in(root: Root, results: Path, member: str, sha256: str) -> Artifact:
    if results.is_dir():
        return Artifact(path=root.name(results / member), sha256=sha256)
    return cite(root, results).model_copy(update={"member": member, "member_sha256": sha256})


def refuse_subject(path: Path, given: OfSubject) -> None:
    if given.variant is not None or given.case is not None:
        raise GpuwhyError(f"{path}: `variant` and `case` are for a study's results, and this is one file")


@dataclass(frozen=True)
class Results:
    root: Root
    result: Result
    scratch: Path

    def cite(self, member: str) -> Artifact:
        return cite_in(self.root, self.result.path, member, self._checksums[member])

    def error(self, text: str) -> GpuwhyError:
        return GpuwhyError(f"{self.result.path}: {text}")

    def facts(self, variant: str | None, case: str | None) -> Facts:
        """All but its timing. A subject whose gate failed has no figure to give."""
        gate = self._gate(variant, case)
        if gate.status == "failed":
            raise self.error(f"{wording.gate_failure(gate)}; it has no figures until its answer is right")
        folder, manifest = self.result.folder, self.result.manifest
        study = kept_study.read(folder, manifest, self.scratch / "study").study
        subject, graph = study.subject(gate.variant, gate.case), Graph.of_manifest(folder, manifest)
        jobs = [job for stage in STAGES if stage != "timing" for job in graph.of(study, subject, stage)]
        reads = Reads(folder, dict(self._checksums))
        return gather(subject, [Evidence(reads, job) for job in jobs])

    @cached_property
    def _checksums(self) -> dict[str, str]:
        listed = {artifact["path"]: artifact["sha256"] for artifact in self.result.manifest["artifacts"]}
        return listed | {MANIFEST: self.result.manifest_sha256}

    def _gate(self, variant: str | None, case: str | None) -> Gate:
        gates = self.result.outcome.gates
        for name, wanted in (("variant", variant), ("case", case)):
            known = dict.fromkeys(getattr(gate, name) for gate in gates)
            if wanted is not None and wanted not in known:
                raise self.error(f'there is no {name} "{wanted}"; {suggest(wanted, known)}')
            chosen = next(iter(known)) if wanted is None else wanted
            gates = [gate for gate in gates if getattr(gate, name) == chosen]
        return gates[0]


@contextmanager
def opened(root: Root, given: str | Path) -> Iterator[Results]:
    """Each checksum holds, or this raises."""
    path = located(root, given)
    with checked(path) as result, scratch_folder() as scratch:
        # Readers remember a file by its path, and the server outlives a run that writes the same path again.
        (view := Path(scratch, "results")).symlink_to(result.folder)
        try:
            yield Results(root, replace(result, folder=view), scratch)
        except Missing as error:
            raise GpuwhyError(f"{path}: {error}") from None
        except GpuwhyError as error:
            raise GpuwhyError(str(error).replace(str(view), str(path))) from None
