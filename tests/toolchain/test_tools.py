import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuwhy.toolchain import native, process
from support.project import Project


def test_a_time_limit_stops_the_children_too():
    finished = process.run(["sh", "-c", "sleep 60 & echo $!; wait"], timeout_s=0.3)
    assert "time limit" in finished.fault
    status = Path(f"/proc/{int(finished.stdout)}/status")
    for _ in range(100):
        if not status.exists() or "zombie" in status.read_text():
            return
        time.sleep(0.05)
    raise AssertionError("the child is still running")


def test_two_threads_can_compile_one_library_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (source := tmp_path / "answer.c").write_text("int answer(void) { return 42; }")
    with ThreadPoolExecutor(2) as pool:
        assert [library.answer() for library in pool.map(native.load, [source] * 2)] == [42, 42]


def test_doctor_gives_a_remedy_for_all_that_does_not_work(tmp_path):
    checks = {
        check["name"]: check for check in json.loads(Project(tmp_path).gpuwhy("doctor", "--json").stdout)["checks"]
    }
    assert checks["nsys"]["works"]
    assert not checks["GPU"]["works"]
    assert all(check["works"] or check["remedy"] for check in checks.values())


def test_a_tool_on_the_path_is_used_and_nothing_is_fetched(tmp_path):
    project = Project(tmp_path)
    project.use_synthetic_gpu("")
    project.env["GPUWHY_TOOLS"] = str(tmp_path / "tools")
    assert "support/bin/ncu" in project.gpuwhy("tools", "install", "ncu").stdout
    assert not (tmp_path / "tools").exists()
