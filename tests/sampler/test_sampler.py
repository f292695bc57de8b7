"""What the sampler records, and how it is read. Every sample here is synthetic."""

import json
import os
import re
import statistics
import subprocess
import time
from itertools import pairwise

import pytest
from gpuwhy import files
from gpuwhy.analysis.samples import folder
from gpuwhy.cli.main import main
from gpuwhy.collect import sampling
from gpuwhy.formats import samples
from gpuwhy.toolchain import gpu, tools
from support import pprof, synthetic
from support.project import InProcess
from support.sampling import BARRIER, FAKE, FAR, LINES, NEAR, OFTEN, WAIT, stalls


@pytest.fixture
def planted(run, built):
    emits = [built.emit("FMUL", FAR, 6000), built.emit("FADD", NEAR, 3000), built.emit("LDS", BARRIER, 1000)]
    script = f"{built.load} {built.emit('STG', WAIT, 1)} start {' '.join(emits)} stop {built.emit('STG', WAIT, 1)}"
    assert run(script, "--mode", "range", FAKE_DROPPED="100") == ("", [])
    return run.folder


def test_each_stall_is_put_on_its_line_and_blamed_on_the_instruction_that_it_waits_for(planted, capsys):
    found = stalls(capsys, planted, "--json")
    (kernel,) = found["kernels"]
    assert (kernel["name"], found["samples"], found["dropped"]) == ("gather", 10_000, 300)
    assert [(row["reason"], row["share"], row["line"], row["waits_for"]["line"]) for row in kernel["lines"]] == [
        ("long_scoreboard", pytest.approx(0.6), LINES["USE"], LINES["LOAD"]),
        ("short_scoreboard", pytest.approx(0.3), LINES["SUM"], LINES["SHARED"]),
        ("barrier", pytest.approx(0.1), LINES["SHARED"], LINES["BARRIER"]),
    ]
    text = stalls(capsys, planted)
    assert f"60.0%  stalls.cu:{LINES['USE']}: waiting for global or local memory (long_scoreboard)" in text
    assert "The GPU dropped 300 samples, 2.9% of all" in text


def test_pprof_opens_the_export_with_its_lines_and_its_stall_labels(planted, capsys, tmp_path):
    stalls(capsys, planted, "--pprof", tmp_path / "out.pb.gz")
    assert pprof.find(), "run `make pprof`"

    def opened(*options):
        return subprocess.check_output(
            [pprof.find(), "-sample_index=samples", *options, tmp_path / "out.pb.gz"], text=True
        )

    assert re.search(rf"6000 +60.00% .* gather \S*stalls.cu:{LINES['USE']}\n", opened("-top", "-lines"))
    assert re.search(r"3000(.0)? \( ?30.00%\): short_scoreboard", opened("-tags"))
    assert "accounting for 1000, 10.00% of 10000 total" in opened("-top", "-tagfocus=stall=barrier")


def test_windows_are_weighted_by_the_share_sampled_and_a_killed_program_keeps_them(run, built, capsys, tmp_path):
    window = f"await-window {built.emit('FMUL', FAR, 10)} await-gap"
    script = f"{built.load} {window} {window} {window} say open await-window sleep 100000"
    with run.start(script, "--overhead", "30%", "--window", "0.3", FAKE_CALL_MS="40") as program:
        assert program.stdout.readline() == "open\n"
        assert stalls(capsys, run.folder, "--json")["samples"] >= 20  # while it runs
        while len(samples.slice_files(run.folder)) < 3:
            time.sleep(0.01)
        program.kill()
    slices = list(samples.read_each(samples.slice_files(run.folder), []))[:3]
    assert all(abs(a.end_ns - b.start_ns) < 1e7 for a, b in pairwise(slices))
    assert all(each.cost_ns >= 80e6 + 0.3 * each.sampled_ns for each in slices)  # a start and a disable
    weights = [(each.end_ns - each.start_ns) / each.sampled_ns for each in slices]
    assert weights[0] > 1.5
    assert stalls(capsys, run.folder, "--json")["cycles"] == pytest.approx(10 * 2**18 * sum(weights))


def controlled(built, *arguments):
    """When each window opens, and what its calls take."""
    if not (program := built.place / "controlled").exists():
        subprocess.run(["g++", f"-I{sampling.SOURCE.parent}", FAKE / "controlled.cpp", "-o", program], check=True)
    printed = subprocess.check_output([program, *map(str, arguments)], text=True)
    return [tuple(map(float, line.split())) for line in printed.splitlines()]


