"""Each kind of artifact is changed in turn, with and without mending its checksums."""

import base64
import json
import re
from functools import partial
from pathlib import Path

import pytest
from gpuwhy.audit import checksums, values
from gpuwhy.audit.archive import archive
from gpuwhy.audit.verify import verify
from gpuwhy.cli.main import main
from gpuwhy.report.study import figures
from support.forging import edit_json, faults, forge, mend, one, replace, seal, setting, sha256, swap
from support.project import InProcess

DRAWN = {}
ARCHIVES = sorted((Path(__file__).parent / "archives").glob("*.tar.xz"))


@pytest.fixture(autouse=True)
def drawn_once(measured, monkeypatch):
    """Drawing is most of each verification's time, and most of them draw the same figures."""

    def once(draw, *arguments, **options):
        key = draw.__name__, repr(arguments), repr(options)
        return DRAWN[key] if key in DRAWN else DRAWN.setdefault(key, draw(*arguments, **options))

    for name in ("savings", "timings"):
        monkeypatch.setattr(figures, name, partial(once, getattr(figures, name)))


def slow_down(path):
    def change(block):
        for process in block["processes"]:
            process["repetitions"][0]["wall_ns"] *= 1 + (process["variant"] == "cached")

    edit_json(path, change)


def move_a_bar(path):
    path.write_text(re.sub(r"\nL (\d+)", lambda match: f"\nL {int(match[1]) + 9}", path.read_text(), count=3))


def move_an_embedded_bar(path):
    packed = re.search(r"base64,([^\"]+)", path.read_text())[1]
    replace(path, packed, base64.b64encode(base64.b64decode(packed).replace(b"\nL ", b"\nL 1", 3)).decode())


TIMING = "live/timing/*/attempt-3"
FORGERIES = {
    "source": ("live/sources/*/fast.sh", swap("42", "43"), "gate/cached-.* key that does not follow"),
    "study's command": ("derived/sources/*/*", swap("[sh, slow.sh]", "[sh, fast.sh]"), "key that does not follow"),
    "study's timing": ("derived/sources/*/*", swap("processes: 4", "processes: 5"), "timing/.* key that does not"),
    "study's claim": ("derived/sources/*/*", swap("0.9999", "0.01"), r'claims\[instant\] has "refuted"'),
    "study's variant": (
        "derived/sources/*/*",
        swap("  signed:", "#"),
        "timing/.* key that does not follow",
    ),
    "record's command": (f"{TIMING}/job.json", swap("slow.sh", "other.sh"), "disagree on its `commands`"),
    "record's inputs": (f"{TIMING}/job.json", setting("inputs", to={}), "another `inputs`"),
    "record's status": (f"{TIMING}/job.json", setting("status", to="failed"), "did not finish"),
    "record's form": (f"{TIMING}/job.json", setting("outputs", to=[]), "is not a job's record"),
    "gate": ("live/gate/cached-*/*/gate.json", swap("passed", "failed"), r'gates\[cached, default\] has "passed"'),
    "timing block": (f"{TIMING}/block-00002.json", slow_down, "claims.json does not follow"),
    "broken block": (f"{TIMING}/block-00002.json", setting("processes", to=7), "claims stage that can't be run again"),
    "log": (f"{TIMING}/log.txt", swap("$ sh slow.sh", "$ sh other.sh"), "does not show a command"),
    "failed attempt": ("live/timing/*/attempt-2/job.json", swap('"failed"', '"done"'), "how that attempt ended"),
    "verdict": ("claims.json", swap("refuted", "supported"), r'has "supported", but the evidence gives "refuted"'),
    "verdict, twice": ("claims.json", swap('"verdict": "re', '"verdict": "supported", "verdict": "re'), "given twice"),
    "figure in claims": ("claims.json", setting("comparisons", 0, "ratio", to=lambda x: x + 1e-8), r"\[0\].ratio"),
    "html": ("report.html", swap("Nothing else", "Little else"), "report.html does not follow"),
    "markdown": ("report.md", swap("Nothing else", "Little else"), "report.md does not follow"),
    "drawing": ("derived/report/*/*/savings.svg", move_a_bar, "savings.svg does not follow"),
    "page's drawing": ("report.html", move_an_embedded_bar, "report.html does not follow.*figure 1"),
    "manifest's machine": ("manifest.json", setting("jobs", 0, "machine", "cpu", to="Z80"), "its `machine`"),
    "manifest's statement": ("manifest.json", setting("evidence", "statement", to="On an H200."), "on `evidence`"),
    "manifest's claim": ("manifest.json", setting("claims", 0, "evidence", to=[]), "on `claims`"),
    "manifest's edge": ("manifest.json", setting("artifacts", 0, "inputs", to=lambda x: x[1:]), "study file|`inputs`"),
    "manifest's jobs": ("manifest.json", setting("jobs", to=lambda jobs: jobs[1:]), "in no job's record"),
}


@pytest.mark.parametrize(("pattern", "change", "said"), FORGERIES.values(), ids=FORGERIES)
def test_a_change_that_contradicts_other_evidence_fails_though_it_is_mended(copy, pattern, change, said):
    forge(copy, pattern, change)
    found = faults(verify(copy))
    assert re.search(said, found)
    assert "has changed" not in found


def test_honest_results_verify_with_no_study_folder_and_stay_untouched(copy, capsys):
    def state():
        return {path: path.stat().st_mtime_ns for path in copy.rglob("*")}

    before, published = state(), sha256(copy / "manifest.json")
    assert main(["verify", str(copy), "--expect", published.upper()]) == 0
    said = capsys.readouterr().out
    assert published in said and "All agree" in said and "1 failed, 1 interrupted" in said
    assert re.search(r"keys .* of 1 measurement could not be worked out.*gate/signed-", said)
    assert state() == before
    assert main(["verify", str(copy), "--expect", "abc"]) == 2


