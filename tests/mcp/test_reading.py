"""One read-only server, on real H100 recordings, a real cpu study's archive, and one of NVIDIA's sample reports."""

import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from gpuwhy import bundled
from gpuwhy.cli.main import main

BANKS, PAGERANK, DEMO = "results/bank-conflicts", "pagerank.tar.xz", "results/demo"
DEMO_ARCHIVE = Path(__file__).parents[1] / "audit/archives/format-2.tar.xz"
SECRET = "words from outside the root"
# Synthetic, in nvdisasm's form.
LISTING = """\
.target sm_90
.section .text.planted,"ax",@progbits
//## File "{outside}/secret.cu", line 1
/*0000*/ MOV R1, R2 ;
//## File "{root}/linked.cu", line 1
/*0010*/ MOV R3, R4 ;
//## File "{root}/own.cu", line 1
/*0020*/ EXIT ;
"""
OF_ONE_PATH = {
    "list_results": {},
    "verdicts": {},
    "diagnose": {},
    "stats": {},
    "kernel_findings": {},
    "hot_instructions": {},
    "sass": {},
    "claim_evidence": {"claim": "cache"},
    "verify": {},
}


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def only(folder, pattern):
    (found,) = folder.glob(pattern)
    return found


def snapshot(root):
    return {
        (path := Path(folder, name)): (path.lstat().st_mtime_ns, path.lstat().st_size)
        for folder, inner, names in os.walk(root)
        for name in (*inner, *names)
    }


def write_synthetic_slices(folder):
    folder.mkdir(parents=True)
    for end, sampled_ns, offset in ((100, 100, 0), (200, 25, 16)):
        content = dict.fromkeys(("cost_ns", "total", "dropped", "unattributed", "overflowed", "full_buffers"), 0)
        content |= {"schema_version": 1, "gpu": "Synthetic GPU", "process": 1, "contexts": 1, "period": 5}
        content |= {"start_ns": end - 100, "end_ns": end, "sampled_ns": sampled_ns, "reasons": ["barrier"]}
        content |= {"functions": [["ab", 1, "k"]], "samples": [[0, offset, 0, 10]]}
        (folder / f"{end}-1.json").write_text(json.dumps(content))


@pytest.fixture(scope="module")
def server(tmp_path_factory, connect, unpack, ncu_sample):
    top = tmp_path_factory.mktemp("mcp")
    root, outside = top / "root", top / "root-beside"  # whose name starts with the root's
    banks = unpack(bundled.RECORDINGS / "bank-conflicts.tar.xz", root / "results")
    demo = unpack(DEMO_ARCHIVE, root / "results")
    shutil.copy(bundled.RECORDINGS / PAGERANK, root)
    shutil.copy(DEMO_ARCHIVE, root / "demo.tar.xz")
    shutil.copy(ncu_sample, root / "sample.ncu-rep")
    for variant in ("unpadded", "padded"):
        shutil.copy(only(banks, f"live/capture/{variant}-*/*/trace.sqlite"), root / f"{variant}.sqlite")
    shutil.copy(only(banks, "live/profile/unpadded-*/*/kernels.json"), root)
    (root / "other.tar.xz").write_text("not an archive")
    (root / "study.yaml").write_text("name: s\ndevice: cpu\nvariants: {one: {command: [touch, ran]}}\n")

    shutil.copytree(demo, root / "faulty/changed")
    with next((root / "faulty/changed").glob("live/timing/*/*/block-*.json")).open("a") as block:
        block.write("\n")
    shutil.copytree(demo, outside / "demo")
    shutil.copytree(demo, root / "faulty/linked", ignore=shutil.ignore_patterns("claims.json"))
    (root / "faulty/linked/claims.json").symlink_to(outside / "demo/claims.json")
    # Its own link stays under the root, and leads to a folder whose link does not.
    shutil.copytree(demo, root / "faulty/indirect", ignore=shutil.ignore_patterns("live"))
    (root / "faulty/indirect/live").symlink_to(root / "faulty/hop")
    (root / "faulty/hop").mkdir()
    (root / "faulty/hop/timing").symlink_to(outside / "demo/live/timing")

    write_synthetic_slices(root / "sampled/slices")
    (root / "faulty/sampled").mkdir()
    (root / "faulty/sampled/slices").symlink_to(shutil.copytree(root / "sampled/slices", outside / "slices"))

    (outside / "secret.cu").write_text(SECRET)
    (root / "own.cu").write_text("return;")
    (root / "linked.cu").symlink_to(outside / "secret.cu")
    (root / "planted.sass").write_text(LISTING.format(root=root, outside=outside))
    (root / "planted.cubin").write_bytes(b"\x7fELF\0")
    (root / "planted.ptx").symlink_to(outside / "secret.cu")
    (root / "out").symlink_to(outside)
    (root / "loop").symlink_to("loop")
    (root / "inner.sqlite").symlink_to("padded.sqlite")
    os.mkfifo(root / "pipe")

    before = snapshot(top)
    with connect(root) as connected:
        connected.outside = outside
        yield connected
    assert snapshot(top) == before, "a server without --allow-run wrote something"


