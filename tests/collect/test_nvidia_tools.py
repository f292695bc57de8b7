"""The real compilers, disassembler, nsys and ncu reader. None of this needs a GPU."""

import os
import socket
import sys

import pytest
from gpuwhy import bundled, files
from gpuwhy.analysis import summaries
from gpuwhy.collect.clean_export import clean_export
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence.scrub import Scrubber
from gpuwhy.formats.ncu import ncu_rep
from gpuwhy.formats.traces import any_trace, nsys_sqlite
from gpuwhy.report.render.tables import to_csv
from gpuwhy.toolchain import nsys, process, tools
from support.project import InProcess

KERNELS = """\
extern "C" __global__ void lean(float* x) { x[threadIdx.x] *= 2; }
extern "C" __global__ void spilling(float* x, int n) {
  float kept[64] = {};
  for (int i = 0; i < 64; ++i) kept[(int)x[i] & 63] += i;
  x[0] = kept[n];
}
"""
SECRET = "planted-4f9a1c77d2"


def study(project, settings, source):
    project.write("k.cu", source)
    return f"build: {{cuda: [k.cu], arch: sm_90, {settings}}}\nvariants: {{a: {{command: [sh]}}}}"


def build(folder, settings, source):
    project = InProcess(folder)
    project.measure("device: cpu\n" + study(project, settings, source), "build")
    return project


@pytest.mark.parametrize(
    ("settings", "has_gpu"), [("compiler: nvcc", True), ("compiler: nvrtc", False), ("executable: k", True)]
)
def test_sass_has_source_lines_registers_and_spills(request, tmp_path, settings, has_gpu):
    main = "#include <gpuwhy.hpp>\nint main() {}\n" if "executable" in settings else ""
    if has_gpu:
        project = request.getfixturevalue("stand_ins")
        project.measure(study(project, settings, KERNELS + main), "sass")
    else:
        project = InProcess(tmp_path)
        project.write("study.yaml", "name: demo\n" + study(project, settings, KERNELS + main))
        project.run("sass")
    (folder,) = project.results.glob("live/sass/*/attempt-1")
    kernels = {kernel["mangled"]: kernel for kernel in files.read_json(folder / "sass.json")["kernels"]}
    assert (kernels["lean"]["stack_bytes"], kernels["lean"]["local_stores"]) == (0, 0)
    assert kernels["spilling"]["stack_bytes"] == 64 * 4
    assert kernels["spilling"]["local_loads"] > 0
    assert kernels["spilling"]["registers"] > kernels["lean"]["registers"] > 0
    listing = (folder / kernels["lean"]["listing"]).read_text()
    assert '"<study>/k.cu", line 5' in listing
    assert ".entry spilling(" in (folder / kernels["spilling"]["ptx"]).read_text()
    (built,) = map(files.read_json, project.results.glob("live/build/*/*/build.json"))
    assert "-lineinfo" in built["flags"]
    assert built["version"][0].isdigit()


@pytest.mark.parametrize("compiler", ["nvcc", "nvrtc"])
def test_a_compile_error_names_its_line(tmp_path, compiler):
    with pytest.raises(GpuwhyError, match=r"k\.cu\(2\): error"):
        build(tmp_path, f"compiler: {compiler}", "\n__global__ void k() { oops; }")


def test_the_shipped_cpp_study_compiles(tmp_path):
    source = (bundled.ROOT / "kernels/timeline-causes/causes.cu").read_text()
    project = build(tmp_path, "executable: causes", source)
    (program,) = project.results.glob("live/build/*/*/bin/causes")
    assert "usage: causes" in process.run([str(program)]).text


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nsys")
    script = (
        "import os, nvtx\nfrom gpuwhy.harness.ranges import Range\n"
        "for name in ['step'] * 3 + [os.environ['API_TOKEN'], os.getcwd() + '/data.bin']:\n"
        "    with Range(name): nvtx.end_range(nvtx.start_range('inner', domain='library'))"
    )
    env = nsys.environment({**os.environ, "API_TOKEN": SECRET, "PLAIN": "an-ordinary-setting"})
    argv = [
        str(tools.require("nsys", "test").path),
        "profile",
        "-t",
        "nvtx",
        "-s",
        "none",
        "--cpuctxsw=none",
        "-o",
        "report",
    ]
    assert process.run([*argv, sys.executable, "-c", script], cwd=folder, env=env).fault is None
    nsys.export(folder / "report.nsys-rep", folder / "export.sqlite")
    scrubber = Scrubber({"study": folder}, [("API_TOKEN", SECRET)])
    clean_export(folder / "export.sqlite", folder / "clean.sqlite", scrubber.symbol)
    return folder


def test_a_cleaned_export_has_no_environment_path_or_host(captured):
    raw, clean = ((captured / name).read_bytes() for name in ("export.sqlite", "clean.sqlite"))
    for private in (SECRET, "an-ordinary-setting", str(captured), sys.prefix):
        assert private.encode() in raw
        assert private.encode() not in clean
    assert len(socket.gethostname()) < 6 or socket.gethostname().encode() not in clean
    counts = {
        row["Range"]: row["Instances"]
        for row in summaries.nvtx_sum(nsys_sqlite.read(captured / "clean.sqlite")).to_pylist()
    }
    assert counts.items() >= {":step": 3, "library:inner": 5, ":<secret>": 1, ":<study>/data.bin": 1}.items()


def test_nsys_reads_the_cleaned_export_and_agrees_with_our_table(captured):
    argv = [str(tools.require("nsys", "test").path), "stats", "-q", "-r", "nvtx_sum", "-f", "csv", "clean.sqlite"]
    theirs = process.run(argv, cwd=captured, env=nsys.environment(os.environ)).text.split()
    assert sorted(theirs) == sorted(to_csv(summaries.nvtx_sum(nsys_sqlite.read(captured / "clean.sqlite"))).split())


def test_a_report_is_known_by_content_and_nothing_is_written_beside_it(captured, tmp_path):
    (tmp_path / "capture.bin").write_bytes((captured / "report.nsys-rep").read_bytes())
    assert "step" in any_trace.read(tmp_path / "capture.bin").strings
    assert [path.name for path in tmp_path.iterdir()] == ["capture.bin"]


def test_an_ncu_extract_has_metrics_rules_and_source_counters(ncu_sample):
    (kernel,) = ncu_rep.extract(ncu_sample, Scrubber({}).symbol)
    warps = kernel["metrics"]["launch__grid_size"]["value"] * kernel["metrics"]["launch__block_size"]["value"] // 32
    assert kernel["name"] == "addConstDouble"
    assert [instruction["offset"] for instruction in kernel["instructions"]][:3] == [0, 16, 32]
    assert kernel["instructions"][0]["counters"]["inst_executed"] == warps
    assert kernel["instructions"][0]["file"] == "<path>/uncoalescedGlobalAccesses.cu"
    assert "AchievedOccupancy" in [rule["rule_identifier"] for rule in kernel["rules"]]
