"""A real server on loopback, with worker processes, started and stopped by gpuwhy."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from gpuwhy.errors import INTERRUPTED, GpuwhyError
from gpuwhy.formats.traces import nsys_sqlite
from gpuwhy.toolchain import tools
from support import project as projects

SERVER = (Path(projects.__file__).parent / "web_server.py").read_text()
REQUESTS = 4  # in one load


def study(quirks="", load="", server="", top="device: cpu", timing="processes: 2, warmups: 1, repetitions: 2"):
    return f"""\
{top}
timing: {{{timing}}}
server:
  start: python3 web.py serve {{port}} {quirks}
  ready: http://127.0.0.1:{{port}}/health
  load: python3 web.py load {{port}} {load}
  {server}
gate: {{compare: stdout, expected: squares.txt}}
variants:
  baseline: {{}}
"""


def lines(project, name):
    path = project.folder / name
    return path.read_text().splitlines() if path.exists() else []


def survivors(project):
    """The processes that still run in the study's folder, which includes those of nsys."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").readlink() == project.folder:
                found.append((process / "cmdline").read_text())
        except OSError:
            continue
    return found


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def served(stand_ins):
    stand_ins.write("web.py", SERVER)
    stand_ins.write("squares.txt", "0\n1\n4\n9\n")
    yield stand_ins
    assert survivors(stand_ins) == []


@pytest.fixture
def real_nsys(served, monkeypatch):
    monkeypatch.setenv("PATH", os.environ["PATH"].partition(os.pathsep)[2])
    monkeypatch.delenv("LD_LIBRARY_PATH")
    tools.find.cache_clear()
    return served


def gate(project):
    return project.evidence("gate/*/*/gate.json")[-1]


def test_two_servers_are_compared_by_the_times_that_their_load_reports(served):
    slow = "  slow: {server: {start: 'python3 web.py serve {port} slow'}}\n"
    served.measure(study(load="reports", timing="processes: 3, warmups: 1, repetitions: 2") + slow, "report")
    (comparison,) = served.json("claims.json")["comparisons"]
    assert comparison["ratio"] > 2
    for block in served.evidence("timing/*/*/block-*.json"):
        timed = next(each for each in block["processes"] if each["variant"] == "slow")
        assert (len(timed["warmups"]), len(timed["repetitions"])) == (1, 2)
        assert all(each["wall_ns"] > REQUESTS * 30e6 for each in timed["repetitions"])
    assert lines(served, "events").count("stopped gracefully") == 2 + 2 * 3  # a fresh server for each process
    assert "web.py serve {port}" in (served.results / "report.md").read_text()


def test_commands_can_check_readiness_warm_up_and_stop(served):
    own = "\n  ".join(
        f"{key}: python3 web.py get {{port}} /{path}" for key, path in (("warmup", "warm"), ("stop", "quit"))
    )
    text = study(server=own).replace("http://127.0.0.1:{port}/health", "python3 web.py get {port} /health")
    served.measure(text, "timing")
    load = [f"/square/{number}" for number in range(REQUESTS)]
    assert lines(served, "events")[-11:] == ["/warm", *load, *load, "/quit", "stopped gracefully"]


def test_a_wrong_answer_in_any_load_fails_the_gate(served):
    served.measure(study("wrong-once"), "claims")
    assert gate(served)["status"] == "passed"
    faults = [each["fault"] for block in served.evidence("timing/*/*/block-*.json") for each in block["processes"]]
    assert len(faults) == 1
    assert "10" in faults[0]


def test_a_load_sweeps_once_for_each_server(served):
    served.measure(study(load="reports", timing="processes: 2, repetitions: 2, sweep: {loads: [5, 10]}"), "timing")
    for block in served.evidence("timing/*/*/block-*.json"):
        assert [each["load"] for each in block["processes"][0]["sweep"]] == [5, 10]


@pytest.mark.parametrize(
    ("quirks", "setting", "message"),
    [
        ("dies-at-start", "", r"exited with status 1 before it was ready\. Its log ends:\n  no such model"),
        ("never-ready daemon", "ready_timeout_s: 1.5", r"not ready in 1\.5 s \(`ready_timeout_s`\).* status 503"),
        (
            "ignores-stop daemon",
            "stop_timeout_s: 0.3",
            r"ran 0\.3 s \(`stop_timeout_s`\) after SIGTERM, so it was killed",
        ),
    ],
)
def test_a_server_that_misbehaves_is_named_in_the_error(served, quirks, setting, message):
    with pytest.raises(GpuwhyError, match=f'study.yaml: the server of "baseline" .*{message}'):
        served.measure(study(quirks, server=setting), "gate")
    assert lines(served, "pids")


