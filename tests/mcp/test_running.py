"""One server with --allow-run, on cpu studies."""

import time
from pathlib import Path

import anyio
import psutil
import pytest
from gpuwhy.errors import FAILED
from gpuwhy.mcp import threads
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.tools import run_study
from gpuwhy.pipeline.running import Ran
from support.project import InProcess

# Its baseline took 0.2 s, in `sh work.sh slow`.
EARLIER = Path(__file__).parents[1] / "audit/archives/format-2.tar.xz"
STUDY = """\
device: cpu
timing: {processes: 4, warmups: 0, repetitions: 1}
variants:
  baseline: {command: [sh, work.sh, 42]}
  cached:   {command: [sh, work.sh, 41]}
gate: {compare: stdout}
"""
ENDLESS = """\
name: endless
device: cpu
build: {command: [sh, e.sh], outputs: [never]}
variants: {one: {command: ["true"]}}
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, connect):
    (root := tmp_path_factory.mktemp("mcp") / "root").mkdir()
    with connect(root, "--allow-run") as connected:
        yield connected


def until(holds):
    deadline = time.monotonic() + 120
    while not (found := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def edited(server, unpack):
    """The reply to a run that replaces earlier results. Its jobs run in this process, which is quicker."""
    unpack(EARLIER, server.root / "results")
    (server.root / "study.yaml").write_text(f"name: demo\n{STUDY}")
    (server.root / "work.sh").write_text('echo "$1"\n')

    async def in_process(*_):
        # A run refuses an unpacked archive. Its manifest lists this file, so it stays until the results have been read.
        (server.root / "results/demo/ro-crate-metadata.json").unlink()
        InProcess(server.root).measure(STUDY, "manifest")
        return Ran(FAILED)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "run", in_process)
        return anyio.run(run_study.run_study, Root.at(server.root), run_study.Given(path="study.yaml"), None)


def test_an_edit_in_place_is_compared_with_the_results_that_it_replaced(edited):
    (changed,) = edited.since_last_run.comparisons
    assert (changed.variant, changed.verdict) == ("baseline", "faster")
    assert "work.sh" in [each.name for each in edited.since_last_run.differences]


def test_a_run_reports_progress_and_gives_no_time_to_an_edit_that_broke_the_answer(server, edited):
    (server.root / "snakemake.py").write_text("raise SystemExit('imported from the root')\n")
    said = []

    async def on_progress(progress, _, message):
        said.append((progress, message))

    reply = server.call("run_study", path=".", on_progress=on_progress)
    assert not server.tools["run_study"].annotations.read_only_hint
    assert [step for step, _ in said] == list(range(1, len(said) + 1))
    assert said[0][1].startswith("demo: the earlier measurements still stand") and any(
        text.startswith('failed: the gate of "cached"') for _, text in said
    )
    assert not reply["gates_passed"] and reply["results"] == "results/demo"
    assert {gate["variant"]: gate["status"] for gate in reply["gates"]}["cached"] == "failed"
    assert [row["variant"] for row in reply["timings"]] == ["baseline"] and not reply["comparisons"]
    assert "since_last_run" not in reply  # nothing was timed anew
    assert 'the gate of "cached" failed' in server.error("diagnose", path="results/demo", variant="cached")


def test_cancelling_stops_the_run_and_the_studys_processes_and_the_server_goes_on(server):
    (server.root / "endless.yaml").write_text(ENDLESS)
    (server.root / "e.sh").write_text("sleep 600 & echo $! >starting; mv starting started; wait\n")
    call = server.start("run_study", path="endless.yaml")
    until(lambda: (server.root / "started").exists() or call.done())
    sleeper = psutil.Process(int((server.root / "started").read_text()))
    lineage = [sleeper, *sleeper.parents()]
    below_the_server = lineage[: next(i for i, each in enumerate(lineage) if "--allow-run" in each.cmdline())]
    assert "results" in server.call("list_results")  # reading goes on during a run
    call.cancel()
    until(lambda: all(map(has_ended, below_the_server)))
    assert "no such study file" in server.error("run_study", path="absent.yaml")


def test_a_study_that_reads_or_writes_outside_the_root_is_refused_before_it_runs(server):
    outside = server.root.parent
    study = "name: {}\ndevice: cpu\nvariants: {{one: {{command: [sh, {}]}}}}\n"
    for folder in (outside, server.root):
        (folder / "mark.sh").write_text(f"touch {outside}/ran\n")
    (outside / "beside.yaml").write_text(study.format("beside", "mark.sh"))
    (server.root / "reads.yaml").write_text(study.format("reads", "../mark.sh"))
    (server.root / "writes.yaml").write_text(study.format("writes", "mark.sh"))
    (server.root / "results").mkdir(exist_ok=True)
    (server.root / "results/writes").symlink_to(outside)
    for path in ("../beside.yaml", "reads.yaml", "writes.yaml"):
        assert "outside the root" in server.error("run_study", path=path)
    assert not (outside / "ran").exists()
    (server.root / "wrong.yaml").write_text("name: wrong\nvarients: {}\n")
    assert server.error("run_study", path="wrong.yaml").startswith("wrong.yaml:2: ")
