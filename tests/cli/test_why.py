"""`gpuwhy why`, and what the report says of a result's history. The server and its times are synthetic."""

import hashlib
import json
import re
import shutil
import tarfile
from urllib.parse import unquote

import jsonschema
import pytest
from gpuwhy import bundled, files
from gpuwhy.cli.main import main
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import manifest
from gpuwhy.stages import COLLECTING
from gpuwhy.stages.conclude import RERUN
from support import served
from support.project import InProcess

SERVE = """\
cp "$1-$GPUWHY_MODE.json" "$GPUWHY_REPORT"
"""
BUILD = """\
if [ -e broken ]; then echo "the disk is on fire"; exit 7; fi
cp serve.sh built.sh
"""
STUDY = """\
device: cpu
build: {command: [sh, build.sh], outputs: [built.sh]}
sources: [serve.sh, weights.bin]
command: [sh, serve.sh, "{speed}"]
variants:
  slow: {params: {speed: slow}}
  fast: {params: {speed: fast}}
gate: {compare: harness}
timing: {processes: 2, warmups: 0, repetitions: 1, sweep: {loads: [20]}}
claims:
  - id: quicker
    mechanism: It does less.
    treatment: fast
    least_saving: 0.1
    predict: [{measure: request.latency_ns, change: down}]
capacity:
  - {id: room, variant: fast, objective: {latency_ms: 50, share: 0.5}, at_least: 10}
"""


def make(folder):
    project = InProcess(folder)
    project.write("serve.sh", SERVE)
    project.write("build.sh", BUILD)
    (project.folder / "weights.bin").write_bytes(b"\0\1")
    for speed, ms in (("slow", 20), ("fast", 10)):
        repetitions = [served.repetition(served.queue(10, 50, ms, ms))]
        sweep = [served.repetition(served.queue(40, 50, ms, ms), load=20)]
        report = {"protocol": 1, "repetitions": repetitions, "gate": {"passed": True, "detail": ""}}
        project.write(f"{speed}-gate.json", json.dumps(report))
        project.write(f"{speed}-timing.json", json.dumps(report | {"sweep": sweep}))
    return project


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = make(tmp_path_factory.mktemp("why"))
    project.measure(STUDY, "manifest")
    return project


@pytest.fixture
def project(finished, tmp_path):
    return InProcess(shutil.copytree(finished.folder, tmp_path / "copy"))