def test_it_offers_only_tools_that_read_and_each_has_an_output_schema(server):
    assert set(server.tools) == {*OF_ONE_PATH, "compare"}
    for tool in server.tools.values():
        assert tool.annotations.read_only_hint
        assert {"artifacts", "page"} <= set(tool.output_schema["required"])
    assert "--allow-run" in server.error("run_study", path="study.yaml")
    assert not (server.root / "ran").exists()


def test_results_and_archives_are_listed_in_pages(server):
    first = server.call("list_results", limit=5)
    second = server.call("list_results", limit=5, offset=first["page"]["next_offset"])
    assert "next_offset" not in second["page"]
    found = {row["path"]: row for row in first["results"] + second["results"]}
    faulty = {f"faulty/{name}" for name in ("changed", "indirect", "linked")}
    assert set(found) == {BANKS, DEMO, PAGERANK, "demo.tar.xz", "other.tar.xz", *faulty}
    assert first["page"]["totals"] == {"results": 8}
    assert found[BANKS]["variants"] == ["unpadded", "padded", "more-barriers"]
    assert found[BANKS]["claims"] == {"conflicts": "supported"}
    assert "H100" in found[PAGERANK]["evidence"]
    assert set(found["other.tar.xz"]) == set(found["faulty/linked"]) == {"path", "problem"}
    assert "outside the root" in found["faulty/linked"]["problem"]


def test_verdicts_are_those_of_claims_json_which_they_cite(server):
    reply, stated = server.call("verdicts", path=BANKS), (server.root / BANKS / "claims.json").read_bytes()
    assert reply["artifacts"][0] == {"path": f"{BANKS}/claims.json", "sha256": sha256(stated)}
    assert [row["ratio"] for row in reply["comparisons"]] == [row["ratio"] for row in json.loads(stated)["comparisons"]]
    assert reply["gates_passed"] and reply["claims"][0]["verdict"] == "supported"


@pytest.mark.parametrize("name", ["unpadded.sqlite", "kernels.json"])
def test_a_file_is_diagnosed_as_the_command_line_does(server, capsys, name):
    assert main(["diagnose", str(server.root / name), "--json"]) == 0
    whole, reply = json.loads(capsys.readouterr().out), server.call("diagnose", path=name, detail=True)
    assert reply["artifacts"] == [{"path": name, "sha256": sha256((server.root / name).read_bytes())}]
    if whole["kind"] == "timeline":
        assert reply["detail"] == whole
        assert (reply["window_ns"], reply["next_scope"]) == (whole["window_ns"], whole["next_scope"])
    else:
        assert [each["detail"] for each in reply["kernels"]] == whole["kernels"]
        assert reply["kernels"][0]["findings"][0]["cause"] == "bank_conflicts"