def test_a_server_that_goes_to_the_background_is_refused_and_ended(served):
    served.write("start.sh", 'setsid python3 web.py serve "$1" &\n')
    with pytest.raises(GpuwhyError, match="`start` must stay in the foreground"):
        served.measure(study().replace("python3 web.py serve", "sh start.sh"), "gate")


def test_a_server_that_dies_under_its_load_fails_the_gate_with_its_last_words(served):
    served.measure(study("dies-under-load daemon"), "gate")
    assert re.match(r"the server was killed by signal 9 .* under its load: out of memory", gate(served)["detail"])


def test_a_load_that_hangs_is_stopped_with_its_server(served):
    served.measure(study("daemon", load="hangs", top="device: cpu\ntimeout_s: 1"), "gate")
    assert gate(served)["detail"] == "the `load` command was stopped at its time limit of 1 s (`timeout_s`)"


def test_a_port_that_is_taken_is_refused_and_nothing_is_sent_to_it(served):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with pytest.raises(GpuwhyError, match=f"another process listens on port {port}"):
            served.measure(study(server=f"port: {port}"), "gate")
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()
    assert not lines(served, "pids")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_server_does_not_outlive_its_job(served, number):
    served.measure(study("daemon never-ready"), "build")
    slot = served.plan.slot(served.plan.at("gate")[0])
    (build,) = served.results.glob("jobs/build/*/build.json")
    command = [sys.executable, "-m", "gpuwhy", "stage", "gate", slot / "settings.json", "--reads", build]
    command += ["--log", slot / "log.txt"]
    with subprocess.Popen(command) as job:
        wait_for(lambda: len(set(lines(served, "pids"))) == 4)
        job.send_signal(number)
        try:
            assert job.wait(60) == (-number if number == signal.SIGKILL else INTERRUPTED)
        finally:
            job.kill()
    wait_for(lambda: not survivors(served))
    assert not (slot / "done.json").exists()


def test_real_nsys_captures_both_workers_after_the_warm_up(real_nsys):
    top = "capture: {trace: [osrt], options: [--osrt-threshold=100000, --force-overwrite=true]}"
    with pytest.raises(GpuwhyError, match="it has no kernel"):  # there is no GPU, but the trace is kept
        real_nsys.measure(study("slow", server="warmup: python3 web.py get {port} /warm", top=top), "capture")
    (attempt,) = real_nsys.results.glob("live/capture/*/attempt-1")
    trace = nsys_sqlite.read(attempt / "trace.sqlite")
    ranges = [(trace.strings[row["name"]], row["process"]) for row in trace.ranges.to_pylist()]
    assert "/warm" in lines(real_nsys, "events")
    assert "warm" not in dict(ranges)
    assert list(Counter(process for name, process in ranges if name == "square").values()) == [REQUESTS // 2] * 2
    commands = {command[1]: command for command in real_nsys.json(attempt / "job.json")["commands"]}
    assert {"--osrt-threshold=100000", "--trace=cuda,nvtx,osrt"} <= set(commands["launch"])
    assert "--force-overwrite=true" in commands["start"]
    assert lines(real_nsys, "events")[-1] == "stopped gracefully"


def test_a_server_that_dies_under_real_nsys_leaves_no_session(real_nsys):
    real_nsys.write(
        "start.sh", '[ $GPUWHY_MODE = capture ] && quirk=dies-under-load\nexec python3 web.py serve "$1" $quirk'
    )
    text = study(server="warmup: python3 web.py get {port} /warm", top="").replace(
        "python3 web.py serve", "sh start.sh"
    )
    with pytest.raises(GpuwhyError, match=r"under nsys, the server .* under its load"):
        real_nsys.measure(text, "capture")
    (attempt,) = real_nsys.results.glob("live/capture/*/attempt-1")
    (session,) = set(re.findall(r"gpuwhy-[0-9a-f]{12}", (attempt / "log.txt").read_text()))
    listed = subprocess.run([tools.require("nsys", "test").path, "sessions", "list"], capture_output=True, text=True)
    assert session not in listed.stdout


def test_an_option_that_nsys_refuses_is_named(real_nsys):
    with pytest.raises(GpuwhyError, match="--no-such-option"):
        real_nsys.measure(study(top="capture: {options: [--no-such-option=1]}"), "capture")


def test_a_servers_capture_is_diagnosed_with_its_limits_stated(served):
    served.measure(study(top=""), "report")
    assert "can't tell waiting for a request" in served.limits
    assert served.evidence("capture/*/*/capture.json")[0]["warmed"]
