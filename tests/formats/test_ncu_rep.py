"""Reports, through NVIDIA's reader. Expected values come from ncu's own pages and the samples' sources."""

import csv
import json
import subprocess
import sys
import tarfile

import pyarrow
import pytest
from gpuwhy import bundled, files
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.names import function_name
from gpuwhy.formats.ncu import any_profile, ncu_rep
from gpuwhy.formats.traces import any_trace
from gpuwhy.toolchain import process, tools

FILE_HEADER_BYTES = 10


@pytest.fixture(scope="module")
def extract(ncu_sample):
    return ncu_rep.extract(ncu_sample)


@pytest.fixture(scope="module")
def launch(extract):
    return ncu_rep.launches(extract)[0]


def varint(value):
    return bytes([value & 127 | 128]) + varint(value >> 7) if value > 127 else bytes([value])


def fields(message):
    """A protobuf message's (number, wire type, value) triples, in order."""
    at = 0

    def number():
        nonlocal at
        value = shift = 0
        while True:
            value, shift, at = value | (message[at] & 127) << shift, shift + 7, at + 1
            if message[at - 1] < 128:
                return value

    while at < len(message):
        field, wire = divmod(number(), 8)
        value = number() if wire in (0, 2) else {1: 8, 5: 4}[wire]
        if wire:
            value, at = message[at : at + value], at + value
        yield field, wire, value


def encoded(triples):
    parts = (
        varint(field * 8 + wire) + (varint(value) if wire == 0 else varint(len(value)) + value if wire == 2 else value)
        for field, wire, value in triples
    )
    return sized(b"".join(parts))


def sized(message):
    return len(message).to_bytes(4, "little") + message


def blocks(report):
    at = FILE_HEADER_BYTES
    while at < len(report):
        end = at + 4 + int.from_bytes(report[at : at + 4], "little")
        header = {field: (wire, value) for field, wire, value in fields(report[at + 4 : end])}
        at = end + header[5][1]
        yield header, report[end:at]


def rewritten(report, change):
    """The report with `change` applied to each block's header and payload."""
    out = report[:FILE_HEADER_BYTES]
    for header, payload in blocks(report):
        payload = change(header, payload) if header[2][1] else payload
        out += encoded((field, *value) for field, value in {**header, 5: (0, len(payload))}.items()) + payload
    return out


def test_instructions_agree_with_the_source_page(ncu_sample, launch):
    page = process.run([str(tools.find("ncu").path), "--import", str(ncu_sample), "--csv", "--page", "source"]).text
    rows = list(csv.DictReader(page.splitlines()[1:]))
    for row, instruction in zip(rows, launch.instructions, strict=False):
        assert instruction.sass.split() == row["Source"].split()
        assert instruction.counters.get("inst_executed", 0) == int(row["Instructions Executed"])
        assert instruction.counters.get("smsp__pcsamp_sample_count", 0) == int(row["# Samples"])
    assert sum(item.counters.get("inst_executed", 0) for item in launch.instructions) == sum(
        int(row["Instructions Executed"]) for row in rows
    )


def test_imported_source_is_found_by_an_instructions_file_and_line(launch):
    first = launch.instructions[0]
    assert "__global__ void addConstDouble(" in launch.sources[first.file].splitlines()[first.line - 1]
    assert (launch.name, launch.kind, launch.gpu) == ("addConstDouble", "kernel", "NVIDIA RTX A4500")


def test_settings_come_from_the_recorded_command_line(ncu_sample, launch, tmp_path):
    assert launch.settings == {"cache_control": "all"}
    session = encoded([(11, 2, b"/opt/ncu --cache-control=none --clock-control none ./app")])[4:]
    (tmp_path / "warm").write_bytes(ncu_sample.read_bytes() + encoded([(3, 2, session), (5, 0, 0)]))
    assert any_profile.read(tmp_path / "warm")[0].settings == {"cache_control": "none", "clock_control": "none"}


def test_the_reader_beside_ncu_gives_the_same_extract(ncu_sample, extract, monkeypatch):
    monkeypatch.setattr(ncu_rep, "find_spec", lambda name: None)
    assert ncu_rep.extract(ncu_sample) == extract
    monkeypatch.setattr(tools, "nsight_compute_homes", list)
    with pytest.raises(GpuwhyError, match="pip install ncu-report"):
        ncu_rep.extract(ncu_sample)


