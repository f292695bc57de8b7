"""PyTorch profiler traces. These are synthetic."""

import gzip
import json

import pytest
from gpuwhy import bundled
from gpuwhy.analysis.timeline.diagnosis import examine
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import tarball
from gpuwhy.formats.traces import any_trace, kineto_json

EPOCH_US = 1_700_000_000_000_000
NEW = {"call": "cuda_runtime", "kernel": "kernel", "operator": "cpu_op", "step": "user_annotation"}
OLD = {"call": "Runtime", "kernel": "Kernel", "operator": "Operator", "step": "Operator"}


def events(categories=NEW, pid=1):
    def event(category, name, start, length, tid=1, **args):
        return {
            "ph": "X",
            "cat": category,
            "name": name,
            "pid": pid,
            "tid": tid,
            "ts": start,
            "dur": length,
            "args": args,
        }

    for step in range(1, 6):
        at = EPOCH_US + 1000 * step
        yield event(categories["step"], f"ProfilerStep#{step}", at, 1000)
        yield event("python_function", "data.py(7): collate", at + 5, 790)
        yield event(categories["operator"], "aten::mm", at + 800, 20, **{"Input Dims": [[8, 8], [8, 8]]})
        yield event(categories["call"], "cudaLaunchKernel", at + 805, 5, correlation=step)
        yield event(categories["kernel"], "gemm", at + 812, 100, "stream 7", correlation=step, device=0)


def read(tmp_path, content):
    (tmp_path / "trace").write_bytes(content if isinstance(content, bytes) else content.encode())
    return any_trace.read(tmp_path / "trace")


def text(categories=NEW):
    return json.dumps({"traceEvents": list(events(categories))})


@pytest.mark.parametrize(
    "content",
    [
        text(),
        text(OLD),
        gzip.compress(text().encode()),
        text().encode("utf-8-sig"),
        text().encode("utf-16"),
        json.dumps(list(events())),
        text().replace('"dur": 100,', '"dur": 100,000,'),
        text().replace('{"traceEvents"', r'{"traceName": "C:\users\me\trace.json", "traceEvents"'),
    ],
    ids=["new", "old", "gzip", "bom", "utf-16", "bare list", "decimal comma", "backslashes"],
)
def test_every_form_gives_the_same_diagnosis(tmp_path, content):
    diagnosis = examine(read(tmp_path, content), "ProfilerStep").diagnosis
    assert (diagnosis.window_ns, diagnosis.gpu_busy_ns, diagnosis.kernel_count) == (5_000_000, 500_000, 5)
    (group,) = diagnosis.groups
    assert (group.cause, group.operator) == ("host_work", "aten::mm [[8, 8], [8, 8]]")
    assert group.filled_by == "Python data.py(7): collate"


def test_one_step_can_be_named(tmp_path):
    assert examine(read(tmp_path, text()), "ProfilerStep#3").diagnosis.kernel_count == 1


def test_nanoseconds_survive_at_the_size_of_an_epoch_time(tmp_path):
    trace = read(tmp_path, text().replace(f"{EPOCH_US + 1812}", f"{EPOCH_US + 1812}.001"))
    assert trace.work["start"][0].as_py() == (EPOCH_US + 1812) * 1000 + 1


def test_an_event_with_no_time_is_left_out_and_counted(tmp_path):
    diagnosis = examine(read(tmp_path, text().replace(f"{EPOCH_US + 1812}", "0"))).diagnosis
    assert diagnosis.window_ns == 3_100_000
    assert any("no time to 1 of the events" in limit for limit in diagnosis.limits)


def test_merged_processes_that_nothing_tells_apart_are_refused_and_not_guessed_at(tmp_path):
    merged = [event | {"pid": 0} if event["cat"] == "kernel" else event for pid in (1, 2) for event in events(pid=pid)]
    with pytest.raises(GpuwhyError, match="same correlation ids"):
        read(tmp_path, json.dumps(sorted(merged, key=lambda event: event["ts"])))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_input_past_the_size_limit_is_refused(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(kineto_json, "MOST_BYTES", 1 << 20)
    with pytest.raises(GpuwhyError, match="over 1 MiB of JSON"):
        read(tmp_path, pack(b"[" + b" " * (1 << 20) + b"]"))


@pytest.mark.parametrize("count", [10**400, 2**62, -1])
def test_a_gpu_of_an_impossible_size_is_one_of_an_unknown_size(tmp_path, count):
    content = json.loads(text().replace('"device": 0', '"device": 0, "grid": [1, 1, 1], "block": [32, 1, 1]'))
    found = read(tmp_path, json.dumps(content | {"deviceProperties": [{"numSms": count}]}))
    assert found.work == read(tmp_path, json.dumps(content)).work


def test_a_grid_of_text_is_not_multiplied_out(tmp_path):
    with pytest.raises(GpuwhyError, match="trace: event 4 is malformed"):
        read(tmp_path, text().replace('"device": 0', '"device": 0, "grid": ["a", 1000000000, 1000000000]'))


def test_a_gzipped_export_is_read_and_its_errors_name_it(tmp_path):
    members = tarball.members(bundled.RECORDINGS / "pagerank.tar.xz")
    export = next(data.read() for name, data in members if name.endswith(".sqlite"))
    assert read(tmp_path, gzip.compress(export, 1)) == read(tmp_path, export)
    for content in (gzip.compress(export[:9000]), gzip.compress(export, 1)[:9000]):
        with pytest.raises(GpuwhyError, match=f"^{tmp_path}/trace: damaged or cut short"):
            read(tmp_path, content)
    assert [each.name for each in tmp_path.iterdir()] == ["trace"]
