"""Run a test module's `PROGRAMS` under the harness, once for the module."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from gpuwhy import bundled
from gpuwhy.collect import ranks
from gpuwhy.formats.steps_json import Found
from gpuwhy.harness import protocol
from support.step_programs import HEAD


@pytest.fixture(scope="module")
def temporary():
    """A worker's socket is made here, and its path must be short."""
    with tempfile.TemporaryDirectory() as folder:
        yield folder


@pytest.fixture(scope="module")
def ran(request, torch_python, tmp_path_factory, temporary):
    """By program: what the harness found, its folder, and the lines that its patch adds and removes."""
    root, programs = tmp_path_factory.mktemp("programs"), request.module.PROGRAMS
    folders = {name: root / str(number) for number, name in enumerate(programs)}
    for name, (text, own) in programs.items():
        (project := folders[name] / "project").mkdir(parents=True)
        (project / "train.py").write_text(HEAD + text)
        told = {"step": "auto", "apply": [], "available": None, "known": {}, "folder": str(project)}
        told |= {"shadow": str(folders[name] / "held"), "passing": [str(folders[name]), temporary]}
        (folders[name] / "told.json").write_text(json.dumps(told | own))
    runner = Path(__file__).with_name("forked_programs.py").read_text()
    env = os.environ | {
        "PYTHONPATH": str(bundled.ROOT / "workflow"),
        "PYTHONDONTWRITEBYTECODE": "",
        "TMPDIR": temporary,
    }
    subprocess.run([torch_python, "-c", runner, json.dumps(list(map(str, folders.values())))], env=env, check=True)

    def read(name):
        folder = folders[name]
        job = ranks.joined(folder / "report.json")
        assert job or (folder / protocol.FOUND).exists(), (folder / "log").read_text()
        assert (folder / protocol.CRASH).exists() == name.startswith("crash"), (folder / "log").read_text()
        patch = (folder / protocol.PATCH).read_text() if (folder / protocol.PATCH).exists() else ""
        changed = [line for line in patch.splitlines()[2:] if line[0] in "+-"]
        found = job or Found(**json.loads((folder / protocol.FOUND).read_text()))
        return SimpleNamespace(**vars(found), folder=folder, changed=changed)

    return read
