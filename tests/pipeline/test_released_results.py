"""A study's folder with its results, as the release 5fa7f60 left it after a run and a rerun of its timing."""

import shutil
from pathlib import Path

import gpuwhy
import pytest
from gpuwhy import files
from gpuwhy.cli.main import main
from support.project import Project


@pytest.fixture
def project(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "released/study-folder.tar.xz", tmp_path, "xztar")
    return Project(tmp_path)


def test_it_verifies_opens_and_is_archived_as_it_is(project):
    assert main(["verify", str(project.results)]) == 0
    assert list(gpuwhy.load(project.results).comparisons["verdict"]) == ["faster"]
    assert main(["archive", str(project.results), "-o", str(project.folder / "a.tar.xz")]) == 0
    assert main(["compare", str(project.results), str(project.folder / "a.tar.xz")]) == 0


def test_running_in_it_again_loses_none_of_its_evidence(project):
    raw = [
        path for pattern in ("*/*/attempt-*/**/*", "sources/*/*") for path in project.results.glob(f"live/{pattern}")
    ]
    before = {path: files.sha256(path) for path in raw if path.is_file()}
    assert sum(path.name == "job.json" for path in before) == 6
    assert "moved" not in project.run().stderr
    assert {path: files.sha256(path) for path in before} == before
    assert main(["verify", str(project.results), "--strict"]) == 0
    (timing,) = (job for job in project.json("manifest.json")["jobs"] if job["stage"] == "timing")
    assert [other["status"] for other in timing["other_attempts"]] == ["done", "done"]
    assert not list(project.results.glob("live/*/*/done*")) and not (project.results / ".situations").exists()
