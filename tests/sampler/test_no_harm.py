"""The sampler beside a program's threads, graphs and failures. The stand-in aborts on what would harm a real one."""

import re
import signal
import sys
from pathlib import Path

import pytest
from gpuwhy.analysis.samples import folder
from gpuwhy.formats import samples
from support.sampling import BUSY, FAR, LINES, OFTEN, stalls

pytestmark = pytest.mark.usefixtures("started")


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"FAKE_ENABLE_ERROR": "35"}, "may not read the GPU's counters"),
        ({"FAKE_SUBSCRIBE_ERROR": "39"}, "another profiler is attached"),
        ({"FAKE_ENABLE_ERROR": "27"}, "can't sample this GPU"),
        ({"FAKE_VERSION": "21"}, "the program's own CUPTI"),
        ({"FAKE_ENABLE_ERROR": "999"}, "cuptiPCSamplingEnable failed"),
    ],
)
def test_a_refusal_is_said_once_for_all_processes_and_they_run_on(run, capsys, env, words):
    twice = ["sh", "-c", '"$@" && "$@"; exit 7', "sh"]
    out, (said,) = run(
        "start stop start stop start stop say done",
        "--mode",
        "range",
        "--overhead",
        "99%",
        under=twice,
        status=7,
        **env,
    )
    assert out == "done\ndone\n" and words in said
    assert words in stalls(capsys, run.folder, status=2)


def test_another_injected_profiler_is_left_alone(run):
    echo = ["sh", "-c", "echo $CUDA_INJECTION64_PATH"]
    out, (said,) = run("", under=echo, CUDA_INJECTION64_PATH="theirs.so")
    assert out == "theirs.so\n" and "another profiler" in said


def test_with_the_real_cupti_and_no_driver_the_program_runs_on(run):
    script = "import ctypes, os; print(ctypes.CDLL(os.environ['CUDA_INJECTION64_PATH']).InitializeInjection())"
    out, said = run("", under=[sys.executable, "-c", script], LD_LIBRARY_PATH="", CUDA_VISIBLE_DEVICES="")
    assert out == "1\n" and len(said) <= 1


def test_a_disk_that_takes_no_more_stops_the_sampler_and_not_the_program(run, built):
    limited = ["sh", "-c", 'ulimit -f 1; exec "$@"', "sh"]
    script = f"{built.load} start {built.emit('FMUL', FAR, 1, instructions=500)} stop start stop say done"
    out, (said,) = run(script, "--mode", "range", under=limited)
    assert out == "done\n" and "can't write into" in said
    assert [path.name for path in run.folder.rglob("*") if path.is_file()] == ["warning.txt"]


def test_signals_and_their_dispositions_are_the_program_s_own(run):
    with run.start("say ready sleep 100000", "--mode", "always") as program:
        program.stdout.readline()
        ignored = int(re.search(r"SigIgn:\s*(\w+)", Path(f"/proc/{program.pid}/status").read_text())[1], 16)
        program.terminate()
    assert program.returncode == -signal.SIGTERM
    assert not ignored & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1)


def test_no_window_opens_or_closes_during_a_capture_and_none_outlives_its_context(run, built):
    # A window that yields to a capture waits for seconds, so the program waits for each one that is counted.
    captures = "begin-capture sleep 30 end-capture sleep 7 " * 8
    script = f"await-window {captures} await-gap " * 3 + "await-window fork destroy"
    assert run(script, "--overhead", "99%", "--window", "0.005", FAKE_CALL_MS="5") == ("", [])
    assert len(samples.slice_files(run.folder)) >= 4


@pytest.mark.parametrize("mode", ["windows", "always", "range"])
def test_no_window_opens_or_closes_while_another_thread_is_in_a_launch(run, mode):
    """With the real CUPTI, neither would ever return."""
    each = {"windows": "await-window await-gap ", "always": "create await-gap await-window ", "range": "start stop "}
    options = ("--mode", mode, "--overhead", "99%", "--window", "0.01", "--slice", "0.01")
    assert run(f"launch 3 3000 {each[mode] * 4} join", *options, FAKE_CALL_MS="10") == ("", [])
    assert len(samples.slice_files(run.folder)) >= 4