@pytest.mark.parametrize(
    ("overhead", "calls_s", "later_calls_s", "launches"),
    [(0.01, 0.5, 0.5, 0), (0.01, 0.02, 2, 0), (0.05, 2, 0.02, 0), (0.01, 0.1, 0.1, 2500)],
)
def test_the_controller_steers_to_the_overhead_whatever_the_calls_cost(
    built, overhead, calls_s, later_calls_s, launches
):
    windows = controlled(built, overhead, calls_s, later_calls_s, 80, launches, 0)
    for half in (windows[:40], windows[40:]):
        cost_s = sum(calls + 0.3 * 0.5 for _, calls in half[5:-1])
        assert 0.8 * overhead < cost_s / (half[-1][0] - half[5][0]) + launches * 1.5e-6 <= overhead
        gaps = [b - a for (a, _), (b, _) in pairwise(half[5:])]
        assert statistics.stdev(gaps) > 0.2 * statistics.mean(gaps)


def test_windows_that_cupti_returns_for_grow_rare_so_that_its_leak_stays_small(built):
    opened_s = [start_s for start_s, _ in controlled(built, 0.01, 0.21, 0.21, 600, 0, 500)]
    assert opened_s[30] == pytest.approx(30 * 40, rel=0.05)
    assert sum(start_s < 86_400 for start_s in opened_s) == pytest.approx(195, abs=5)
    assert sum(start_s < 365 * 86_400 for start_s in opened_s) == pytest.approx(465, abs=5)
    assert opened_s[-1] - opened_s[-51] == pytest.approx(50 * 40, rel=0.05)  # once it stays


def test_no_window_stands_for_the_time_with_no_context(run):
    before_ns = time.time_ns()
    run("destroy sleep 1500 create await-window", *OFTEN)
    (only,) = samples.read_each(samples.slice_files(run.folder), [])
    assert only.start_ns > before_ns + 1.5e9


def test_always_on_sampling_has_the_first_kernel_and_the_last_records_of_each_context(run, built):
    """CUPTI hands over one range a call, and its last records only as it is disabled."""
    kernels = f"{built.emit('FMUL', FAR, 1, instructions=2)} end-range " * 3
    script = f"{built.load} {kernels} unload {kernels} destroy create {kernels}"
    assert run(script, "--mode", "always", FAKE_CALL_MS="30", FAKE_UNDECODED="1") == ("", [])
    slices = samples.read_each(samples.slice_files(run.folder), [])
    assert [sum(found.samples for found in each.samples) for each in slices] == [12, 6]


def test_every_range_is_drained_and_records_that_cupti_discards_are_a_limit(run, built):
    kernels = f"{built.emit('FMUL', FAR, 1, instructions=3000)} end-range " * 4
    run(f"start {kernels} stop", "--mode", "range", FAKE_UNDECODED="4100", FAKE_BUSY_TIMES="1")
    found = folder.read(run.folder).stalls()
    assert found.samples == 12_000 - 4 and "CUPTI discarded 4 records" in " ".join(found.limits)
    assert found.cycles == found.samples * 2**18  # a GPU that was busy once is no reason to give up the period


def test_several_contexts_take_turns_and_a_range_is_of_its_own(run):
    run("create await-gap await-window", "--mode", "always", "--slice", "0.01", FAKE_CALL_MS="20")
    run("create start stop", "--mode", "range")
    contexts = [files.read_json(path)["contexts"] for path in samples.slice_files(run.folder)]
    assert (contexts[0], contexts[1], contexts[-1]) == (1, 2, 1)


def test_the_kernels_of_several_contexts_are_named(run, built):
    script = f"create {built.load} launch 1 5000 await-window sleep 100 {built.emit('FMUL', FAR, 5)} join"
    assert run(script, "--window", "30") == ("", [])
    assert folder.read(run.folder).stalls().samples == 5


@pytest.mark.parametrize(("unattributed", "shares"), [(1, []), (10_000, ["50.0%"])])
def test_samples_with_no_kernel_are_stated_unless_they_round_to_nothing(planted, unattributed, shares):
    (path,) = samples.slice_files(planted)
    files.write_json(path, files.read_json(path) | {"total": 0, "dropped": 0, "unattributed": unattributed})
    assert [each.split()[0] for each in folder.read(planted).stalls().limits if "can't name" in each] == shares


def test_a_period_that_does_not_take_falls_back_to_cupti_s_own(run, built):
    assert run(f"start {built.emit('FMUL', FAR, 5)} stop", "--mode", "range", FAKE_FIXED_PERIOD="1") == ("", [])
    read = folder.read(run.folder).stalls()
    assert (read.cycles, read.kernels[0].limit) == (5 * 2**11, "its cubin was not kept")


