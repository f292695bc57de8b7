"""One default window of benchmarks/sampling/planted.cu, recorded by agreement.py on an NVIDIA H100 80GB HBM3.

ncu.json is what Nsight Compute found in the same binary. The folder's name in the cubin was replaced, and nothing else.
The folder is in the first release's format, so keep it as it is: it shows that such folders still open.
"""

import json
import re
import subprocess
from pathlib import Path

import pytest
from gpuwhy import files
from gpuwhy.analysis.samples import folder
from gpuwhy.cli.main import main
from support import pprof

RECORDED = Path(__file__).with_name("planted-h100")
SOURCE = (Path(__file__).parents[2] / "benchmarks/sampling/planted.cu").read_text().splitlines()
(SLICE,) = map(files.read_json, (RECORDED / "slices").iterdir())


@pytest.fixture(scope="module")
def found():
    return folder.read(RECORDED).stalls()


@pytest.mark.parametrize(
    ("name", "planted", "awaited"),
    [
        ("chase_global", "long_scoreboard", "links[at]"),
        ("chase_shared", "short_scoreboard", "links[at * kBanks]"),
        ("wait_for_one", "barrier", "__syncthreads()"),
    ],
)
def test_the_top_stall_and_its_line_are_nsight_compute_s_and_the_planted_line_is_blamed(found, name, planted, awaited):
    (kernel,) = [each for each in found.kernels if each.name == name]
    ncu = files.read_json(RECORDED / "ncu.json")[name]
    assert kernel.reasons[0].reason == ncu["reason"] == planted
    assert kernel.lines[0].line == ncu["line"]
    assert awaited in SOURCE[kernel.lines[0].waits_for.line - 1]


def test_the_sums_come_to_cupti_s_own_count(found):
    assert (found.gpus, found.samples, found.dropped) == (["NVIDIA H100 80GB HBM3"], SLICE["total"], 0)


def test_the_command_opens_them(capsys):
    assert main(["stalls", str(RECORDED), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["samples"] == SLICE["total"]
    assert all(kernel["lines"][0]["file"].endswith("planted.cu") for kernel in found["kernels"])


def test_pprof_opens_them(tmp_path):
    exported = tmp_path / "out.pb.gz"
    assert main(["stalls", str(RECORDED), "--pprof", str(exported)]) == 0
    options = ["-sample_index=samples", "-top", "-tagfocus=stall=barrier"]
    shown = subprocess.check_output([pprof.find(), *options, exported], text=True)
    at_barrier = sum(count for _, _, reason, count in SLICE["samples"] if SLICE["reasons"][reason] == "barrier")
    assert abs(int(re.search(r"(\d+) .* wait_for_one\n", shown)[1]) - at_barrier) < 0.001 * at_barrier
