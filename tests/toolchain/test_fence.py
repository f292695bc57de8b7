"""What the kernel holds back. A test is skipped where the kernel refuses what it needs."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from gpuwhy.toolchain import fence


@functools.cache
def abilities():
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as scratch:
        return subprocess.check_output(fence.command([], Path(folder), Path(scratch), []), text=True).split()


def need(ability):
    if ability not in abilities():
        pytest.skip(f"this kernel gives no {ability}")


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "my, project: ü"
    (folder / "ckpt").mkdir(parents=True)
    (folder / "ckpt/last.pt").write_text("old")
    (tmp_path / "outside").write_text("old")
    return folder


def fenced(argv, folder, passing=(), scratch=None, **options):
    argv = ["sh", "-ec", argv] if isinstance(argv, str) else argv
    command = fence.command(argv, folder, scratch or folder.parent / "scratch", [str(path) for path in passing])
    return subprocess.run(command, **({"capture_output": True, "text": True} | options))


def files(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


def test_a_wrappers_writes_work_and_vanish(folder):
    need("overlay")
    before = files(folder)
    script = "cat ckpt/last.pt; mkdir out; echo new > out/log; mv ckpt gone; rm -rf gone; cat out/log; ls"
    for _ in range(2):
        assert fenced(script, folder).stdout == "oldnew\nout\n"
    assert files(folder) == before


def test_passing_paths_and_scratch_inside_the_folder_are_real(folder):
    script = "echo 1 > results/.jit/kernel; echo 2 > results/scratch/steps"
    done = fenced(script, folder, [folder / "results/.jit"], folder / "results/scratch")
    assert done.returncode == 0, done.stderr
    assert (folder / "results/.jit/kernel").read_text() + (folder / "results/scratch/steps").read_text() == "1\n2\n"


@pytest.mark.parametrize("script", ["echo new > ../outside", "rm ../outside", "mv ../outside .", "echo new > link"])
def test_a_write_outside_the_folder_fails(folder, script):
    need("landlock")
    (folder / "link").symlink_to("../outside")
    assert "Permission denied" in fenced(script, folder, env={"LC_ALL": "C", "PATH": os.defpath}).stderr
    assert (folder.parent / "outside").read_text() == "old"


def test_with_no_overlay_a_write_in_the_folder_fails(folder):
    need("landlock")
    (folder.parent / "scratch").mkdir()
    command = fence.command(["rm", "-rf", "ckpt"], folder, folder.parent / "scratch", [])
    code = "import runpy, sys; main = runpy.run_path(sys.argv.pop(1))['main']\n"
    code += "main.__globals__['_suits_overlay'] = lambda *_: False; main()"
    assert subprocess.run([sys.executable, "-c", code, *command[3:]], capture_output=True).returncode == 1
    assert (folder / "ckpt/last.pt").read_text() == "old"


def test_shared_memory_devices_and_the_log_stay_writable(folder, tmp_path):
    script = "echo > /dev/null; rm $(mktemp -p /dev/shm); printf sh > /proc/self/comm; echo said > /dev/stderr"
    with (tmp_path / "log").open("w") as log:
        assert fenced(script, folder, capture_output=False, stderr=log).returncode == 0
    assert (tmp_path / "log").read_text() == "said\n"


def test_held_python_and_a_shell_see_each_others_files_in_the_overlay(folder):
    need("overlay")
    before = files(folder)
    code = f"""if True:
        import os
        from gpuwhy.harness import held
        held.hold("{folder.parent}/scratch/shadow", [])
        os.rename("ckpt", "out")
        open("out/python", "w").close()
        os.system("cp out/python out/shell")
        os.replace("out/last.pt", "../outside")
        print(*sorted(os.listdir("out")))
    """
    assert fenced([sys.executable, "-c", code], folder).stdout == "python shell\n"
    assert files(folder) == before and (folder.parent / "outside").read_text() == "old"


def test_the_program_starts_as_it_would_with_no_fence(folder):
    script, env = "env; pwd; id -u; grep SigIgn /proc/self/status; ls /proc/self/fd; exit 3", {"PATH": os.defpath}
    plain = subprocess.run(["sh", "-ec", script], cwd=folder, env=env, capture_output=True, text=True)
    done = fenced(script, folder, env=env)
    assert (done.returncode, done.stdout) == (3, plain.stdout)


def test_a_missing_program_is_named(folder):
    done = fenced(["no-such-program"], folder)
    assert (done.returncode, done.stderr) == (127, "can't start no-such-program: No such file or directory\n")


def test_the_user_is_told_what_is_not_held_back(folder):
    said = fence.not_held_back(folder)
    assert "network requests" in said
    assert ("can also change" in said) == ("landlock" not in abilities())
    assert ("outside this folder" in said) == ("overlay" in abilities())
