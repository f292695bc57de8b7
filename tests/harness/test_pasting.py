"""A timed process runs the patch itself, and leaves the files as they are."""

import json
import os
import random
import subprocess
import sys

import pytest
from gpuwhy import bundled
from gpuwhy.harness.steps import pasting

SCRIPT = """\
import sys, helper
def size(one,
         other):
    return one + other
print(size(1, 2), helper.NAME, sys._getframe().f_lineno)
"""
START = "from gpuwhy.harness.steps import pasting; pasting.paste('changes.json', '.')"


def splice(text, old, new):
    return text.index(old), text.index(old) + len(old), new


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "main.py").write_text(SCRIPT)
    (tmp_path / "helper.py").write_text('NAME = "old"\n')
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(START)
    splices = {
        str(tmp_path / "main.py"): [
            (SCRIPT.index("def"), SCRIPT.index("def"), "\ndef twice(x):\n    return 2 * x\n\n"),
            splice(SCRIPT, "one + other", "twice(\n        one\n) + other"),
        ],
        str(tmp_path / "helper.py"): [splice('NAME = "old"', "old", "né")],
    }
    (tmp_path / "changes.json").write_bytes(pasting.stored(splices, str(tmp_path)))
    return tmp_path


def run(folder, *words):
    env = {"PYTHONPATH": os.pathsep.join([str(folder / "site"), str(bundled.ROOT / "workflow")]), "PYTHONUTF8": "1"}
    return subprocess.run([sys.executable, *words], cwd=folder, env=env, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("words", [["main.py"], ["-m", "main"]])
def test_the_script_and_its_modules_run_as_patched_with_their_old_line_numbers(folder, words):
    assert run(folder, *words).stdout == "4 né 5\n"
    assert (folder / "main.py").read_text() == SCRIPT


def test_a_file_that_was_edited_meanwhile_is_not_cut_in_the_wrong_places(folder):
    (folder / "main.py").write_text(f"# new\n{SCRIPT}")
    assert "main.py has changed since its patch was written" in run(folder, "main.py").stderr


def test_a_patch_of_a_copy_that_is_gone_does_not_fit(folder):
    assert pasting.fits(folder / "changes.json", folder)
    (folder / "helper.py").unlink()
    assert not pasting.fits(folder / "changes.json", folder)


def test_what_is_kept_holds_no_folder_and_none_of_the_unchanged_code(folder):
    kept = (folder / "changes.json").read_text()
    assert set(json.loads(kept)) == {"main.py", "helper.py"} and "print" not in kept


@pytest.mark.parametrize(
    ("words", "can"),
    [(["asks.py"], True), (["-m", "asks"], True), (["-c", "import runpy; runpy.run_path('asks.py')"], False)],
)
def test_a_file_that_python_would_not_load_as_patched_is_known(folder, words, can):
    asks = "import os\nfrom gpuwhy.harness.steps import pasting\nprint(pasting.can_load(os.path.realpath(__file__)))"
    (folder / "asks.py").write_text(asks)
    assert run(folder, *words).stdout == f"{can}\n"


@pytest.mark.parametrize("seed", range(20))
def test_each_line_that_is_left_alone_keeps_its_number(seed):
    draw, old = random.Random(seed), [letter * 4 for letter in "abcdefghijkl"]
    text = "\n".join(old).encode()
    ends = sorted(draw.choices(range(len(text) + 1), k=6))
    splices = [
        (start, end, draw.choice(["", "x", "x\n", "\nx\n\n"])) for start, end in zip(ends[::2], ends[1::2], strict=True)
    ]
    new, origins = pasting.spliced(text, splices)
    lines = new.decode().split("\n")
    assert len(lines) == len(origins) and origins == sorted(origins)
    cuts = [0, *ends, len(text)]
    kept = {
        line for start, end in zip(cuts[::2], cuts[1::2], strict=True) for line in text[start:end].decode().split("\n")
    }
    assert all(line == old[origin - 1] for line, origin in zip(lines, origins, strict=True) if line in kept & set(old))