def test_a_diagnosis_in_an_archive_is_short_and_cites_the_archive_and_its_member(server):
    reply = server.call("diagnose", path=PAGERANK, limit=1)
    (finding,) = reply["findings"]
    assert (reply["subject"], finding["cause"], reply["page"]["next_offset"]) == ("baseline", "blocking_sync", 1)
    assert "cudaMemcpyAsync" in finding["where"][0]["dependency"]
    assert len(json.dumps(reply)) < 2500
    with tarfile.open(server.root / PAGERANK) as tar:
        for cited in reply["artifacts"]:
            assert cited["sha256"] == sha256((server.root / cited["path"]).read_bytes())
            assert cited["member_sha256"] == sha256(tar.extractfile(f"pagerank/{cited['member']}").read())


def test_the_change_between_two_traces_is_put_down_to_the_kernel_that_was_fixed(server):
    split = server.call("diagnose", path="inner.sqlite", against="unpadded.sqlite", range="gpuwhy-repetition")[
        "against"
    ]
    assert split["by_cause"][0]["name"] == "kernel"
    assert "transpose" in split["by_kernel"][0]["name"] and split["by_kernel"][0]["change_ns"] < 0


def test_a_given_step_time_is_the_new_side_of_a_comparison(server):
    given = {"path": "inner.sqlite", "against": "unpadded.sqlite", "range": "gpuwhy-repetition"}
    step_ns = round(0.97 * server.call("diagnose", **given)["against"]["untraced_ns"][1])
    assert server.call("diagnose", **given, step_time=f"{step_ns}ns")["against"]["untraced_ns"][1] == step_ns


def test_stats_of_a_variant_sum_its_own_capture(server):
    (row,) = server.call("stats", path=BANKS, variant="padded")["rows"]
    with closing(sqlite3.connect(f"file:{server.root / 'padded.sqlite'}?immutable=1", uri=True)) as trace:
        summed = trace.execute("SELECT count(*), sum(end - start) FROM CUPTI_ACTIVITY_KIND_KERNEL").fetchone()
    assert (row["Instances"], row["Total Time (ns)"]) == summed


def test_a_kernels_finding_quotes_the_line_with_the_planted_conflict(server):
    reply = server.call("kernel_findings", path=BANKS)
    top = reply["findings"][0]
    assert (reply["kernel"], top["cause"]) == ("transpose", "bank_conflicts")
    assert top["where"][0]["source"].endswith("= tile[threadIdx.x][y];")
    assert 0 < top["end_to_end_saving"] < top["saving"]
    assert server.call("kernel_findings", path="kernels.json")["findings"][0]["saving"] == pytest.approx(top["saving"])


def test_hot_lines_share_out_the_samples_that_ncu_counted(server):
    (launch,) = json.loads((server.root / "kernels.json").read_text())["kernels"]
    counted = {}
    for each in launch["instructions"]:
        counted[each["line"]] = counted.get(each["line"], 0) + each["counters"].get("smsp__pcsamp_sample_count", 0)
    reply = server.call("hot_instructions", path=BANKS, by="line", limit=200)
    assert {hot["line"]: hot["samples"] for hot in reply["hot"]} == {line: n for line, n in counted.items() if n}
    assert sum(stall["share"] for stall in reply["stalls"]) == pytest.approx(1)
    assert "shared memory" in reply["stalls"][0]["meaning"]
    (hot,) = server.call("hot_instructions", path="kernels.json", reason="short_scoreboard", limit=1)["hot"]
    assert hot["waits_for"]["sass"].split()[0] in ("LDS", "S2R", "LDC", "S2UR")
    assert hot["samples"] == max(
        each["counters"].get("smsp__pcsamp_warps_issue_stalled_short_scoreboard", 0) for each in launch["instructions"]
    )


def test_a_folder_of_samples_is_weighted_by_the_share_sampled(server):
    assert "outside the root" in server.error("hot_instructions", path="faulty/sampled")
    reply = server.call("hot_instructions", path="sampled")
    assert [(hot["offset"], hot["share"]) for hot in reply["hot"]] == [(16, 0.8), (0, 0.2)]
    assert [each["path"] for each in reply["artifacts"]] == ["sampled/slices/100-1.json", "sampled/slices/200-1.json"]


