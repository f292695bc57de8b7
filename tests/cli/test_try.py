"""`gpuwhy try` from end to end, on the CPU: the tutorial's script, with checkpoints and a shell wrapper."""

import json
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest
from gpuwhy.cli.main import main
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.tools import try_fixes
from gpuwhy.pipeline.trial import rounds
from support import warm
from support.manual import TUTORIAL, blocks, is_quoted_from

FETCH_MS, WORK_MS = 20, 20  # of each step. Both are sleeps, so a busy machine changes them little.
(LOOP,) = (text for _, text in blocks(TUTORIAL) if text.startswith("# loop.py"))
SCRIPT = f"""\
import os, sys
from pathlib import Path

assert os.environ["WANDB_MODE"] == "disabled"
assert Path("last.pt").read_bytes() == b"precious", "it would resume from a trial"
print("constants:", sys._getframe().f_code.co_consts, flush=True)
{LOOP}\
    if step % 5 == 0:
        torch.save(model.state_dict(), "last.pt")
        torch.save(model.state_dict(), Path(sys.argv[1], f"step-{{step}}.pt"))
        Path(sys.argv[1], "best.pt").unlink(missing_ok=True)
"""


def contents(top):
    paths = (path for path in top.rglob("*") if "results" not in path.parts)
    return {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def tried(tmp_path_factory, torch_python):
    top = tmp_path_factory.mktemp("trial")
    (folder := top / "my project").mkdir()
    (top / "elsewhere").mkdir()
    (folder / "train.py").write_text(SCRIPT)
    (folder / "last.pt").write_bytes(b"precious")
    (top / "elsewhere/best.pt").write_bytes(b"precious too")
    (folder / "run.sh").write_text(f"set -e\n{torch_python} train.py ../elsewhere\ntouch uploaded\n")
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    before, command = contents(top), [*warm.python(env), "-m", "gpuwhy", "try", "--", "sh", "run.sh"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    results = folder / "results/run"
    trial = json.loads((results / "claims.json").read_text())["trial"]
    return SimpleNamespace(top=top, folder=folder, before=before, done=done, results=results, trial=trial, env=env)


def test_the_users_files_are_as_they_were(tried):
    assert contents(tried.top) == tried.before


def test_no_process_of_the_program_is_left(tried):
    folders = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            folders.append(os.readlink(link))  # noqa: PTH115
        except OSError:
            continue
    assert str(tried.folder) not in folders


def test_it_says_what_it_cannot_hold_back_before_it_starts(tried):
    said = " ".join(tried.done.stderr.replace("gpuwhy:", "").split())
    assert said.index("can't hold back") < said.index("Finding its steps")


def test_the_loader_is_found_with_no_gpu_and_its_fix_saves_what_was_planted(tried):
    planted = FETCH_MS / (FETCH_MS + WORK_MS)
    row, (total,) = tried.trial["tried"][0], tried.trial["totals"]
    assert (row["fixes"], row["is_kept"], tried.trial["step"]) == (["workers"], True, "a step of SGD")
    assert row["predicted_saving"] == pytest.approx(planted, abs=0.15)
    assert total["gain"]["saving"] == pytest.approx(planted, abs=0.2)


def test_the_total_comes_from_fresh_processes_and_not_from_the_one_that_chose_it(tried):
    (total,) = tried.trial["totals"]
    blocks = [json.loads(path.read_text()) for path in tried.results.glob("live/timing/*/*/block-*.json")]
    assert total["gain"]["processes"] == len(blocks) >= 2
    assert all({each["variant"] for each in block["processes"]} == {"baseline", "workers"} for block in blocks)


def test_those_processes_run_the_patch_where_the_gate_makes_the_fix_from_outside(tried):
    def has_workers(pattern):
        lines = (line for path in tried.results.glob(pattern) for line in path.read_text().splitlines())
        return sorted("num_workers" in line for line in lines if line.startswith("constants:"))

    (total,) = tried.trial["totals"]
    assert has_workers("live/timing/*/*/log.txt") == sorted([False, True] * total["gain"]["processes"])
    assert set(has_workers("live/gate/*/*/log.txt")) == {False}
    assert total["ran_as_patched"] and "timed your program with these very changes" in tried.done.stdout


def test_the_printed_command_makes_the_printed_change(tried, tmp_path):
    (command,) = (line.partition(": ")[2] for line in tried.done.stdout.splitlines() if line.startswith("Or run"))
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "results").symlink_to(tried.folder / "results")
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    (added,) = set((tmp_path / "train.py").read_text().splitlines()) - set(SCRIPT.splitlines())
    assert added.startswith("loader = DataLoader(Photos(), batch_size=1, num_workers=")
    assert f"+ {added}" in tried.done.stdout


def test_the_tutorial_shows_the_change_that_is_printed(tried):
    (change,) = (text for language, text in blocks(TUTORIAL) if language == "diff")
    assert is_quoted_from(change, tried.done.stdout)


def test_it_is_a_study_that_can_be_archived_and_verified(tried, tmp_path, capsys):
    assert "steps: auto" in (tried.results / "study.yaml").read_text()
    assert "num_workers=" in (tried.results / "report.html").read_text()
    assert main(["archive", str(tried.results), "-o", str(tmp_path / "trial.tar.xz")]) == 0
    assert main(["verify", "--strict", str(tmp_path / "trial.tar.xz")]) == 0
    assert "All agree" in capsys.readouterr().out


def test_asked_again_over_mcp_it_gives_the_same_answer_and_measures_nothing(tried, monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS"):
        monkeypatch.setenv(name, tried.env[name])
    attempts, said = sorted(tried.results.glob("live/*/*/attempt-*")), []

    async def progress(message):
        said.append(message)

    given = try_fixes.Given(command=["sh", "run.sh"], path="my project")
    with warm.runs():
        reply = anyio.run(try_fixes.try_fixes, Root(tried.top), given, progress)
    assert reply.trial == tried.trial
    assert any("Finding its steps" in each for each in said)
    assert sorted(tried.results.glob("live/*/*/attempt-*")) == attempts


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "give the command that starts your program"),
        (["--", "train.py"], "put its interpreter, such as python3, first"),
        (["--budget", "0", "--", "sh", "train.py"], "above 0"),
        (["--step", "a b", "--", "sh", "train.py"], "a function's name"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(words, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("train.py").touch()
    assert main(["try", *words]) == 2
    assert said in capsys.readouterr().err
    assert os.listdir() == ["train.py"]  # noqa: PTH208


def test_a_loop_with_no_steps_is_told_of_the_option_before_its_budget_is_spent(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(rounds, "DOUBT_S", 0)
    Path("loop.sh").write_text("sleep 600")
    usual = rounds.Trial._say

    def say(trial, text):  # as a user would, it stops the trial on reading the hint
        usual(trial, text)
        if text.startswith("This is taking long."):
            trial._running.abandon()

    monkeypatch.setattr(rounds.Trial, "_say", say)
    main(["try", "--budget", "60", "--step", "update", "--", "sh", "loop.sh"])
    said = " ".join(capsys.readouterr().err.replace("gpuwhy:", "").split())
    assert said.count("This is taking long.") == said.count("no Python function named update") == 1


def test_a_budget_that_ends_before_anything_has_run_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("loop.sh").write_text("sleep 600")
    assert main(["try", "--budget", "0.01", "--", "sh", "loop.sh"]) == 2
    assert "no steps were timed within the budget of 0.01 s" in capsys.readouterr().err
