"""The manual's examples that need no GPU, run as a reader would: page by page, in one folder."""

import json
import re
import shlex
import subprocess

import pytest
from gpuwhy import bundled
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML
from support import warm
from support.manual import blocks, is_quoted_from
from support.project import Project

IN_ORDER = ("tutorial", "first-study", "audit", "regressions")
SAVED = re.compile(r"# (add to )?(\S+\.(?:py|yaml))\n")
# Installing is tested with the wheel, and cli/test_try.py runs `gpuwhy try` on the tutorial's script.
RUN_ELSEWHERE = re.compile(r"pip install|gpuwhy try")


def test_the_walk_from_a_trace_to_an_audited_verdict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env, ran, printed = Project(tmp_path).env | {"CHECKOUT": str(bundled.ROOT)}, [], None
    gpuwhy = f'gpuwhy() {{ {shlex.join(warm.python(env))} -P -m gpuwhy "$@"; }}\n'

    def run(line):
        done = subprocess.run(["sh", "-ec", gpuwhy + line], env=env, capture_output=True, text=True)
        # Two runs on a busy machine may truly differ.
        assert done.returncode in ((0, 1) if "gpuwhy compare" in line else (0,)), line + done.stdout + done.stderr
        return done.stdout

    for language, text in (block for name in IN_ORDER for block in blocks(bundled.ROOT / f"docs/{name}.md")):
        if saved := SAVED.match(text):
            with (tmp_path / saved[2]).open("a" if saved[1] else "x") as file:
                file.write(text)
        elif language == "sh" and RUN_ELSEWHERE.search(text):
            printed = None
        elif language == "sh":
            ran.append(printed := "".join(map(run, text.splitlines())))
        elif language == "text" and printed:
            assert is_quoted_from(text, printed), printed
    said = "".join(ran)
    for words in ("69% less", "fix: faster", "claim fetches: supported", "verified", "no regression past", "New / old"):
        assert words in said


@pytest.mark.parametrize("page", sorted(bundled.ROOT.glob("docs/*.md")), ids=lambda page: page.name)
def test_each_piece_of_a_study_file_fits_the_schema(page):
    validator = Draft202012Validator(json.loads((bundled.SCHEMAS / "study.schema.json").read_text()))
    for text in (text for language, text in blocks(page) if language == "yaml" and not SAVED.match(text)):
        settings = YAML(typ="safe").load(text)
        if validator.schema["properties"].keys() & settings.keys():
            faults = validator.iter_errors({"name": "a", "variants": {"a": None}, **settings})
            assert [fault.message for fault in faults if fault.validator_value != "string"] == []
