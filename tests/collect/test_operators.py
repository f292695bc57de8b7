"""The PyTorch profiler's stage, live on the CPU."""

import gzip
import json
import shutil
import socket
import sys
import venv

import pytest
from gpuwhy.errors import GpuwhyError
from support.project import InProcess, Project

WORKLOAD = """\
import importlib, os, statistics
from gpuwhy.harness import Workload
from helpers.routing import choose_route


def project(x, weight):
    return x @ weight


def summarise():
    return statistics.stdev(range(3000))


class Step(Workload):
    def setup(self):
        # PyTorch takes seconds to load, and only the traced process needs it.
        library = importlib.import_module("torch" if os.environ["GPUWHY_MODE"] == "operators" else "numpy")
        self.x, self.weight = library.ones((96, 384)), library.ones((384, 512))

    def run(self):
        with self.range(os.environ["API_TOKEN"]):
            for _ in range(4):
                self.y = project(self.x, self.weight) * 987.654
            choose_route(150_000)
            summarise()

    def result(self):
        return self.y

    def reference(self):
        return [[384 * 987.654] * 512] * 96
"""
ROUTING = """\
def tiny(i):
    return i % 7


def choose_route(count):
    total = sum(map(tiny, range(2000)))
    for i in range(count):
        total += i * i % 7
    return total
"""
SECRET = "planted-4f9a1c77d2"
STUDY = """\
device: cpu
threads: 1
workload: step.py:Step
interpreter: {}
timing: {{processes: 2, warmups: 1, repetitions: 1}}
operators: true
variants: {{baseline: {{}}}}
"""


@pytest.fixture(scope="module")
def traced(tmp_path_factory, torch_python):
    project = InProcess(tmp_path_factory.mktemp("operators") / "study")
    project.write("step.py", WORKLOAD)
    project.write("helpers/routing.py", ROUTING)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("API_TOKEN", SECRET)
        project.measure(STUDY.format(torch_python), "manifest")
    return project


def attribution(project):
    (path,) = project.results.glob("derived/attribute/*/*/attribution.json")
    return project.json(path)


def test_host_work_is_named_by_its_function_file_and_line(traced):
    functions = {row["function"]["name"]: row for row in attribution(traced)["functions"]}
    assert functions["choose_route"]["function"] == {"name": "choose_route", "file": "helpers/routing.py", "line": 5}
    assert sum(row["share"] for row in functions.values()) > 0.7  # the profiler's own start is not in the repetition
    assert functions["choose_route"]["share_in_operators"] == 0
    assert functions["summarise"]["library"]["file"].endswith("statistics.py")
    assert "`choose_route` (helpers/routing.py:5)" in (traced.results / "report.md").read_text()


def test_an_operator_has_its_shapes_and_its_caller(traced):
    row = next(row for row in attribution(traced)["operators"] if row["operator"] == "aten::matmul")
    assert (row["shapes"], row["function"]["name"]) == ("[[96, 384], [384, 512]]", "project")


def test_the_trace_is_small_and_holds_no_path_secret_or_argument(traced, torch_python):
    (path,) = traced.results.glob("live/operators/*/*/trace.json.gz")
    text = gzip.decompress(path.read_bytes()).decode()
    events = json.loads(text)["traceEvents"]
    names = {event["name"] for event in events}
    assert "<secret>" in names
    assert not [name for name in names if "importlib" in name]
    assert not [name for name in names if name.startswith("/") or "0x" in name]
    assert not [private for private in (SECRET, str(traced.folder), torch_python, sys.prefix) if private in text]
    assert len(socket.gethostname()) < 6 or socket.gethostname() not in text
    assert {key for event in events for key in event["args"]} == {
        "Input Dims",
        "Input type",
        "Input Strides",
        "Sequence number",
        "library",
    }
    assert len(events) < 500  # `tiny` alone ran 2,000 times a repetition


def test_a_recording_replays_with_no_pytorch(traced, tmp_path):
    shutil.copytree(traced.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("results"))
    copy = Project(tmp_path / "copy")
    traced.gpuwhy("archive", traced.results, "-o", copy.folder / "results/recorded/demo.tar.xz")
    copy.write("blocked/torch.py", "raise ImportError('no PyTorch here')")
    copy.env["PYTHONPATH"] = str(copy.folder / "blocked")
    copy.run("attribute", "--config", "evidence=recorded")
    assert not (copy.results / "live").exists()
    assert attribution(copy) == attribution(traced)


def test_an_interpreter_with_no_pytorch_is_named(stand_ins):
    stand_ins.write("step.py", "from gpuwhy.harness import Workload\nclass Step(Workload):\n    def run(self): ...")
    venv.create(stand_ins.folder / "bare")
    with pytest.raises(GpuwhyError, match='`operators` needs PyTorch, and the interpreter of "baseline" has none'):
        stand_ins.measure(STUDY.format("bare/bin/python"), "operators")
