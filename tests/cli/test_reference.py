"""The help, and the pages that are made from the parser and the schema."""

import runpy
import shlex

import pytest
from gpuwhy import bundled
from gpuwhy.cli.main import main
from gpuwhy.cli.parser import commands, parser
from gpuwhy.stages import STAGES
from gpuwhy.study import schema

REFERENCE = runpy.run_path(str(bundled.ROOT / "docs/reference.py"))
COMMANDS_PAGE, STUDY_PAGE = REFERENCE["PAGES"]


@pytest.mark.parametrize("page", REFERENCE["PAGES"], ids=lambda page: page.name)
def test_a_generated_page_is_current(page):
    assert page.read_text() == REFERENCE["current"](page), "run: python docs/reference.py"


def test_each_command_has_a_section_and_each_stage_is_explained():
    text = COMMANDS_PAGE.read_text()
    assert [name for name in commands() if f"## gpuwhy {name}\n\n<!-- generated: command {name} -->" not in text] == []
    assert [stage for stage in STAGES if f"`{stage}`" not in text.partition("### Stages")[2]] == []


def test_each_key_of_the_schema_is_on_the_page():
    def settings(node):
        for key in node.get("properties", ()):
            yield schema.child(node, key)["description"]
        for inner in (schema.child(node, key) for key in (*node.get("properties", ()), 0, "any name")):
            yield from settings(inner) if inner else ()

    text, found = STUDY_PAGE.read_text(), set(settings(schema.load()))
    assert len(found) > 100 and [words for words in found if words not in text] == []


@pytest.mark.parametrize("name", commands())
def test_a_commands_help_shows_examples_that_it_accepts(name, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    examples = capsys.readouterr().out.partition("\nexamples:\n")[2].splitlines()
    assert examples
    for example in examples:
        arguments, for_snakemake = parser().parse_known_args(shlex.split(example, comments=True)[1:])
        assert arguments.command == name and (name == "run" or not for_snakemake)


@pytest.mark.parametrize("words", [["archive", "results/a"], ["archive", "results/a", "-o", "a.tar.xz", "--fast"]])
def test_a_mistake_in_usage_is_answered_with_an_example(words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(words)
    assert "For example: gpuwhy archive results/train -o train.tar.xz" in capsys.readouterr().err
