"""The cause that docs/rules.md gives as its example, added to a copy of the package. The trace is synthetic."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys

import jsonschema
import pytest
from gpuwhy import bundled
from support.synthetic import US, Program, write

CAUSE = "device_queries"
STUDY = "name: demo\ncommand: [run]\nvariants:\n  base:\n"
LOAD = """
import sys
from pathlib import Path
from gpuwhy.claims.validation import check_claims
from gpuwhy.study import document
read = document.read(Path("study.yaml"))
study = read.study()
check_claims(study)
"""
PROPOSE = f"""{LOAD}
import json
from gpuwhy.analysis.timeline.result import Diagnosis
from gpuwhy.claims import proposals
from gpuwhy.claims.facts import Facts
from gpuwhy.claims.stage_files import GateRun
from gpuwhy.report.study import proposal_section
facts = Facts(study.subjects[0], GateRun("passed", None, "", True), diagnosis=Diagnosis.from_json(json.load(sys.stdin)))
(proposal,) = (each for each in proposals.of(facts) if each.cause == "{CAUSE}")
print(proposal_section.text(study, facts.subject, proposal))
"""


def program(query_us):
    p = Program()
    for _ in range(20):
        p.api("cudaGetDeviceProperties_v2_v12000", query_us * US)
        p.kernel("k", 300 * US)
        p.sync()
    return p


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    top = tmp_path_factory.mktemp("checkout")
    package = shutil.copytree(bundled.PACKAGE, top / "workflow" / "gpuwhy")
    (top / "schemas").symlink_to(bundled.SCHEMAS)
    (module,) = re.findall(
        rf"^```python\n(# {CAUSE}.py\n.*?)^```", (bundled.ROOT / "docs/rules.md").read_text(), re.S | re.M
    )
    (package / "analysis/timeline/causes" / f"{CAUSE}.py").write_text(module)
    write(top / "trace.sqlite", program(900))
    return top


def python(folder, *arguments, given=None):
    env = os.environ | {"PYTHONPATH": str(folder / "workflow")}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=env, input=given, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def printed(folder):
    return python(folder, "-m", "gpuwhy", "diagnose", "trace.sqlite", "--json")


def test_it_is_found_with_the_saving_of_its_fix_and_its_share_of_the_path(printed):
    diagnosis = json.loads(printed)
    jsonschema.validate(diagnosis, json.loads((bundled.SCHEMAS / "timeline.schema.json").read_text()))
    truth = 1 - program(0).span / program(900).span
    assert diagnosis["findings"][0]["cause"] == diagnosis["groups"][0]["cause"] == CAUSE
    assert diagnosis["findings"][0]["saving"] == pytest.approx(truth, abs=0.01)
    assert diagnosis["critical_path"][CAUSE] == 19 * 900 * US


def test_the_terminal_and_the_page_give_its_fix_and_the_figure_has_its_colour(folder):
    text = python(folder, "-m", "gpuwhy", "diagnose", "trace.sqlite", "--html", "page.html")
    page = (folder / "page.html").read_text()
    for words in (CAUSE, "Read the properties once, and keep them."):
        assert words in text and words in page
    figure, *_ = re.findall(r'data:image/svg\+xml;base64,([^"]+)', page)
    assert b"#c9b458" in base64.b64decode(figure)


def test_its_proposal_is_a_claim_that_a_study_accepts_without_loading_the_analysis(folder, printed):
    (folder / "study.yaml").write_text(STUDY)
    proposal = python(folder, "-c", PROPOSE, given=printed)
    assert "{measure: api.calls, name: cudaGetDeviceProperties, change: down}" in proposal

    (folder / "study.yaml").write_text(STUDY + proposal)
    cause, *modules = python(folder, "-c", f"{LOAD}print(study.claims[0].cause, *sys.modules)").split()
    assert cause == CAUSE
    assert not [name for name in modules if re.search(r"timeline\.(causes|replay)\.", name)]
