"""docs/commands.md against the parser."""

import argparse
import re

import pytest
from gpuwhy import bundled
from gpuwhy.cli.main import parser
from gpuwhy.stages import STAGES

_, *PARTS = re.split(r"^## gpuwhy (\w+)\n", (bundled.ROOT / "docs/commands.md").read_text(), flags=re.MULTILINE)
SECTIONS = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
(COMMANDS,) = [action.choices for action in parser()._actions if isinstance(action, argparse._SubParsersAction)]
OF_SNAKEMAKE = {"run": {"-n", "--dry-run"}}


def test_each_command_has_a_section_and_each_stage_is_named():
    assert set(SECTIONS) == set(COMMANDS)
    assert [stage for stage in STAGES if f"`{stage}`" not in SECTIONS["run"]] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_section_has_every_option_and_choice_and_no_other_option(name):
    actions, section = [action for action in COMMANDS[name]._actions if action.dest != "help"], SECTIONS[name]
    options = {option for action in actions for option in action.option_strings}
    assert options <= set(re.findall(r"`(--?[\w-]+)", section))
    listed = {
        found for cell in re.findall(r"^\| (`-[^|]*)", section, re.M) for found in re.findall(r"`(-[\w-]+)", cell)
    }
    assert listed <= options | OF_SNAKEMAKE.get(name, set())
    assert {choice for action in actions for choice in action.choices or ()} <= set(re.findall(r"\w+", section))
    assert COMMANDS[name].format_help().startswith(f"usage: gpuwhy {name}")
