"""The default study, replayed from its recording, and audits of the result."""

import io
import json
import re
import shutil
import tarfile

import pandas as pd
import pytest
from gpuwhy import bundled
from gpuwhy.audit.archive import archive
from gpuwhy.audit.checksums import verify
from gpuwhy.evidence import tarball
from in_process import plan_study
from support.project import Project

RECORDINGS = sorted(bundled.RECORDINGS.glob("*.tar.xz"))
# A build script may add CUDA's usual folder to its own $PATH.
PRIVATE = re.compile(rb"(?<![\w>.])/(home|root|tmp|opt|usr(?!/local/cuda)|work)/|\bPATH=(?!\$PATH)")
STAGES = {"build", "gate", "timing", "capture", "tables", "stats", "diagnose", "profile", "sass", "claims", "report"}


@pytest.fixture(scope="module")
def replayed(tmp_path_factory, replayed_once):
    """Snakemake writes the reports, and finds the rest done. The wheel's test has it replay this study from nothing."""
    project = Project(tmp_path_factory.mktemp("replay"), "pagerank")
    shutil.copytree(replayed_once("pagerank", "manifest"), project.results, symlinks=True)
    for name in ("report.html", "report.md", "manifest.json"):
        (project.results / name).unlink()
    project.said = project.python("-m", "snakemake", "--cores", "1", "--snakefile", bundled.SNAKEFILE).stdout
    return project


@pytest.fixture
def results(replayed, tmp_path):
    return shutil.copytree(replayed.results, tmp_path / "pagerank")


def one(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_terminal_and_reports_say_recorded_with_gpu_and_date(replayed):
    for text in (replayed.said, *((replayed.results / f"report.{kind}").read_text() for kind in ("html", "md"))):
        assert re.search(r"recorded on NVIDIA H\d00[^,]*, \d{4}-\d\d-\d\d", text)
        assert "measured live" not in text


def test_the_replay_reaches_the_verdicts_of_the_recorded_run(replayed):
    then = json.loads(tarball.read_member(bundled.RECORDINGS / "pagerank.tar.xz", "claims.json"))
    now = replayed.json("claims.json")
    assert [(claim["id"], claim["verdict"]) for claim in now["claims"]] == [
        ("sync", "supported"),
        ("bandwidth", "refuted"),
    ]
    assert [row["ratio"] for row in now["comparisons"]] == pytest.approx([row["ratio"] for row in then["comparisons"]])
    assert now["claims"][0]["predicted_saving"] == pytest.approx(now["claims"][0]["measured_saving"], abs=0.1)
    assert {job["stage"] for job in replayed.json("manifest.json")["jobs"]} >= STAGES


def test_the_capture_holds_the_repetitions_and_none_of_the_warm_ups(replayed):
    folder = one(replayed.results, "derived/stats/baseline-*/attempt-*")
    ranges = pd.read_parquet(folder / "nvtx_sum.parquet")
    pd.testing.assert_frame_equal(ranges, pd.read_csv(folder / "nvtx_sum.csv"), check_dtype=False)
    names = ("iteration", "scale", "spmv", "dangling-mass", "combine", "residual", "copy-residual")
    assert dict(zip(ranges["Range"], ranges["Instances"], strict=True)) == {
        ":gpuwhy-repetition": 5,
        **{f":{name}": 5 * 50 for name in names},
    }


def test_every_link_in_the_reports_leads_somewhere(replayed):
    page, text = ((replayed.results / f"report.{kind}").read_text() for kind in ("html", "md"))
    targets = {
        *re.findall(r'(?:href|src)="([^"]+)"', page.partition("</main>")[0]),
        *re.findall(r"\]\(([^)]+)\)", text),
    }
    assert len(targets) > 40
    for target in targets:
        is_anchor = target.startswith("#") and f'id="{target[1:]}"' in page
        assert is_anchor or target.startswith("data:") or (replayed.results / target).is_file()


@pytest.mark.parametrize("damage", [flip, lambda path: path.unlink()], ids=["changed", "missing"])
def test_verify_names_the_file_and_only_the_claims_that_rest_on_it(replayed, results, damage):
    damage(trace := one(results, "recorded/*/capture/more-bytes-*/*/trace.sqlite"))
    error = replayed.gpuwhy("verify", results, status=1).stderr
    assert str(trace.relative_to(results)) in error
    assert "claims that rest on it: sync\n" in error


def test_one_changed_byte_in_any_file_is_caught(results):
    artifacts = [a for a in verify(results).manifest["artifacts"] if not a["withheld"]]
    kinds = {(a["stage"], a["path"].rpartition(".")[2]): a["path"] for a in artifacts}
    for path in [*kinds.values(), "manifest.json"]:
        flip(results / path)
        assert path in [problem.path for problem in verify(results).problems]
        flip(results / path)
    assert verify(results).problems == []


def test_every_claim_rests_on_the_kernel_source(results):
    flip(one(results, "recorded/*/sources/*/pagerank.cu"))
    assert [problem.claims for problem in verify(results).problems] == [["sync", "bandwidth"]]


def test_an_archive_verifies_packed_and_unpacked_and_is_reproducible(results, tmp_path):
    for name in ("a.tar.xz", "b.tar.xz"):
        archive(results, tmp_path / name)
    assert (tmp_path / "a.tar.xz").read_bytes() == (tmp_path / "b.tar.xz").read_bytes()
    shutil.unpack_archive(tmp_path / "a.tar.xz", tmp_path / "out", "xztar")
    assert verify(tmp_path / "a.tar.xz").problems == verify(tmp_path / "out/pagerank").problems == []
    flip(tmp_path / "a.tar.xz")
    assert "damaged" in verify(tmp_path / "a.tar.xz").problems[0].fault


def test_damaged_results_are_not_archived(replayed, results, tmp_path):
    flip(results / "claims.json")
    replayed.gpuwhy("archive", results, "-o", tmp_path / "a.tar.xz", status=1)
    assert not (tmp_path / "a.tar.xz").exists()


def test_an_archive_member_outside_its_folder_is_refused(tmp_path):
    with tarfile.open(tmp_path / "a.tar.xz", "w:xz") as tar:
        tar.addfile(tarfile.TarInfo("top/../../outside"), io.BytesIO())
    assert "not a plain file inside" in verify(tmp_path / "a.tar.xz").problems[0].fault


def test_edited_evidence_is_never_derived_from(replayed, tmp_path):
    shutil.copytree(replayed.folder, tmp_path / "copy")
    project = Project(tmp_path / "copy", "pagerank")
    flip(one(project.results, "recorded/*/timing/*/*/block-00001.json"))
    assert "has changed since it was written" in project.gpuwhy("run", "pagerank", "--rerun", "claims", status=2).stderr


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
def test_a_recording_is_small_whole_private_and_matches_its_study(path, tmp_path):
    assert path.stat().st_size < 2_000_000
    assert verify(path).problems == []
    for name, content in tarball.members(path):
        assert not name.endswith((".nsys-rep", ".ncu-rep", ".cubin"))
        assert not PRIVATE.search(content.read()), name
    plan = plan_study({"study": path.name.removesuffix(".tar.xz"), "results": tmp_path, "evidence": "recorded"})
    assert plan.run.origin == "recorded"