def test_in_an_ncu_report_a_stall_is_blamed_on_the_load_that_it_waits_for(server):
    reply = server.call("hot_instructions", path="sample.ncu-rep", limit=1)
    assert reply["stalls"][0]["reason"] == "long_scoreboard"
    assert reply["hot"][0]["sass"].startswith("DADD") and reply["hot"][0]["waits_for"]["sass"].startswith("LDG")


def test_sass_is_grouped_by_line_and_its_pages_hold_each_instruction_once(server):
    (line,) = server.call("sass", path=BANKS, variant="more-barriers", line=15)["lines"]
    assert "__syncthreads" in line["source"] and sum("BAR.SYNC" in text for text in line["sass"]) == 3
    pages = [server.call("sass", path="kernels.json", offset=offset, limit=30) for offset in (0, 30)]
    offsets = sorted(int(text.split()[0], 16) for page in pages for line in page["lines"] for text in line["sass"])
    assert offsets == list(range(0, 16 * pages[0]["page"]["totals"]["instructions"], 16))
    assert pages[0]["answers"]["spills"]["verdict"] == "no" and "answers" not in pages[1]


def test_a_kernel_that_was_not_profiled_has_its_listing(server):
    reply = server.call("sass", path=PAGERANK, kernel="scale")
    assert reply["artifacts"][0]["member"].endswith(".sass")
    assert any("LDG" in text for line in reply["lines"] for text in line["sass"])
    assert "spmv" in reply["other_kernels"]


def test_a_claims_evidence_leads_to_commands_and_to_files_with_their_checksums(server):
    reply = server.call("claim_evidence", path="demo.tar.xz", claim="cache")
    assert reply["sound"] and reply["verdict"] == "inconclusive" and reply["measurements"][0]["kind"] == "saving"
    jobs = server.call("claim_evidence", path=DEMO, claim="cache", part="jobs")["jobs"]
    timing = next(job for job in jobs if job["folder"] in reply["measurements"][0]["steps"])
    assert all("work.sh" in command for command in timing["commands"]) and timing["commands"]
    listed = server.call("claim_evidence", path=DEMO, claim="cache", part="files", limit=200)["files"]
    listed = [file for file in listed if not file["withheld"]]
    assert any("block-" in file["path"] for file in listed)
    assert all(file["sha256"] == sha256((server.root / DEMO / file["path"]).read_bytes()) for file in listed)


def test_results_compared_with_their_own_archive_are_unchanged_and_a_warning_says_why(server):
    reply = server.call("compare", old="demo.tar.xz", new=DEMO, threshold=0.1)
    assert reply["passed"] and reply["threshold"] == 0.1
    assert [row["ratio"] for row in reply["comparisons"]] == pytest.approx([1, 1])
    assert any("share timed processes" in warning for warning in reply["warnings"])


def test_verify_derives_the_results_again_and_holds_them_to_a_published_checksum(server):
    published = sha256((server.root / DEMO / "manifest.json").read_bytes())
    reply = server.call("verify", path="demo.tar.xz", expect=published.upper())
    assert reply["passed"] and reply["derived"] > 0 and reply["artifacts"][0]["member_sha256"] == published
    assert not server.call("verify", path=DEMO, expect="0" * 64)["passed"]


def test_a_changed_file_gives_no_figure_and_no_verdict(server):
    (problem,) = server.call("verify", path="faulty/changed")["problems"]
    assert "block-" in problem["path"] and problem["claims"] == ["cache", "instant"]
    chain = server.call("claim_evidence", path="faulty/changed", claim="cache")
    assert not chain["sound"] and "verdict" not in chain and chain["problems"][0]["path"] == problem["path"]
    assert "has changed" in server.error("verdicts", path="faulty/changed")
    assert "has changed" in server.error("compare", old=DEMO, new="faulty/changed")