def test_a_flood_stays_within_the_bounds_on_memory_and_disk(run, built):
    flood = f"start {built.emit('FMUL', FAR, 1, instructions=140_000)} stop "
    mine = run.folder / "slices/0-notes.txt"  # it comes once the folder is the sampler's, and sorts as the oldest
    noting = ("sh", "-c", 'echo mine >"$0"; exec "$@"', mine)
    run(f"{built.load} {flood * 3}", "--mode", "range", "--most-disk", "5M", under=noting)
    assert mine.read_text() == "mine\n"
    mine.unlink()
    assert sum(path.stat().st_size for path in run.folder.rglob("*") if path.is_file()) <= 5 << 20
    slices = list(samples.read_each(samples.slice_files(run.folder), []))
    assert [(len(each.samples), each.counts["overflowed"]) for each in slices] == [(2**17, 140_000 - 2**17)] * 2


def test_two_spans_are_compared_and_a_torn_slice_is_a_limit(run, built, capsys):
    ranges = [f"start {built.emit(*each)} stop" for each in (("FMUL", FAR, 1000), ("LDS", BARRIER, 9000))]
    run(f"{built.load} {ranges[0]} sleep 100 {ranges[1]}", "--mode", "range")
    changes = stalls(capsys, run.folder, "--span=-0.05:", "--against-span=:-0.05", "--json")["against"]["changes"]
    assert {(row["reason"], row["old_share"], row["new_share"]) for row in changes} == {
        ("barrier", 0, 1),
        ("long_scoreboard", 1, 0),
    }
    samples.slice_files(run.folder)[0].write_text('{"schema_version": 1, "gp')
    assert "1 slice can't be read" in stalls(capsys, run.folder)
    for option, words in (
        ("--span=1h:", "no sample was taken in"),
        ("--span=soon", "FROM:TO"),
        ("--kernel=gater", '"gather"?'),
    ):
        assert words in stalls(capsys, run.folder, option, status=2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "no program"),
        (["--", "no-such-program"], "can't be run"),
        (["--overhead", "0", "--", "true"], "--mode always"),
        (["--most-disk", "lots", "--", "true"], "such as 256M"),
        (["-o", FAKE, "--", "true"], "holds other things"),
    ],
)
def test_bad_options_run_nothing(options, words, capsys, monkeypatch):
    monkeypatch.setattr(os, "execvpe", pytest.fail)
    assert main(["sample", *map(str, options)]) == 2
    assert words in capsys.readouterr().err


def test_a_study_s_samples_are_a_claim_s_measurements_and_verify_derives_them_again(built, tmp_path, monkeypatch):
    program, project = synthetic.Program(), InProcess(tmp_path / "study")
    program.kernel("gather", 9000)
    project.use_synthetic_gpu(synthetic.write(tmp_path / "trace.sqlite", program))
    for name in ("PATH", "SYNTHETIC_TRACE"):
        monkeypatch.setenv(name, project.env[name])
    monkeypatch.setenv("LD_LIBRARY_PATH", str(built.place))
    monkeypatch.setattr(gpu, "find", lambda: gpu.Gpu("Synthetic GPU", "1.0", "13.0", "sm_90"))
    for name, far in (("slow", 9000), ("fast", 1000)):
        steps = f"{built.load} start {built.emit('FMUL', FAR, far)} {built.emit('LDS', BARRIER, 1000)} stop"
        project.write(f"{name}.sh", f"{built.program} {steps}\n")
    predict = [
        {"measure": "sample.share", "name": "gather", "metric": "long_scoreboard", "change": "down", "by": 0.3},
        {"measure": "sample.cycles", "metric": "barrier", "change": "down", "by": 0.5},
    ]
    claim = {"id": "far", "mechanism": "Loads.", "treatment": "fast", "least_saving": 0, "predict": predict}
    tools.find.cache_clear()
    try:
        project.measure(
            "sample: true\ncapture: {range: profiler-api}\nprofile: {most: 0}\ntiming: {processes: 2}\n"
            "variants: {slow: {command: sh slow.sh}, fast: {command: sh fast.sh}}\n"
            f"claims: {json.dumps([claim])}",
            "manifest",
        )
    finally:
        tools.find.cache_clear()
    share, cycles = project.json("claims.json")["claims"][0]["predictions"]
    assert (share["before"], share["after"]) == pytest.approx((0.9, 0.5))
    assert (share["outcome"], cycles["outcome"]) == ("holds", "contradicted")
    assert f"stalls.cu:{LINES['LOAD']}" in (project.results / "report.md").read_text().partition("Where warps wait")[2]
    assert not any(str(FAKE.parent) in path.read_text() for path in project.results.glob("live/sample/*/*/code.json"))
    assert main(["verify", str(project.results), "--strict"]) == 0
