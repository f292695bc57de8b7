"""What differs between two results besides their times: the machine, the tools, the sources and the study file."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuwhy.claims.outcome import Outcome
from gpuwhy.evidence import manifest as manifests
from gpuwhy.files import Json

HASH_DIGITS = 8
_OF_A_GPU = {"name": "GPU", "driver": "driver", "cuda": "CUDA"}


@dataclass(frozen=True)
class Result:
    path: Path  # as the user gave it
    folder: Path  # where its checked files are
    manifest: Json
    manifest_sha256: str
    outcome: Outcome

    def jobs(self, stage: str) -> list[Json]:
        return [job for job in self.manifest["jobs"] if job["stage"] == stage]


@dataclass(frozen=True)
class Differing:
    kind: str  # machine, tool, source, setting or claim
    name: str
    old: str | None
    new: str | None


def differing(kind: str, old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Differing]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield Differing(kind, name, old.get(name), new.get(name))


def differences(old: Result, new: Result) -> Iterator[Differing]:
    for kind, read in (("machine", _machine), ("tool", _tools), ("source", _sources)):
        yield from differing(kind, read(old), read(new))
    before, after = _study_lines(old), _study_lines(new)
    for tag, i, j, k, m in difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        if tag != "equal":
            gone, come = (" ".join(" ".join(lines).split()) or None for lines in (before[i:j], after[k:m]))
            yield Differing("setting", f"line {k + 1} of the study file", gone, come)


def _machine(result: Result) -> dict[str, str]:
    machines = [job["machine"] for job in result.jobs("timing")]
    found = {"CPU": {m["cpu"] for m in machines}, "system": {m["system"] for m in machines}}
    found |= {name: {m["gpu"][key] for m in machines if m["gpu"]} for key, name in _OF_A_GPU.items()}
    return _joined(found)


def _tools(result: Result) -> dict[str, str]:
    found: dict[str, set[str]] = {}
    for job in result.manifest["jobs"]:
        versions = {**job.get("machine", {}).get("tools", {}), **job["tools"]}
        if program := job.get("program"):
            versions[program["name"]] = program["sha256"][:HASH_DIGITS]
            versions[f"{program['name']}'s packages"] = (program["packages_sha256"] or "")[:HASH_DIGITS]
        for name, version in versions.items():
            found.setdefault(name, set()).update([version] * bool(version))
    return _joined(found)


def _joined(found: Mapping[str, set[str]]) -> dict[str, str]:
    return {name: ", ".join(sorted(values)) for name, values in found.items() if values}


def _sources(result: Result) -> dict[str, str]:
    return {name: sha256[:HASH_DIGITS] for job in result.manifest["jobs"] for name, sha256 in job["sources"].items()}


def _study_lines(result: Result) -> list[str]:
    kept = result.folder / (manifests.study_file(result.manifest) or "")
    return kept.read_text(errors="replace").splitlines() if kept.is_file() else []


def warnings(old: Result, new: Result) -> Iterator[str]:
    """Why a difference in time may not be the change's doing."""
    if old.outcome.study != new.outcome.study:
        yield f'These are different studies: "{old.outcome.study}" and "{new.outcome.study}".'
    if names := [each.name for each in differing("machine", _machine(old), _machine(new))]:
        yield f"They were timed on different machines ({', '.join(names)}), which alone may change the times."
    blocks = [
        {a["sha256"] for a in side.manifest["artifacts"] if a["stage"] == "timing" and "/block-" in a["path"]}
        for side in (old, new)
    ]
    if blocks[0] & blocks[1]:
        yield "They share timed processes, so this partly compares a measurement with itself."
    for which, side in (("old", old), ("new", new)):
        about_gpu = [flag for flag in side.outcome.flags if flag.variant is None]
        yield from (f"In the {which} result: {flag.text}" for flag in about_gpu)
        if any(gate.status == "none" for gate in side.outcome.gates):
            yield f"The {which} result has a variant with no gate, so nothing checked its answer."