@pytest.mark.parametrize(
    "path",
    [
        "{outside}/demo",
        "{outside}/absent",
        "../root-beside/demo",
        "results/../../root-beside/demo",
        "out/demo",
        "linked.cu",
        "faulty/linked",
        "faulty/linked/manifest.json",
        "faulty/indirect",
    ],
)
def test_every_tool_refuses_a_path_that_leads_outside_the_root(server, path):
    path = path.format(outside=server.outside)
    calls = [(tool, {"path": path, **others}) for tool, others in OF_ONE_PATH.items()]
    calls += [("compare", {"old": path, "new": DEMO}), ("diagnose", {"path": "padded.sqlite", "against": path})]
    if path == "out/demo":
        calls.append(("compare", {"old": DEMO, "new": path}))
    for tool, arguments in calls:
        if not (tool == "list_results" and path.startswith("faulty")):  # it lists those, and reads no link in them
            assert "leads outside the root" in server.error(tool, **arguments), tool


def test_what_a_file_names_is_read_only_under_the_root(server):
    reply = server.call("sass", path="planted.sass")
    assert {Path(line["file"]).name: line.get("source") for line in reply["lines"]} == {
        "secret.cu": None,
        "linked.cu": None,
        "own.cu": "return;",
    }
    assert "planted.ptx: this leads outside the root" in server.error("sass", path="planted.cubin")


@pytest.mark.parametrize(
    ("tool", "arguments", "start"),
    [
        ("diagnose", {"path": "absent.sqlite"}, "absent.sqlite: no such file; give an Nsight Systems report"),
        ("diagnose", {"path": "own.cu"}, "own.cu: not a trace that gpuwhy reads"),
        ("diagnose", {"path": "loop/../out/demo"}, "loop/../out/demo: its links form a loop"),
        ("diagnose", {"path": "pipe"}, "pipe: not a plain file"),
        ("diagnose", {"path": "a\0b"}, "'a\\x00b' is not a path"),
        ("diagnose", {"path": "padded.sqlite", "range": "nope"}, 'padded.sqlite: there is no range "nope"'),
        ("diagnose", {"path": "padded.sqlite", "variant": "a"}, "padded.sqlite: `variant` and `case` are for"),
        ("diagnose", {"path": DEMO, "variant": "cache"}, f'{DEMO}: there is no variant "cache"; did you mean "cached"'),
        ("diagnose", {"path": DEMO}, f"{DEMO}: baseline has no capture"),
        ("diagnose", {"path": "kernels.json", "rule": "x.py"}, 'diagnose has no argument "rule"'),
        ("diagnose", {}, "diagnose needs `path`"),
        ("stats", {"path": DEMO, "limit": 0}, "stats: `limit` can't be 0"),
        ("stats", {"path": DEMO, "report": "api_sum"}, 'there is no report "api_sum"; did you mean "cuda_api_sum"?'),
        ("kernel_findings", {"path": "kernels.json", "kernel": "t"}, 'kernels.json: there is no kernel "t"'),
        ("kernel_findings", {"path": "kernels.json", "launch": 1}, "kernels.json: there is no launch 1"),
        ("hot_instructions", {"path": DEMO}, f"{DEMO}: baseline has no kernel profile"),
        ("sass", {"path": "kernels.json", "line": 99}, "kernels.json: no instruction comes from there"),
        ("claim_evidence", {"path": DEMO, "claim": "cash"}, f'{DEMO}: there is no claim "cash"; did you mean "cache"?'),
        ("verify", {"path": DEMO, "expect": "abc"}, "`expect` takes the 64 hexadecimal digits"),
        ("diagnos", {}, 'there is no tool "diagnos"; did you mean "diagnose"?'),
    ],
)
def test_bad_input_gets_a_sentence(server, tool, arguments, start):
    assert server.error(tool, **arguments).startswith(start)


def test_the_command_line_loads_the_sdk_only_to_serve_and_refuses_a_root_that_is_no_folder(tmp_path):
    code = "import sys; from gpuwhy.cli.main import main; print(main(sys.argv[1:]), 'mcp' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, "mcp", "--root", "absent"], cwd=tmp_path, capture_output=True)
    assert done.stdout == b"2 False\n" and b"absent: no such folder" in done.stderr