def test_the_next_reader_is_tried_when_one_crashes(ncu_sample, extract, tmp_path, monkeypatch):
    (tmp_path / "ncu_report.py").write_text("import os\nos.kill(os.getpid(), 9)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert ncu_rep.extract(ncu_sample) == extract
    monkeypatch.setattr(tools, "nsight_compute_homes", list)
    with pytest.raises(GpuwhyError, match="damaged, or newer than NVIDIA's reader"):
        ncu_rep.extract(ncu_sample)


def test_every_text_is_cleaned_names_of_files_and_instances_included(ncu_sample):
    text = json.dumps(ncu_rep.extract(ncu_sample, lambda text: text.replace("/usr/local", "").replace("LDG", "")))
    assert "/usr/local" not in text and "LDG" not in text and "127.0.0.1" not in text
    assert "uncoalescedGlobalAccesses.cu" in text


def test_a_compressed_report_of_several_launches_is_known_by_content(ncu_sample, launch, tmp_path):
    report = ncu_sample.read_bytes()
    (tmp_path / "saved.bin").write_bytes(pyarrow.compress(report + report[FILE_HEADER_BYTES:] * 2, "zstd"))
    assert any_profile.read(tmp_path / "saved.bin") == [launch] * 3
    assert [path.name for path in tmp_path.iterdir()] == ["saved.bin"]


@pytest.mark.parametrize(("kind", "count_field"), [("graph", 9), ("range", 7)])
def test_a_workload_of_several_launches_is_told_from_a_kernel(ncu_sample, tmp_path, kind, count_field):
    def as_workload(header, payload):
        header[2], header[count_field] = (0, 0), (0, 1)
        moved = {1: 1, 2: 2, 13: 4, 17: 7}
        return encoded((moved[field], wire, value) for field, wire, value in fields(payload[4:]) if field in moved)

    report = tmp_path / "workload.ncu-rep"
    report.write_bytes(rewritten(ncu_sample.read_bytes(), as_workload))
    page = process.run([str(tools.find("ncu").path), "--import", str(report), "--csv", "--page", "raw"]).stdout
    (tmp_path / "page.csv").write_bytes(page)
    for (workload,) in map(any_profile.read, (report, tmp_path / "page.csv")):
        assert (workload.kind, workload.name, workload.metrics["launch__grid_size"]) == (kind, kind, 12288)


def test_a_graphs_launches_keep_their_names_and_values():
    metrics = {
        "launch__kernel_name": {"value": "", "unit": "", "instances": {"0": "void a::f<1>(int)", "1": "g"}},
        "sm__maximum_warps_per_active_cycle_pct": {"value": 75.0, "unit": "%", "instances": {"0": 50.0, "1": 100.0}},
    }
    names = dict.fromkeys(("name", "demangled", "mangled"), "graph")
    (graph,) = ncu_rep.launches([{**names, "kind": "graph", "metrics": metrics, "rules": [], "instructions": []}])
    assert graph.members == {"0": "f", "1": "g"}
    assert graph.instances == {"sm__maximum_warps_per_active_cycle_pct": {"0": 50, "1": 100}}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda report: b"", "empty"),
        (lambda report: report[:4], "cut short"),
        (lambda report: report[:FILE_HEADER_BYTES], "no launch|damaged"),
        (lambda report: report[: len(report) // 2], "cut short"),
        (lambda report: report[:-1], "cut short"),
        (lambda report: report[:FILE_HEADER_BYTES] + bytes(9999), "damaged"),
        (lambda report: rewritten(report, lambda _, payload: sized(b"\xff" * 999)), "damaged"),
        (lambda report: pyarrow.compress(report * 9, "zstd", asbytes=True)[:-99], "bad.ncu-rep"),
    ],
)
def test_a_damaged_report_is_refused(ncu_sample, tmp_path, damage, message):
    (tmp_path / "bad.ncu-rep").write_bytes(damage(ncu_sample.read_bytes()))
    with pytest.raises(GpuwhyError, match=message):
        any_profile.read(tmp_path / "bad.ncu-rep")


def test_a_stored_extract_reads_as_its_report_does(extract, launch, tmp_path):
    files.write_json(tmp_path / "kernels.json", {"schema_version": 1, "kernels": extract})
    assert any_profile.read(tmp_path / "kernels.json") == [launch]
    (tmp_path / "cut.json").write_bytes((tmp_path / "kernels.json").read_bytes()[:9999])
    with pytest.raises(GpuwhyError, match="cut short"):
        any_profile.read(tmp_path / "cut.json")


@pytest.mark.parametrize("field", ["demangled", "mangled", "kind", "offset", "sass", "file", "line"])
def test_an_extract_with_a_field_of_another_type_is_refused(extract, tmp_path, field):
    entry = {**extract[0], "metrics": {}, "instructions": [dict(extract[0]["instructions"][0])]}
    (entry if field in entry else entry["instructions"][0])[field] = [0.5]
    files.write_json(tmp_path / "kernels.json", {"schema_version": 1, "kernels": [entry]})
    with pytest.raises(GpuwhyError, match=r"kernels\.json: the extract is cut short or damaged"):
        any_profile.read(tmp_path / "kernels.json")


def test_a_recorded_extract_still_loads(tmp_path):
    with tarfile.open(bundled.PACKAGE.parents[1] / "results/recorded/pagerank.tar.xz") as archive:
        member = next(member for member in archive if member.name.endswith("kernels.json"))
        (tmp_path / "extract").write_bytes(archive.extractfile(member).read())
    (launch,) = any_profile.read(tmp_path / "extract")
    assert (launch.name, launch.kind, launch.members) == ("spmv", "kernel", {})


@pytest.mark.parametrize(
    "content",
    [
        b"SQLite format 3\0",
        b'{"traceEvents": [{"name": "Kernel Name", "args": {"sm__warps_active.avg": 1}}]}',
        b'{"schema_version": 1, "kernels": [{"mangled": "f", "instructions": []}]}',
        b"name,age\nx,3\n",
    ],
)
def test_other_files_are_not_profiles(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert not any_profile.is_profile(tmp_path / "file")
    assert not any_profile.is_profile(tmp_path)


def test_the_trace_reader_says_what_a_profile_is(ncu_sample):
    with pytest.raises(GpuwhyError, match="holds no timeline"):
        any_trace.read(ncu_sample)


def test_telling_a_profile_loads_no_heavy_library():
    code = "import sys, gpuwhy.formats.ncu.any_profile; sys.exit(bool({'pyarrow', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    "name",
    [
        "scale",
        "scale(float *, int)",
        "void at::native::<unnamed>::scale<(int)4, at::Add<float>>(int, T2)",
        "void unnamed>::scale<float>(T1 *)",
        "scale[v1,cw51cXTL](Array<long long, 1, C, mutable, aligned>)",
        "__main__::scale[abi:v1][abi:cw51](long long)",
        "_Z5scalePfi",
        "_ZN2at6native5scaleILi4EEEviT0_",
        "_ZN8__main__5scaleB2v1B4cw51Ex",
    ],
)
def test_every_spelling_gives_the_functions_name(name):
    assert function_name(name) == "scale"