@pytest.mark.parametrize(
    ("before", "state"),
    [
        (BUSY, "detached"),
        ("launch 1 5000", "attached"),
        (f"begin-capture end-capture {BUSY}", "attached"),
        (f"create {BUSY}", "attached"),
    ],
)
def test_between_windows_cupti_leaves_a_program_that_launches_much_in_one_context_with_no_graphs(run, before, state):
    script = f"{before} await-window await-gap sleep 1000 say-attached join"
    assert run(script, "--overhead", "0.5%", "--window", "0.1") == (f"{state}\n", [])


def test_cupti_leaves_with_no_context_enabled(run):
    """The real one would leak each one's buffers."""
    script = f"launch 3 0 await-detached {'await-window await-detached ' * 2} say-leaks join"
    assert run(script, *OFTEN) == ("3 attachments, 0 contexts leaked\n", [])


def test_a_context_and_a_module_that_came_while_cupti_was_detached_are_found(run, built, capsys):
    away = f"{BUSY} await-window await-detached join destroy create {built.load}"
    assert run(f"{away} {BUSY} await-window {built.emit('FMUL', FAR, 5)} sleep 20 join", *OFTEN) == ("", [])
    assert stalls(capsys, run.folder, "--json")["kernels"][0]["lines"][0]["line"] == LINES["USE"]


def test_a_capture_that_shows_only_as_the_gate_shuts_is_not_broken(run):
    assert run("await-window slow-captured-launch 300 sleep 100 end-capture await-gap", *OFTEN) == ("", [])


def test_another_process_s_window_is_outwaited(run):
    assert run("await-window", "--overhead", "50%", FAKE_BUSY_MS="700") == ("", [])


def test_a_module_that_is_loaded_between_windows_gets_its_samples(run, built):
    script = f"await-window await-gap sleep 5 {built.load} await-window {built.emit('FMUL', FAR, 5)}"
    assert run(script, "--overhead", "30%", "--window", "0.2") == ("", [])
    assert folder.read(run.folder).stalls().samples == 5


def test_counters_that_another_process_holds_are_not_started(run):
    out, (said,) = run("start stop say done", "--mode", "range", FAKE_BUSY_TIMES="99")
    assert out == "done\n" and "holds the GPU's counters" in said


def test_cupti_leaves_when_sampling_has_failed(run):
    out, _ = run("launch 1 100 await-detached join say done", "--mode", "always", FAKE_ENABLE_ERROR="35")
    assert out == "done\n"


# These come last, so that their programs wait while the tests above run.
def waiting(*scripts, options):
    return pytest.mark.parametrize(
        "waited", [(script, *options) for script in scripts], indirect=True, ids=lambda _: ""
    )


@waiting("launch-until-next say done", options=("--window", "0.01"))
def test_a_thread_that_a_call_under_way_waits_for_is_let_through_the_gate(waited):
    assert (waited.out, waited.said) == ("done\n", [])
    assert not samples.slice_files(waited.folder)


@waiting(
    f"{BUSY} await-window await-detached join "
    "begin-capture await-attached sleep 20 captured-launch sleep 3200 end-capture "
    f"{BUSY} await-window await-gap sleep 50 say-attached join",
    options=OFTEN,
)
def test_a_capture_that_began_while_cupti_was_detached_is_not_broken(waited):
    assert (waited.out, waited.said) == ("attached\n", [])


@waiting(
    *(
        f"{BUSY} await-window sleep 50 join await-gap sleep 100 {meanwhile} launch 1 5000 await-window join"
        for meanwhile in ("sleep 7500", "begin-capture end-capture")
    ),
    # At a higher overhead the wait for the first window could pay for it, and the second would follow at once.
    options=("--overhead", "1.5%", "--window", "0.1"),
)
def test_a_leave_that_no_call_carried_out_is_taken_back(waited):
    assert (waited.out, waited.said) == ("", [])
    assert len(samples.slice_files(waited.folder)) == 2


@waiting("await-window queue 10800 sleep 200 destroy-regardless sleep 1500 say done", options=OFTEN)
def test_a_window_that_waits_for_a_long_kernel_is_not_closed_on_a_context_that_has_gone(waited):
    (said,) = waited.said
    assert waited.out == "done\n" and "destroyed before its window could close" in said
