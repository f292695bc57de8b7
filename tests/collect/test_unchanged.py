"""The harness gets into a program through PYTHONPATH, so no command may lose that."""

import pytest
from gpuwhy.collect.unchanged import _with_harness
from gpuwhy.errors import GpuwhyError


def test_a_path_that_env_sets_comes_after_the_harness(tmp_path):
    _, setting, _ = _with_harness(["env", "PYTHONPATH=src", "python"], tmp_path)
    assert setting.endswith("harness/steps/site:src")


@pytest.mark.parametrize("line", ["export PYTHONPATH=src", "A=1 PYTHONPATH=. python train.py"])
def test_a_wrapper_that_replaces_the_path_is_not_started(tmp_path, line):
    (tmp_path / "run.sh").write_text(f"set -e\n{line}\n")
    with pytest.raises(GpuwhyError, match=r"run\.sh:2 replaces PYTHONPATH"):
        _with_harness(["bash", "run.sh"], tmp_path)
    with pytest.raises(GpuwhyError, match="the command replaces PYTHONPATH"):
        _with_harness(["bash", "-c", line], tmp_path)


def test_a_wrapper_is_known_by_its_first_line_too(tmp_path):
    (tmp_path / "launch").write_text("#!/usr/bin/env bash\nexport PYTHONPATH=src\n")
    (tmp_path / "notes").write_text("export PYTHONPATH=src\n")
    with pytest.raises(GpuwhyError, match="launch:2 replaces PYTHONPATH"):
        _with_harness(["./launch"], tmp_path)
    assert _with_harness(command := ["python", "notes", "a long prompt " * 99], tmp_path) == command


@pytest.mark.parametrize("line", ["PYTHONPATH=src:$PYTHONPATH", 'PYTHONPATH="${PYTHONPATH:-}:."', "# PYTHONPATH=src"])
def test_one_that_adds_to_it_is(tmp_path, line):
    (tmp_path / "run.sh").write_text(line)
    assert _with_harness(["./run.sh"], tmp_path) == ["./run.sh"]
