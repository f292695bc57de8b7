"""The terminal's answers use the reader's words, on the shipped pagerank recording and a simulated job."""

import re
from dataclasses import replace

import pytest
from gpuwhy import files
from gpuwhy.analysis.kernel import findings, rules
from gpuwhy.claims.outcome import Outcome
from gpuwhy.cli.main import main
from gpuwhy.report import wording
from support.simulated_job import MS, Fault, Job

INNER = re.compile(r"\b(scopes?|instances?|windows?|stretch(es)?|rivals?|boundar(y|ies))\b", re.IGNORECASE)
TYPED = re.compile(r"`[^`]*`|\(\w+\)")  # a key to type, or a cause's name after its label


@pytest.fixture
def said(capsys):
    def run(*arguments):
        assert main(list(map(str, arguments))) == 0
        return " ".join(capsys.readouterr().out.split())

    return run


@pytest.fixture
def results(replayed_once):
    return replayed_once("pagerank", "manifest")


def job(folder, fault):
    return Job(data=3, steps=3, layers=2, faults=(Fault(fault, 10 * MS, 2),)).run.write(folder)[0].parent


def test_no_answer_has_an_inner_word_or_names_a_cause_by_its_identifier_alone(results, said, tmp_path):
    outcome = Outcome.from_json(files.read_json(results / "claims.json"))
    (trace,), (profile,) = (results.glob(f"jobs/*/baseline-*/{name}") for name in ("trace.sqlite", "kernels.json"))
    answers = [
        wording.terminal(outcome),
        wording.terminal(replace(outcome, claims=[])),
        said("why", results, "sync").partition("Jobs, with")[0].replace("saving, blocking_sync", ""),
        said("diagnose", trace),
        said("diagnose", trace, "--range", "copy-residual"),
        said("diagnose", profile),
        said("diagnose", job(tmp_path, "loader")),
    ]
    for answer in answers:
        prose = TYPED.sub("", answer)
        assert not INNER.search(prose), answer
        assert not re.search(r"blocking_sync|launch_overhead|host_work|one_off|uncoalesced_access", prose), answer


def test_a_study_with_no_claim_says_what_is_slow_and_what_to_do(results):
    outcome = Outcome.from_json(files.read_json(results / "claims.json"))
    text = wording.terminal(replace(outcome, claims=[]))
    assert re.search(r"Synchronisation \(blocking_sync\): [\d.]+% of the traced time", text)
    assert text.count("Usual fix: ") == 1 and "Look first at what the CPU does" in text


def test_a_late_rank_and_its_slow_loader_are_told_as_one_problem(said, tmp_path):
    text = said("diagnose", job(tmp_path, "loader"))
    assert "Data loading, which is why rank 2 is late (data_loading)" in text
    assert text.count("are one problem") == 1


def test_each_shipped_kernel_rule_has_a_plain_label():
    assert [name for name in rules.NAMES if findings.in_words(name) == name] == []
