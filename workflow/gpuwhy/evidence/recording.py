"""A recording: an archive whose raw evidence stands in for measuring."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gpuwhy import files
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import manifest as manifests
from gpuwhy.evidence import tarball
from gpuwhy.evidence.record import Finished


@dataclass
class Recording:
    path: Path  # for `manifest` and `output`, a results folder will do

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except tarball.DAMAGE as error:
            raise GpuwhyError(f"{self.path}: this recording is damaged ({error}); restore it") from None

    def _read(self, path: str) -> bytes:
        return (self.path / path).read_bytes() if self.path.is_dir() else tarball.read_member(self.path, path)

    @cached_property
    def manifest(self) -> files.Json:
        with self._reading():
            content = self._read(manifests.MANIFEST)
            if not manifests.seal_holds(content):
                raise manifests.Broken("its manifest has changed since it was written")
            return manifests.parse(content)

    @cached_property
    def _root(self) -> str:
        return f"{self.manifest['evidence']['root']}/"

    def attempts(self) -> dict[str, str]:
        """The recorded attempt of each measuring job, by the job's folder under the evidence's root."""
        folders = [job["folder"].removeprefix(self._root) for job in self.manifest["jobs"] if "machine" in job]
        return dict(folder.rsplit("/", 1) for folder in folders)

    def output(self, stage: str, name: str) -> Any:
        """A JSON file that one of the recorded run's own derived stages wrote."""
        paths = [
            a["path"] for a in self.manifest["artifacts"] if a["stage"] == stage and a["path"].endswith(f"/{name}")
        ]
        with self._reading():
            return json.loads(self._read(paths[0])) if paths else None

    def attempt(self, results: Path, root: str, name: str) -> Finished:
        """One of its attempts, under `root` in the results. All are unpacked where this one is not whole there."""
        if not _is_whole(results, f"{root}/{name}"):
            self.unpack(results / root)
        return Finished.read(results, f"{root}/{name}")

    def unpack(self, root: Path) -> None:
        """Put the raw evidence under `root`, each file checked against the manifest."""
        sums = {artifact["path"]: artifact["sha256"] for artifact in self.manifest["artifacts"]}
        with self._reading():
            for path, content in tarball.members(self.path):
                relative = path.removeprefix(self._root)
                if path.startswith(self._root) and path in sums and files.stays_inside(relative):
                    with files.replacing(root / relative) as partial:
                        with partial.open("wb") as target:
                            shutil.copyfileobj(content, target)
                        if files.sha256(partial) != sums[path]:
                            raise manifests.Broken(f"{path} has changed")


def _is_whole(results: Path, folder: str) -> bool:
    """Whether an unpacked attempt, and the sources that it read, are still as they were recorded."""
    try:
        job = Finished.read(results, folder)
        expected = {job.relative(name): o["sha256"] for name, o in job.record["outputs"].items() if not o["private"]}
        expected |= {path: sha256 for path, sha256 in job.inputs.items() if "/sources/" in path}
        return all(files.sha256(results / path) == sha256 for path, sha256 in expected.items())
    except (OSError, ValueError, KeyError):
        return False