@pytest.fixture
def why(capsys):
    def ask(path, claim, *options, status=0):
        capsys.readouterr()
        assert main(["why", str(path), claim, *options]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if options else " ".join((out + err).split())

    return ask


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_the_chain_runs_from_the_claim_to_files_commands_binaries_and_sources(finished, why):
    text = why(finished.results, "quicker")
    assert "The chain is sound" in text and "written before its evidence was collected" in text
    # Nine gaps of 50 ms, and the last request's own time.
    assert (
        f"Saving, fast: {1 - (450 + 20) / (450 + 40):.1%}" in text and "request.latency_ns: down: 40 ms → 20 ms" in text
    )
    assert "$ sh serve.sh fast" in text and "$ sh build.sh" in text
    block = next(finished.results.glob("live/timing/*/*/block-*.json"))
    for path in (block, finished.folder / "serve.sh", finished.folder / "study.yaml"):
        assert f"{sha256(path)[:12]} {path.name}" in text
    assert re.search(rf"Binaries .*{sha256(finished.folder / 'built.sh')[:12]} \S*built.sh \(built by", text)


def test_each_hash_in_the_json_is_that_of_its_file(finished, why):
    chain = why(finished.results, "quicker", "--json")
    named = [file for step in chain["steps"] for file in (step["record"], *step["files"])]
    named += [file for kind in ("binaries", "sources", "study_files") for file in chain[kind] if file["path"]]
    assert chain["sound"] and len(named) > 12
    assert all(sha256(finished.results / file["path"]) == file["sha256"] for file in named)
    assert chain["manifest_sha256"] == sha256(finished.results / "manifest.json")


def test_an_archive_gives_the_same_chain_and_its_report_links_to_nothing_withheld(finished, why, tmp_path):
    archive = tmp_path / "a.tar.xz"
    assert main(["archive", str(finished.results), "-o", str(archive)]) == 0
    packed, loose = (why(path, "room", "--json") for path in (archive, finished.results))
    assert packed["steps"] == loose["steps"] and packed["measurements"][0]["kind"] == "capacity"
    assert {step.get("variant") for step in packed["steps"] if step["stage"] == "gate"} == {"fast"}
    assert any(path.endswith("weights.bin") for path in packed["withheld"]) and not loose["withheld"]
    assert re.search(r"80 of 80 requests met the objective.*built.sh \(built by .*; withheld", why(archive, "room"))
    with tarfile.open(archive) as tar:
        held = {name.partition("/")[2] for name in tar.getnames()}
    links = set(re.findall(r'href="(?!#|data:)([^"]*)"', (finished.results / "report.html").read_text()))
    assert set(map(unquote, links)) <= held and any(link.endswith("/block-00001.json") for link in links)
    assert not any("/sources/" in link for link in links)  # an archive withholds one that holds a secret


@pytest.mark.parametrize("claim", ["quicker", "room"])
@pytest.mark.parametrize(
    "pattern", ["live/timing/*/*/block-00001.json", "live/sources/*/serve.sh", "live/gate/fast-*/*/job.json", "*.json"]
)
@pytest.mark.parametrize("damage", ["edited", "removed"])
def test_a_damaged_chain_is_never_called_sound(project, why, claim, pattern, damage):
    path = min(project.results.glob(pattern))
    path.write_bytes(path.read_bytes() + b" ") if damage == "edited" else path.unlink()
    text = why(project.results, claim, status=1)
    assert f"FAILS: {path.relative_to(project.results)}" in text and "is sound" not in text
    assert why(project.results, claim, "--json", status=1)["sound"] is False


def test_a_checksum_that_was_mended_in_the_manifest_is_caught_by_the_jobs_record(project, why):
    block = min(project.results.glob("live/timing/*/*/block-*.json"))
    old, listed = sha256(block), project.json("manifest.json")
    block.write_bytes(block.read_bytes() + b" ")
    listed["artifacts"] = [a | {"sha256": sha256(block)} if a["sha256"] == old else a for a in listed["artifacts"]]
    (project.results / "manifest.json").write_text(manifest.sealed(listed))
    assert re.search(rf"NOT SOUND.*FAILS: \S*{block.name}", why(project.results, "room", status=1))


def test_damage_outside_the_chain_is_mentioned(project, why):
    (project.results / "report.md").write_text("edited")
    assert re.search("The chain is sound.*Outside this chain", why(project.results, "room"))


def test_bad_input_gets_a_remedy(finished, why, tmp_path):
    assert 'did you mean "quicker"?' in why(finished.results, "quiker", status=2)
    assert "choose from: quicker, room" in why(finished.results, "x", status=2)
    assert "give a study's results folder" in why(tmp_path / "nowhere", "room", status=2)


def test_a_claim_that_changed_after_its_evidence_is_marked_until_it_is_measured_again(project, why):
    def declared():
        outcome = project.json("claims.json")
        jsonschema.validate(outcome, files.read_json(bundled.SCHEMAS / "claims.schema.json"))
        return [claim["declared"] for claim in (*outcome["claims"], *outcome["capacities"])]

    def marks():
        return [
            (project.results / name).read_text().count("written after its") for name in ("report.md", "report.html")
        ]

    assert (declared(), marks()) == (["before", "before"], [0, 0])
    project.measure(STUDY.replace("least_saving: 0.1", "least_saving: 0.4"), "manifest")
    assert declared() == ["after", "before"] and min(marks()) >= 2
    (record,) = project.json("claims.json")["claims"][0]["declared_after"]
    assert record.startswith("live/timing/")
    assert "written or changed after its evidence" in why(project.results, "quicker")

    changed = STUDY.replace("at_least: 10", "at_least: 12")
    project.measure(changed, "manifest")
    assert declared() == ["before", "after"]
    measure_again(project, changed)
    assert (declared(), marks()) == (["before", "before"], [0, 0])


def test_a_recording_that_does_not_note_its_claims_says_so(why):
    text = why(bundled.RECORDINGS / "pagerank.tar.xz", "sync")
    assert "The chain is sound" in text and "It is not known whether" in text and "trace.nsys-rep (withheld)" in text


def measure_again(project, study):
    project.measure(study, "manifest", again=COLLECTING)
    (project.results / RERUN).unlink()  # as its conclusion does


def test_the_report_lists_each_other_attempt_with_its_error_and_log(project):
    assert "Other attempts" not in (project.results / "report.md").read_text()
    project.write("broken", "")
    with pytest.raises(GpuwhyError):
        measure_again(project, STUDY)
    (project.folder / "broken").unlink()
    (job,) = project.results.glob("live/build/*")
    project.write(job / "attempt-3/log.txt", "killed before its record was written")
    (job / "attempt-4").mkdir()
    measure_again(project, STUDY)

    text = (project.results / "report.md").read_text()
    rows = [
        line.split(" | ")
        for line in text.partition("## Other attempts")[2].splitlines()
        if line.startswith("| build |") and "job.json" not in line
    ]
    assert [row[2].strip("*") for row in rows] == ["replaced", "failed", "interrupted", "unrecorded"]
    assert "the disk is on fire" in rows[1][4]
    assert "[7 other attempts](#attempts)" in text.partition("\n## ")[0]  # the gates and the timing were replaced too
    logs = [(project.results / re.search(r"\((.*)\)", row[-1])[1]).read_text() for row in rows[:3]]
    assert "the disk is on fire" in logs[1] and "killed before" in logs[2]
