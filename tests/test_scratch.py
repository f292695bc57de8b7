"""Scratch goes when its command ends, or else with the next command. Nothing else goes with it."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from gpuwhy import scratch
from gpuwhy.cli.main import main

_KILLED = """
import os, pathlib, sys
from gpuwhy.scratch import scratch_folder
with scratch_folder(*map(pathlib.Path, sys.argv[1:])) as folder:
    (folder / "large").write_text("x")
    (folder / "link").symlink_to(folder.parent.parent / "mine")
    print(folder.parent, flush=True)
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def killed(*parent):
    left = Path(subprocess.run([sys.executable, "-c", _KILLED, *parent], capture_output=True, text=True).stdout.strip())
    assert list(left.rglob("large"))
    return left


def test_any_command_removes_a_killed_one_s_scratch_and_nothing_else(temporary):
    for name in ("mine", "gpuwhy-checkout"):
        (temporary / name).mkdir()
        (temporary / name / "notes").write_text("mine")
    (temporary / "gpuwhy-cpu.lock").touch()
    with scratch.scratch_folder() as living:
        (living / "file").touch()
        left = killed()
        shutil.copytree(left, temporary / "gpuwhy-copy", symlinks=True)
        main(["stats", str(temporary / "none.json")])
        assert (living / "file").exists()
    assert {path.name for path in temporary.iterdir()} == {"gpuwhy-checkout", "gpuwhy-copy", "gpuwhy-cpu.lock", "mine"}
    assert len(list(temporary.glob("*/notes"))) == 2


def test_scratch_beside_an_output_goes_with_the_next_one_there(temporary):
    (parent := temporary / "out").mkdir()
    killed(parent)
    with scratch.scratch_folder(parent) as folder:
        assert list(parent.iterdir()) == [folder.parent]
    assert not list(parent.iterdir())


def test_another_node_s_scratch_on_a_shared_disk_stays(temporary, monkeypatch):
    left = killed()
    monkeypatch.setattr(scratch, "_machine", lambda: {"another-node", "another-boot"})
    scratch.sweep()
    assert list(left.rglob("large"))
