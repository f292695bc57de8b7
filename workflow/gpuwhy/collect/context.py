"""What every collecting stage needs to know."""

import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gpuwhy.evidence import user_files
from gpuwhy.evidence.attempt import Attempt
from gpuwhy.evidence.record import Evidence
from gpuwhy.formats.steps_json import Found
from gpuwhy.harness import protocol
from gpuwhy.scratch import scratch_folder
from gpuwhy.study.folders import TREES, Folders
from gpuwhy.study.model import Argv, Study, Subject
from gpuwhy.toolchain import locks, machine

UNLISTED = "unlisted/"  # in a build's evidence: the libraries and programs that it wrote besides its `outputs`


@dataclass(frozen=True)
class Built:
    """A subject with its finished build."""

    subject: Subject
    build: Evidence


@dataclass(frozen=True)
class Gated(Built):
    """A subject with its finished build and gate."""

    gate: Evidence

    @property
    def failed(self) -> bool:
        return bool(self.gate.json("gate.json")["status"] == "failed")

    @property
    def found(self) -> Found:
        """Of a program with `steps`. For any other it is empty."""
        return msgspec.convert(self.gate.json("gate.json").get("steps", {}), Found)

    @property
    def to_paste(self) -> Path | None:
        """Its patch, if that makes all its fixes. Later processes then run the patched code."""
        return self.gate.path(protocol.TO_PASTE).absolute() if protocol.TO_PASTE in self.gate.names else None

    @property
    def can_be_timed(self) -> bool:
        """A program whose steps were not found may never end."""
        return not self.failed and (self.has_harness or not self.subject.steps)

    @property
    def has_harness(self) -> bool:
        """Whether the program times its own repetitions. If not, one process is one repetition."""
        return bool(self.gate.json("gate.json")["harness"])


@dataclass(frozen=True)
class Context:
    study: Study
    attempt: Attempt
    scratch: Path  # deleted when the job ends
    folders: Folders

    def folder(self, subject: Subject) -> Path:
        return self.folders.of(subject)

    def build_folder(self, built: Built) -> Path:
        """The folder of the kept binaries, each checked against its checksum."""
        for name in binaries(built.build):
            built.build.path(name)
        return (self.attempt.results / built.build.folder / "bin").absolute()

    def restore_outputs(self, built: Built) -> None:
        """Put this subject's build back where its build command left it, for a script that finds it there."""
        build = built.subject.build
        places = {name: f"bin/{Path(name).name}" for name in (build.outputs if build else ())}
        places |= {name.removeprefix(UNLISTED): name for name in built.build.names if name.startswith(UNLISTED)}
        for name, place in places.items():
            path, kept = self.folder(built.subject) / name, built.build.path(place)
            with locks.turn(self.attempt.results / ".outputs.lock", lambda: None):  # a cluster's jobs share the file
                if not user_files.same(path, kept):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with self.taking([path]), scratch_folder(path.parent) as scratch:
                        Path(shutil.copy(kept, scratch)).replace(path)

    def taking(self, paths: Iterable[Path]) -> AbstractContextManager[dict[Path, Path]]:
        """Files of the user's at these paths are first moved into the results. A work tree holds none."""
        trees = (self.attempt.results / TREES).resolve()
        outside = [path for path in paths if not path.parent.resolve().is_relative_to(trees)]
        return user_files.taking(outside, self.attempt.results, self.study.folder)

    def with_kept_binaries(self, argv: Sequence[str], built: Built) -> Argv:
        """Point a command at the kept binaries: the files in the study's folder may be another variant's by now."""
        kept, build = self.build_folder(built), built.subject.build
        made = {os.path.normpath(name) for name in (*build.outputs, build.executable) if name} if build else set()
        program = [machine.installed(self.study, built.subject, word) for word in argv[:1]]
        return tuple(
            str(kept / Path(word).name) if os.path.normpath(word) in made else word.replace("{build}", str(kept))
            for word in (*program, *argv[1:])
        )


def binaries(build: Evidence) -> list[str]:
    return [name for name in build.names if name.startswith("bin/")]
