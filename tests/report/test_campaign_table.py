"""The campaign table, against the real nsys on a real GPU's captures."""

import csv
import hashlib
import json
import os
import re
import shutil
import sqlite3
from contextlib import closing

import pytest
from gpuwhy import bundled
from gpuwhy.analysis import campaign
from gpuwhy.collect.clean_export import clean_export
from gpuwhy.formats.traces import nsys_sqlite
from gpuwhy.toolchain import nsys, process, tools
from kernel_accuracy import replay
from support.synthetic import US, Program, write

WALK_THROUGH = (bundled.ROOT / "docs/solver-lifecycle.md").read_text()
NAMES = {
    "malloc": ("cudaMalloc",),
    "free": ("cudaFree",),
    "memcpy": ("cudaMemcpy", "cudaMemcpyAsync"),
    "stream sync": ("cudaStreamSynchronize",),
    "device sync": ("cudaDeviceSynchronize", "cuCtxSynchronize"),
}


def nsys_stats(export, report, folder):
    copy = shutil.copy(export, folder / f"copy{export.suffix}")
    argv = [str(tools.require("nsys", "test").path), "stats", "-q", "-r", report, "-f", "csv", str(copy)]
    text = process.run(argv, cwd=folder, env=nsys.environment(os.environ)).text
    return list(csv.DictReader(text.strip().splitlines()))


def table(markdown, heading):
    block = re.search(r"(^\|.*\n)+", markdown.partition(f"### {heading}\n")[2], re.MULTILINE)[0]
    headers, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in block.splitlines())
    return [dict(zip(headers, row, strict=True)) for row in rows]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return replay("solver-lifecycle", tmp_path_factory.mktemp("solver"), "report")


def test_the_solver_s_recording_reaches_a_verdict_on_reuse_and_on_launch_overhead(results):
    reuse, launches = json.loads((results / "claims.json").read_text())["claims"]
    for claim in (reuse, launches):
        assert claim["verdict"] == "supported"
        assert claim["predicted_saving"] == pytest.approx(claim["measured_saving"], abs=0.1)
        assert f"{claim['predicted_saving']:.1%} | {claim['measured_saving']:.1%}" in WALK_THROUGH
    assert (reuse["notes"], launches["notes"]) == (
        ['The two timings cover different work (`boundary`): "reused solve" against "fresh solve".'],
        [],
    )
    assert "cublasCreate" in table((results / "report.md").read_text(), "Library calls")[0]["Library call"]


def test_counts_shares_and_hashes_in_a_report_are_those_of_nsys_and_of_the_files(results, tmp_path):
    markdown = (results / "report.md").read_text()
    rows = list(zip(table(markdown, "The captures side by side"), table(markdown, "Shares of API time"), strict=True))
    assert len(rows) == len({path.resolve() for path in results.rglob("trace.sqlite")}) == 13
    assert "so they include what runs between repetitions." in markdown
    for counts, shares in rows:
        links = [re.fullmatch(r"\[(\w+)\]\(<?(.*?)>?\)", cell) for cell in list(counts.values())[-2:]]
        for link in links:
            sha256 = hashlib.sha256((results / link[2]).read_bytes()).hexdigest()
            assert sha256.startswith(link[1]) and sha256 in markdown
        export = (results / links[0][2]).with_name("trace.sqlite")
        api, kernels = (nsys_stats(export, report, tmp_path) for report in ("cuda_api_sum", "cuda_gpu_kern_sum"))
        assert counts["kernel launches"] == f"{sum(int(row['Instances']) for row in kernels):,}"
        for kind, names in NAMES.items():
            theirs = [row for row in api if row["Name"] in names]
            assert counts[kind] == f"{sum(int(row['Num Calls']) for row in theirs):,}"
            share = float(shares[kind].rstrip("%")) if theirs else 0
            assert share == pytest.approx(sum(float(row["Time (%)"]) for row in theirs), abs=0.16)


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("malloc", "cudaMalloc cuMemAlloc_v2 cudaMallocAsync_v11020 cudaHostAlloc"),
        ("free", "cudaFree cuMemFree_v2 cudaFreeAsync cudaFreeHost"),
        ("memcpy", "cudaMemcpy2DAsync cuMemcpyDtoH_v2"),
        ("launch", "cudaLaunchKernelExC_v11060 cuLaunchKernel cudaGraphLaunch_v10000"),
        ("other", "cudaHostRegister cudaGraphAddMemcpyNode cudaEventSynchronize cudaLaunchHostFunc cuMemUnmap"),
    ],
)
def test_calls_are_sorted_into_kinds(kind, names):
    assert {campaign.kind(name) for name in names.split()} == {kind}


def test_library_calls_survive_cleaning_whether_nsys_or_nvtx_marks_them(tmp_path):
    p = Program()
    for duration_us in (100, 200, 900):
        with p.range("solve"), p.range("cublasCreate"):
            p.api("cudaMalloc_v3020", duration_us * US)
    with closing(sqlite3.connect(write(tmp_path / "export.sqlite", p))) as database:
        database.executescript(
            "INSERT INTO StringIds VALUES (99, 'cublasDdot_v2');"
            "CREATE TABLE CUBLAS_EVENTS (start, end, globalTid, nameId);"
            "INSERT INTO CUBLAS_EVENTS VALUES (0, 10, 1, 99), (20, 50, 1, 99);"
        )
    clean_export(tmp_path / "export.sqlite", cleaned := tmp_path / "cleaned.sqlite", str)
    assert campaign.library_ranges(nsys_sqlite.read(cleaned)) == [
        campaign.LibraryRange("cublasCreate", "", 3, 1200 * US, 200 * US),
        campaign.LibraryRange("cublasDdot", "cuBLAS", 2, 40, 20),
    ]
