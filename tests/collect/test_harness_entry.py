"""The harness gets into a program through PYTHONPATH, so no command may lose that."""

import os
import subprocess

import pytest
from gpuwhy.collect import harness_entry
from gpuwhy.errors import GpuwhyError
from support import warm


def test_a_path_that_env_sets_comes_after_the_harness(tmp_path):
    _, setting, _ = harness_entry.command(["env", "PYTHONPATH=src", "python"], tmp_path)
    assert setting.endswith("harness/steps/site:src")


@pytest.mark.parametrize("line", ["export PYTHONPATH=src", "A=1 PYTHONPATH=. python train.py"])
def test_a_wrapper_that_replaces_the_path_is_not_started(tmp_path, line):
    (tmp_path / "run.sh").write_text(f"set -e\n{line}\n")
    with pytest.raises(GpuwhyError, match=r"run\.sh:2 replaces PYTHONPATH"):
        harness_entry.command(["bash", "run.sh"], tmp_path)
    with pytest.raises(GpuwhyError, match="the command replaces PYTHONPATH"):
        harness_entry.command(["bash", "-c", line], tmp_path)


def test_a_wrapper_is_known_by_its_first_line_too(tmp_path):
    (tmp_path / "launch").write_text("#!/usr/bin/env bash\nexport PYTHONPATH=src\n")
    (tmp_path / "notes").write_text("export PYTHONPATH=src\n")
    with pytest.raises(GpuwhyError, match="launch:2 replaces PYTHONPATH"):
        harness_entry.command(["./launch"], tmp_path)
    assert harness_entry.command(words := ["python", "notes", "a long prompt " * 99], tmp_path) == words


@pytest.mark.parametrize("line", ["PYTHONPATH=src:$PYTHONPATH", 'PYTHONPATH="${PYTHONPATH:-}:."', "# PYTHONPATH=src"])
def test_one_that_adds_to_it_is(tmp_path, line):
    (tmp_path / "run.sh").write_text(line)
    assert harness_entry.command(["./run.sh"], tmp_path) == ["./run.sh"]


TRAIN = "import time, torch\ntime.sleep(5)\nopen('last.pt', 'w')\n"
# Its helper has no harness, as torch.compile's have none, and outlives it.
PREPARE = """\
import subprocess, sys, torch
helper = "import time, torch; print(flush=True); time.sleep(60)"
subprocess.Popen([sys.executable, "-Ic", helper], stdout=subprocess.PIPE).stdout.readline()
"""


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ("PYTHONPATH=. {python} train.py", "replaces or clears PYTHONPATH"),
        ("{python} prepare.py; sleep 0.5; {python} -uI train.py --token secret", "Start it without -uI"),
    ],
)
def test_a_python_that_has_no_harness_is_stopped_before_it_writes(tmp_path, torch_python, recipe, cause):
    for name, text in {"train.py": TRAIN, "prepare.py": PREPARE, "last.pt": "precious"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "Makefile").write_text(f"train:\n\t{recipe.format(python=torch_python)}\n")
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    command = [*warm.python(env), "-m", "gpuwhy", "try", "--", "make", "train"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
    said = " ".join(done.stderr.replace("gpuwhy:", "").split())
    assert done.returncode == 2 and "python train.py was stopped" in said and cause in said and "secret" not in said
    assert (tmp_path / "last.pt").read_text() == "precious"
