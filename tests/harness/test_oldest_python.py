"""The harness runs under the user's own Python, which may be 3.9. The linter lets some newer syntax through."""

import os
import subprocess
from pathlib import Path

import pytest
from gpuwhy import harness

FOLDER = Path(harness.__file__).parent


def test_python_3_9_can_import_all_that_a_trial_puts_into_a_program():
    # The first is for pyenv's stand-in of that name.
    env = os.environ | {"PYENV_VERSION": "3.9", "PYTHONPATH": str(FOLDER.parents[1]), "PYTHONDONTWRITEBYTECODE": "1"}
    if subprocess.run(["env", "python3.9", "-c", ""], env=env, capture_output=True).returncode:
        pytest.skip("there is no python3.9")
    files = (file for part in ("attention", "fixes", "held", "steps") for file in (FOLDER / part).glob("[a-z]*.py"))
    imports = "\n".join(f"import gpuwhy.harness.{file.parent.name}.{file.stem}" for file in files)
    ran = subprocess.run(["python3.9", "-c", imports], env=env, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr, "steps.measurement" in imports) == (0, "", True)
