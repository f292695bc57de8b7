"""Operators and functions on an nsys diagnosis: from synthetic twin traces, and from a real pair."""

import json
from contextlib import contextmanager
from dataclasses import asdict, replace

import msgspec
import pytest
from gpuwhy.analysis.operators.alignment import match
from gpuwhy.analysis.operators.attribution import attribute
from gpuwhy.analysis.operators.result import Attribution
from gpuwhy.analysis.timeline.diagnosis import examine
from gpuwhy.collect.clean_kineto import clean_kineto
from gpuwhy.formats.traces import kineto, nsys_sqlite
from gpuwhy.formats.traces.trace import UNKNOWN
from gpuwhy.harness.protocol import REPETITION_RANGE
from gpuwhy.report.render.blocks import Folded
from gpuwhy.report.timeline import diagnosis_section, operator_text
from support import kernel_names, synthetic
from support.synthetic import US, Program

EPOCH_US = 1_700_000_000_000_000


class Traced(Program):
    """Also notes what the PyTorch profiler would see."""

    def __init__(self):
        super().__init__()
        self.spans = []

    @contextmanager
    def span(self, category, name, **args):
        start = self.now
        self.host(US)
        yield
        self.host(US)
        self.spans.append((category, name, start, self.now, args))

    def function(self, name, file="model.py"):
        return self.span("python_function", f"{file}({len(name)}): {name}")

    def operator(self, name, *shapes):
        return self.span("cpu_op", name, **{"Input Dims": list(shapes), "Concrete Inputs": ["private"]})

    def linear(self, caller, width, duration):
        machinery = self.function("forward", "torch/nn/modules/linear.py")
        with self.function(caller), machinery, self.operator("aten::linear", [8, width], []), self.operator("aten::mm"):
            self.kernel("gemm", duration)

    def as_kineto(self, path):
        rows = self.rows
        spans = [
            *self.spans,
            *(("user_annotation", r[3], r[0], r[1], {}) for r in rows["NVTX_EVENTS"]),
            *(
                ("cuda_runtime", r[4].partition("_v")[0], r[0], r[1], {"correlation": r[3]})
                for r in rows["CUPTI_ACTIVITY_KIND_RUNTIME"]
            ),
            *(
                ("kernel", r[7], r[0], r[1], {"correlation": r[5], "device": 0, "stream": r[4]})
                for r in rows["CUPTI_ACTIVITY_KIND_KERNEL"]
            ),
        ]
        events = [
            {"ph": "X", "cat": cat, "name": name, "pid": 7, "tid": 7, "args": args}
            | {"ts": EPOCH_US + start // US, "dur": (end - start) // US}
            for cat, name, start, end, args in spans
        ]
        path.write_text(json.dumps({"traceEvents": events}))
        return path


def program(repetitions, slowdown=1, last_kernel="softmax"):
    """Host work in `route`, a needless wait in `is_done`, and one kernel that two functions launch."""
    p = Traced()
    for _ in range(repetitions):
        with p.range(REPETITION_RANGE), p.function("run"):
            for _ in range(8):
                p.linear("attend", 64, 100 * US)
                with p.function("route"), p.function("dumps", "json/__init__.py"):
                    p.host(900 * US * slowdown)
                p.linear("expand", 256, 300 * US)
                with p.function("is_done"), p.operator("aten::item", [1]):
                    p.sync(stream=synthetic.NULL_STREAM)
                with p.function("log"):
                    p.host(100 * US * slowdown)
                with p.operator("aten::softmax", [8, 256]):
                    p.kernel(last_kernel, 50 * US)
            p.sync()
    return p


def joined(folder, traced, captured=None):
    path = synthetic.write(folder / "trace.sqlite", captured or program(3))
    examined = examine(nsys_sqlite.read(path), REPETITION_RANGE)
    clean_kineto(traced.as_kineto(folder / "raw.json"), folder / "clean.gz", str, lambda file: file == "model.py")
    return examined.diagnosis, asdict(attribute(kineto.read(folder / "clean.gz"), examined))


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return joined(tmp_path_factory.mktemp("join"), program(1, slowdown=3))


def sites(attribution, cause):
    return next(finding["sites"] for finding in attribution["findings"] if finding["cause"] == cause)


def test_host_work_is_named_by_its_function_and_the_operator_that_waits_for_it(planted):
    site = sites(planted[1], "host_work")[0]
    assert site["function"] == {"name": "route", "file": "model.py", "line": 5}
    assert site["library"]["name"] == "dumps"
    assert (site["operator"], site["shapes"], site["before_operator"]) == ("aten::linear", "[[8, 256]]", True)
    assert site["share"] > 0.8


def test_a_blocking_wait_is_named_by_its_function_and_operator(planted):
    site = sites(planted[1], "blocking_sync")[0]
    assert (site["function"]["name"], site["operator"]) == ("is_done", "aten::item")


def test_a_cause_in_the_kernels_is_named_by_the_functions_that_launch_them(tmp_path):
    def chains(repetitions):
        p = Traced()
        for _ in range(repetitions):
            with p.range(REPETITION_RANGE), p.function("run"):
                p.linear("attend", 64, 100 * US)
                for _ in range(6):
                    with p.function("activate"), p.operator("aten::add", [8, 64]):
                        p.kernel(kernel_names.ADD, 100 * US)
                p.sync()
        return p

    (site,) = sites(joined(tmp_path, chains(1), chains(3))[1], "unfused_pointwise")
    assert (site["function"]["name"], site["operator"], site["share"]) == ("activate", "aten::add", 1)


def test_a_kernels_time_is_split_between_its_callers_by_the_captures_durations(planted):
    gemm = planted[1]["kernels"][0]
    assert gemm["total_ns"] == 3 * 8 * 400 * US
    found = [(site["function"]["name"], site["shapes"], site["share"]) for site in gemm["sites"]]
    assert found == [("expand", "[[8, 256]]", 0.75), ("attend", "[[8, 64]]", 0.25)]
    assert (planted[1]["matched"], planted[1]["limits"]) == (3 * 8 * 3, [])


def test_the_diagnosis_shows_each_findings_place(planted):
    diagnosis, attribution = planted[0], msgspec.convert(planted[1], Attribution)
    (host_work,) = (finding for finding in attribution.findings if finding.cause == "host_work")
    card, *_ = (b for b in diagnosis_section.summary(diagnosis, None, "figure", attribution) if isinstance(b, Folded))
    place = operator_text.place(host_work.sites)
    assert card.blocks[0].text[3 : 3 + len(place)] == place
    details = {fold.summary: fold for fold in diagnosis_section.details(diagnosis, None, "figure", attribution)}
    assert "route" in str(place) and "route" in str(details["Where the GPU waits"])


def test_launches_that_the_other_process_did_not_make_are_a_stated_limit(tmp_path):
    _, attribution = joined(tmp_path, program(1, last_kernel="another"))
    assert next(kernel for kernel in attribution["kernels"] if kernel["name"] == "softmax")["sites"] == []
    assert "of the capture's 72 launches" in attribution["limits"][0]


def test_an_order_is_joined_again_after_a_part_that_differs():
    assert match("abcXdef", "abcdef", range(6)) == [0, 1, 2, UNKNOWN, 3, 4, 5]
    assert match("abcdefdef", "abcdef", range(6)) == [0, 1, 2, 3, 4, 5, 3, 4, 5]


def test_a_launch_that_could_be_either_of_two_is_not_guessed():
    assert match("Xa", "bacad", range(5)) == [UNKNOWN, UNKNOWN]


def test_a_real_decoders_kernels_get_the_shapes_of_its_layers(real_trace, tmp_path):
    """Two processes on an H200, which made four tokens and three, from prompts of 2,048."""

    def marked(trace):
        names = (REPETITION_RANGE if name == "request" else name for name in trace.strings)
        return replace(trace, strings=type(trace.strings)(names))

    raw, clean = real_trace("kineto/h200-7b-generate.json.gz"), tmp_path / "clean.gz"
    clean_kineto(raw, clean, str, lambda file: False)
    assert clean.stat().st_size < raw.stat().st_size * 2 / 3
    captured = marked(nsys_sqlite.read(real_trace("nsys/h200-7b-generate.sqlite")))
    attribution = asdict(attribute(marked(kineto.read(clean)), examine(captured, REPETITION_RANGE)))
    assert attribution["matched"] == attribution["launches"] == captured.work.num_rows
    for kernel in attribution["kernels"]:
        if "nvjet" in kernel["name"] or "sdpa" in kernel["name"]:
            (site,) = kernel["sites"]
            assert site["operator"] == "aten::" + (
                "linear" if "nvjet" in kernel["name"] else "scaled_dot_product_attention"
            )
    assert attribution["kernels"][1]["sites"][0]["shapes"] == "[[1, 2048, 4096], [11008, 4096]]"