def test_only_the_published_checksum_catches_a_change_that_contradicts_nothing(copy):
    published = sha256(copy / "manifest.json")
    forge(copy, f"{TIMING}/log.txt", swap("signed in", "signed out"))
    edit_json(copy / "claims.json", lambda c: c["comparisons"][0].update(ratio=c["comparisons"][0]["ratio"] + 1e-13))
    mend(copy)
    assert faults(verify(copy)) == ""
    assert "is not the expected one" in faults(verify(copy, expect=published))


@pytest.mark.parametrize("claimed", [{"analysis": {"version": "other"}}, {}], ids=["another", "none"])
def test_under_another_analysis_a_sentence_is_listed_and_a_result_fails(copy, claimed, capsys):
    edit_json(copy / "manifest.json", lambda manifest: (manifest.pop("analysis"), manifest.update(claimed)))
    forge(copy, "claims.json", setting("limits", to=["It was worded otherwise."]))
    if not claimed:  # this also finds which of a gate's sources are its own, as such a manifest does not say
        edit_json(copy / "manifest.json", lambda manifest: [job.pop("own_sources", None) for job in manifest["jobs"]])
        seal(copy)
        assert main(["verify", str(copy)]) == 0
        assert 'claims.json: limits[0] has "It was worded' in capsys.readouterr().out
        assert "limits[0]" in faults(verify(copy, strict=True))
        return
    forge(copy, "report.md", swap("refuted", "supported"))
    assert main(["verify", str(copy), "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert {problem["path"] for problem in found["problems"]} == {"report.md"}
    assert 'has "supported"' in found["problems"][0]["fault"]
    assert main(["archive", str(copy), "-o", str(copy.parent / "a.tar.xz")]) == 1
    assert not (copy.parent / "a.tar.xz").exists()


def test_a_result_is_held_though_its_job_is_made_to_look_like_another(copy):
    edit_json(copy / "manifest.json", lambda manifest: manifest["analysis"].update(version="other"))
    edit_json(copy / "manifest.json", lambda m: [job.update(case="x") for job in m["jobs"] if job["stage"] == "claims"])
    setting("case", to="x")(one(copy, "derived/claims/*/*/job.json"))
    forge(copy, "claims.json", setting("comparisons", 0, "ratio", to=0.001))
    assert "the ratio of comparisons[cached, baseline, default] has 0.001" in faults(verify(copy))


def test_a_drawing_by_another_matplotlib_is_listed_and_does_not_fail(copy):
    forge(copy, "manifest.json", setting("analysis", "matplotlib", to="0.1"))
    forge(copy, "report.html", move_an_embedded_bar)
    verified = verify(copy)
    assert (faults(verified), [difference.where for difference in verified.differences]) == ("", ["figure 1"])


def test_evidence_that_is_called_withheld_fails(copy):
    block = one(copy, f"{TIMING}/block-00001.json")
    setting("outputs", block.name, "private", to=True)(block.with_name("job.json"))
    hidden = {"private": True, "withheld": True}
    edit_json(copy / "manifest.json", lambda m: [a.update(hidden) for a in m["artifacts"] if block.name in a["path"]])
    block.unlink()
    mend(copy)
    assert f"{block.name} is missing" in faults(verify(copy))


@pytest.mark.parametrize(
    ("stated", "derived", "same"),
    [(10**15, 10**15 + 1, False), (1e15, 1e15 + 1, True), (0.5, 0.5 + 1e-8, False), (True, 1, False), (1.0, 1, True)],
)
def test_integers_are_compared_exactly_and_floats_to_nine_digits(stated, derived, same):
    assert (values.of_values("a.json", [stated], [derived]) == []) == same


def test_a_study_whose_labels_and_words_were_cleaned_verifies(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "planted-77aa01")
    project = InProcess(tmp_path / "study")
    for name in ("a", "b"):
        project.write(f"../{name}/in.txt", "42\n")
    project.write("work.sh", 'cat "$1"\n')
    project.measure(
        f"""\
device: cpu
timing: {{processes: 2}}
command: [sh, work.sh, "{{input}}", "{{top}}/unused", planted-77aa01]
params: {{top: {tmp_path}}}
cases: {{input: [{tmp_path}/a/in.txt, {tmp_path}/b/in.txt]}}
gate: {{compare: stdout}}
variants:
  baseline:
  by-customer: {{params: {{key: by-customer}}}}
claims:
  - id: c
    mechanism: It reads {tmp_path}/b/in.txt twice.
    treatment: by-customer
    case: {{input: {tmp_path}/b/in.txt}}
    least_saving: 0.5
""",
        "manifest",
    )
    assert "[<path>/in.txt, <path>/in.txt]" in one(project.results, "derived/sources/*/*").read_text()
    monkeypatch.setenv("MY_TOKEN", "baseline")  # the verifier's own secrets play no part
    assert faults(verify(project.results)) == ""


@pytest.mark.parametrize("path", ARCHIVES, ids=lambda path: path.name)
def test_an_archive_of_each_format_verifies(path):
    verified = verify(path)
    assert (faults(verified), verified.derived > 0) == ("", True)


def test_there_is_an_archive_of_each_format(copy, tmp_path):
    newest = archive(copy, tmp_path / "a.tar.xz").manifest["archive_format"]
    assert {checksums.verify(path).manifest.get("archive_format", 1) for path in ARCHIVES} == set(range(1, newest + 1))
