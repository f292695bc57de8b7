"""What a user sees of a run: on a real pseudo-terminal, and in a log."""

import io
import os
import pty
import re
import subprocess
import termios
from contextlib import suppress
from itertools import pairwise

import pytest
from gpuwhy import bundled
from gpuwhy.pipeline.display import Display
from ruamel.yaml import YAML
from support import warm
from support.project import Project

COLUMNS = 50
LINES = ["rule time_case:", "gpuwhy: [0/2] tracing a", f"gpuwhy: [1/2+] tracing {'b' * 60}; 5 s left"]


def terminal():
    screen, device = pty.openpty()
    termios.tcsetwinsize(device, (24, COLUMNS))
    return screen, device


def read_all(screen):
    shown = b""
    with suppress(OSError):  # once the last writer has gone
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    return shown.decode()


def left_on_screen(shown):
    return [re.sub(r"\x1b\[\d*m", "", line.rpartition("\r\x1b[K")[2]) for line in shown.split("\r\n")]


def run_on_terminal(folder, command, study):
    (project := Project(folder)).write("study.yaml", f"name: demo\ndevice: cpu\n{study}")
    screen, device = terminal()
    env = project.env | {"TERM": "xterm"}
    command = [*warm.python(env), *map(str, command)]
    with subprocess.Popen(command, cwd=folder, env=env, stdout=device, stderr=device) as child:
        os.close(device)
        shown = read_all(screen)
    return child.returncode, shown


def snakemake(target):
    return ["-m", "snakemake", "-s", bundled.ROOT / "workflow/Snakefile", target, "--config", "study=study.yaml"]


@pytest.mark.parametrize(
    "command", [["-m", "gpuwhy", "run", "study.yaml", "gate"], snakemake("gate")], ids=["run", "smk"]
)
def test_a_run_updates_one_line_and_leaves_only_its_end(tmp_path, command):
    status, shown = run_on_terminal(tmp_path, command, "variants: {a: {command: [echo]}}")
    assert status == 0 and "\x1b[Kgpuwhy: [1/2] checking a" in shown
    (progress,) = (line for line in left_on_screen(shown) if re.search(r"\[\d/\d\]", line))
    assert re.fullmatch(r"gpuwhy: \[2/2\] done in \d+ s", progress) and "rule gate_subject" not in shown


def test_under_snakemake_an_error_has_its_own_lines_and_the_log_keeps_every_job(tmp_path):
    study = "build: {command: 'false', outputs: [app]}\nvariants: {a: {command: [echo]}}"
    status, shown = run_on_terminal(tmp_path, snakemake("build"), study)
    starts = {" ".join(line.split()[:2]) for line in left_on_screen(shown)}
    assert status == 2 and {"gpuwhy: error:", "Error in"} <= starts and "gpuwhy: [0/1]" not in starts
    assert "\nrule build_binaries:" in next(tmp_path.glob(".snakemake/log/*")).read_text().replace("localrule", "rule")


def test_the_catalogue_finds_what_its_standardised_usage_needs():
    usage = YAML(typ="safe").load(bundled.ROOT / ".snakemake-workflow-catalog.yml")["usage"]
    assert {"mandatory-flags", "software-stack-deployment", "report"} == set(usage)
    assert all(word in (bundled.ROOT / "README.md").read_text().lower() for word in ("snakemake", "workflow"))
    keys = YAML(typ="safe").load(bundled.ROOT / "config/config.yaml")
    assert keys and all(f"| `{key}` |" in (bundled.ROOT / "config/README.md").read_text() for key in keys)


def test_a_long_line_fits_the_terminal_and_stays_only_above_an_error(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, device = terminal()
    with os.fdopen(device, "w", encoding="utf-8") as stream, Display(stream) as display:
        for line in (*LINES, "gpuwhy: waiting", LINES[2], "gpuwhy: error: no", LINES[1]):
            display(line)
    note, progress, error, last = left_on_screen(read_all(screen))
    assert (note, error, last) == ("gpuwhy: waiting", "gpuwhy: error: no", "")
    assert len(progress) < COLUMNS and progress.startswith("gpuwhy: [1/2+] tra") and progress.endswith("5 s left")


@pytest.mark.parametrize("everything", [False, True])
def test_a_log_names_the_job_of_an_error_and_has_snakemakes_lines_only_when_asked(everything):
    with Display(log := io.StringIO(), everything) as display:
        for line in (lines := [*LINES, "gpuwhy: error: no"]):
            display(line)
    assert log.getvalue().splitlines() == lines[0 if everything else 1 :]


def test_an_hours_log_is_a_few_dozen_lines_with_its_start_and_its_end():
    now = 0
    with Display(log := io.StringIO(), clock=lambda: now) as display:
        for now in range(3600):
            display(f"gpuwhy: [{now}/3600] timing a")
        display("gpuwhy: [3600/3600] done in 1 h")
    times = [int(found) for found in re.findall(r"\[(\d+)/", log.getvalue())]
    assert times[:3] == [0, 10, 20] and times[-1] == 3600 and len(times) < 30
    assert max(later - earlier for earlier, later in pairwise(times)) == 300
