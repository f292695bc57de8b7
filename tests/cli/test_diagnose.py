import csv
import gzip
import io
import json
import sqlite3
from contextlib import closing

import pytest
from gpuwhy.cli.main import main
from support.project import Project
from support.synthetic import US, Program, write


@pytest.fixture
def trace(tmp_path):
    p = Program()
    for _ in range(300):
        with p.range("<script>step"):
            p.host(700 * US)
            p.kernel("void ns::k<int>(int*)", 50 * US)
    (tmp_path / "theirs").mkdir()
    return write(tmp_path / "theirs" / "a trace?#.db", p)


@pytest.fixture
def gpuwhy(capsys):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return capsys.readouterr()

    return run


def test_json_is_all_that_is_printed_and_the_users_folder_is_untouched(trace, tmp_path):
    before = trace.read_bytes()
    diagnosis = json.loads(Project(tmp_path).gpuwhy("diagnose", trace, "--json").stdout)
    assert (diagnosis["kind"], diagnosis["next_scope"], diagnosis["kernel_count"]) == ("timeline", "host", 300)
    assert (list(trace.parent.iterdir()), trace.read_bytes()) == ([trace], before)


def test_an_ascii_terminal_gets_a_diagnosis(trace, tmp_path):
    project = Project(tmp_path)
    project.env["PYTHONIOENCODING"] = "ascii"
    assert "host_work" in project.gpuwhy("diagnose", trace).stdout


def test_the_page_has_a_timeline_and_keeps_names_as_text(gpuwhy, trace, tmp_path):
    assert "no change" in gpuwhy("diagnose", trace, "--against", trace, "--html", tmp_path / "page.html").out
    page = (tmp_path / "page.html").read_text()
    assert "data:image/svg+xml" in page
    assert "&lt;script&gt;step" in page
    assert "<script>" not in page


def test_a_page_that_was_written_is_named_and_not_offered(gpuwhy, trace, tmp_path):
    said = gpuwhy("diagnose", trace, "--html", page := tmp_path / "page.html").out
    assert said.endswith(f"Wrote the page: {page}\n") and "--html PAGE" not in said
    as_json = gpuwhy("diagnose", trace, "--html", page, "--json")
    assert json.loads(as_json.out) and str(page) in as_json.err


def test_the_export_has_every_kernel_and_a_critical_path_with_no_holes(gpuwhy, trace, tmp_path):
    window_ns = json.loads(gpuwhy("diagnose", trace, "--json", "--perfetto", tmp_path / "out.json").out)["window_ns"]
    events = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event.get("cat") == "gpu"] == ["k"] * 300
    assert sum(event["dur"] for event in events if event.get("cat") == "critical path") == pytest.approx(
        window_ns / 1000
    )


def test_an_output_never_replaces_the_trace(gpuwhy, trace):
    content = trace.read_bytes()
    assert "one of the inputs" in gpuwhy("diagnose", trace, "--perfetto", trace, status=2).err
    assert trace.read_bytes() == content


def test_stats_prints_nsyss_columns(gpuwhy, trace):
    (row,) = csv.DictReader(io.StringIO(gpuwhy("stats", trace, "--report", "cuda_gpu_kern_sum", "--format", "csv").out))
    assert (row["Name"], row["Instances"], row["Total Time (ns)"]) == ("void ns::k<int>(int*)", "300", "15000000")
    assert "1,200,000" in gpuwhy("stats", trace).out
    assert 'did you mean "nvtx_sum"' in gpuwhy("stats", trace, "--report", "nvtxsum", status=2).err
    assert 'there is no report ""' in gpuwhy("stats", trace, "--report", "nvtx_sum,", status=2).err


def test_an_unknown_range_lists_those_that_exist(gpuwhy, trace):
    assert "The ranges are: <script>step" in gpuwhy("diagnose", trace, "--range", "stop", status=2).err


def foreign_database(trace):
    with closing(sqlite3.connect(path := trace.with_name("other"))) as database:
        database.execute("CREATE TABLE customers (name)")
    return path.read_bytes()


def too_many_events(trace):
    with closing(sqlite3.connect(trace)) as database:
        database.executescript("UPDATE CUPTI_ACTIVITY_KIND_RUNTIME SET rowid = 1e9 WHERE rowid = 1")
    return trace.read_bytes()


@pytest.mark.parametrize("command", ["diagnose", "stats"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda trace: b"", "the file is empty"),
        (lambda trace: b"\x89PNG\r\n", "not a trace"),
        (lambda trace: trace.read_bytes()[:-9000], "cut short"),
        (lambda trace: trace.read_bytes()[:20], "cut short"),
        (foreign_database, "no Nsight Systems export"),
        (too_many_events, "the most that gpuwhy reads"),
        (lambda trace: b"NVIDIA Tegra Profiler Report 99.\n", "can't export it"),
        (lambda trace: b'{"traceEvents": [{"ph": "X", "cat": "ker', "cut short"),
        (lambda trace: gzip.compress(b"[]" * 999)[:-9], "cut short"),
        (lambda trace: b'{"name": "package.json"}', "no PyTorch profiler events"),
        (lambda trace: b'[{"ph": "X", "cat": "kernel", "ts": "soon"}]', "no event in it has a number for its time"),
        (lambda trace: b"[" * 1_000_000, "nested"),
    ],
)
def test_a_bad_file_exits_2_with_its_name_and_the_cause(gpuwhy, trace, command, content, cause):
    (bad := trace.with_name("bad.bin")).write_bytes(content(trace))
    said = gpuwhy(command, bad, "--json", status=2)
    assert said.out == ""
    assert "bad.bin" in said.err
    assert cause in said.err
