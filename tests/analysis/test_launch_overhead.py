"""PyTorch's dispatch, and the profiler's cost, in a synthetic model. True savings come from its fixed twin."""

import json
from contextlib import ExitStack, contextmanager, nullcontext

import pytest
from gpuwhy.analysis.timeline.trace_file import examine_file
from gpuwhy.errors import GpuwhyError
from gpuwhy.units import parse_duration
from support.synthetic import US, Program, write

KERNEL = "void at::native::gemm_kernel<4>()"  # PyTorch's, and nothing that could be fused
STEPS, LAYERS = 3, 40


class Torch(Program):
    """`profiled` is what recording an event adds at each of its ends. A frame takes a fifth of that."""

    def __init__(self, profiled=0):
        super().__init__()
        self.profiled, self.events = profiled, []

    @contextmanager
    def event(self, name, category="cpu_op"):
        start, cost = self.now, self.profiled // (5 if category == "python_function" else 1)
        self.host(cost)
        yield
        self.host(cost)
        self.events.append((category, name, start, self.now, self.thread, {}))

    def layer(self, kernel_us, frames=0):
        for _ in range(frames):
            with self.event("model.py(7): forward", "python_function"), self.event("len", "python_function"):
                pass
        self.host(12 * US)
        with self.event("aten::linear"), self.event("aten::t"), self.event("aten::addmm"):
            self.host(8 * US)
            self.kernel(KERNEL, kernel_us * US)

    def train(self, kernel_us=3, frames=0, own_work=None, reads=0, graphed=False):
        for number in range(STEPS):
            with self.event(f"ProfilerStep#{number}", "user_annotation"), self.range("step"):
                with self.event(own_work[0]) if own_work and own_work[0] else nullcontext():
                    self.host(own_work[1] * US if own_work else 0)
                self.replay(kernel_us) if graphed else self.eager(kernel_us, frames, reads)
                self.sync()
        return self

    def replay(self, kernel_us):
        self.GAP = 100
        self.host(10 * US)
        self.graph([(KERNEL, kernel_us * US)] * (2 * LAYERS + 3))

    def eager(self, kernel_us, frames, reads):
        for layer in range(LAYERS):
            self.layer(kernel_us, frames)
            if reads and layer % (LAYERS // reads) == 5:
                self.sync()
        self.host(600 * US)  # autograd walks its graph
        self.thread = 2
        for _ in range(LAYERS):
            with self.event("autograd::engine::evaluate_function: AddmmBackward0"):
                self.layer(kernel_us)
        self.thread = 1
        self.host(100 * US)
        with self.event("Optimizer.step#AdamW.step", "user_annotation"):
            for _ in range(3):
                self.host(700 * US)  # the optimizer walks its parameters
                self.kernel("void at::native::multi_tensor_apply_kernel<4>()", kernel_us * US)

    @property
    def step_ns(self):
        return (self.now - Program().now) / STEPS

    def as_json(self, path):
        rows, events = self.rows, list(self.events)
        for start, end, thread, correlation, name in rows["CUPTI_ACTIVITY_KIND_RUNTIME"]:
            events.append(("cuda_runtime", name.split("_v")[0], start, end, thread & 255, {"correlation": correlation}))
        for start, end, _, _, stream, correlation, _, name, *_ in rows["CUPTI_ACTIVITY_KIND_KERNEL"]:
            events.append(("kernel", name, start, end, stream, {"correlation": correlation, "device": 0}))
        listed = [
            {
                "ph": "X",
                "cat": category,
                "name": name,
                "ts": start / US,
                "dur": (end - start) / US,
                "pid": 1,
                "tid": thread,
                "args": args,
            }
            for category, name, start, end, thread, args in events
        ]
        path.write_text(json.dumps({"traceEvents": listed}))
        return path


@pytest.fixture
def diagnose(tmp_path):
    def run(program, nsys=False, step_ns=None, window=None):
        path = write(tmp_path / "trace.sqlite", program) if nsys else program.as_json(tmp_path / "trace.json")
        return examine_file(path, window, step_ns=step_ns and round(step_ns)).diagnosis

    return run


def causes(diagnosis):
    return [finding.cause for finding in diagnosis.findings if finding.saving > 0.05]


@pytest.mark.parametrize("nsys", [False, True])
@pytest.mark.parametrize("kernel_us", [3, 25])
def test_dispatch_on_both_threads_and_in_the_optimizer_goes_with_a_graph(diagnose, nsys, kernel_us):
    slow, fixed = Torch().train(kernel_us), Torch().train(kernel_us, graphed=True)
    found = diagnose(Torch(0 if nsys else 1500).train(kernel_us), nsys, slow.step_ns, "step" if nsys else None)
    assert found.findings[0].cause == "launch_overhead" and "host_work" not in causes(found)
    assert found.findings[0].saving == pytest.approx(1 - fixed.step_ns / slow.step_ns, abs=0.03)
    assert "torch.cuda.graph" in found.findings[0].code and "each step launches 83" in found.findings[0].summary


def test_compiling_the_model_leaves_the_optimizer_as_it_is(diagnose):
    finding = diagnose(Torch(1500).train()).finding("launch_overhead")
    assert 'mode="reduce-overhead"' in finding.options[0].code
    assert 0.2 < finding.options[0].saving < finding.saving - 0.2


def test_a_closure_is_compiled_as_it_would_be_outside_the_optimizers_step(diagnose):
    plain, closure = Torch(1500).train(), Torch(1500).train()
    starts = (event[2] for event in plain.events if event[1].startswith("ProfilerStep"))
    closure.events = [(*e[:2], next(starts) + 1, *e[3:]) if e[1].startswith("Optimizer") else e for e in closure.events]
    savings = [diagnose(each).finding("launch_overhead").options[0].saving for each in (plain, closure)]
    assert savings[1] == pytest.approx(savings[0], abs=0.02)


def test_hugging_faces_generation_loop_is_compiled_by_a_static_cache(diagnose):
    program = Torch()
    with program.event("transformers/generation/utils.py(2500): generate", "python_function"):
        program.train()
    assert 'cache_implementation="static"' in diagnose(program).finding("launch_overhead").options[0].code


def test_compiling_the_model_leaves_what_the_loop_launches_beside_it(diagnose):
    def saving(in_module):
        program = Torch()
        for number in range(STEPS):
            with program.event(f"ProfilerStep#{number}", "user_annotation"):
                with program.event("nn.Module: Net_0", "python_function"):
                    for _ in range(in_module):
                        program.layer(1)
                for _ in range(100 - in_module):
                    program.layer(1)
                program.sync()
        return diagnose(program).finding("launch_overhead").options[0].saving

    assert saving(100) - saving(70) == pytest.approx(0.3, abs=0.06)


def calling(calls, allocates=False):
    """Each step calls a model so many times, for 120 layers in all."""
    program = Torch()
    for number in range(STEPS):
        with program.event(f"ProfilerStep#{number}", "user_annotation"):
            for _ in range(calls):
                with program.event("nn.Module: Net_0", "python_function"):
                    for layer in range(120 // calls):
                        program.layer(1)
                        if allocates and layer % 10 == 5:
                            program.api("cudaMalloc", 4 * US)
                program.sync()
    return program


def test_each_call_of_a_model_pays_for_its_graph(diagnose):
    assert diagnose(calling(1)).saving_of("cuda_graphs") > 0.5
    assert diagnose(calling(15)).saving_of("cuda_graphs") == 0


def test_a_models_allocations_do_not_cut_its_graph_in_pieces(diagnose):
    savings = [diagnose(calling(1, allocates)).saving_of("cuda_graphs") for allocates in (False, True)]
    assert savings[1] == pytest.approx(savings[0], abs=0.05)


@pytest.mark.parametrize("operator", [None, "aten::mm"])
def test_real_work_on_the_host_is_not_dispatch(diagnose, operator):
    own_work = (operator, 5000)
    slow, graphed, idle = Torch().train(own_work=own_work), Torch().train(own_work=own_work, graphed=True), Torch()
    found = diagnose(Torch(1500).train(own_work=own_work), step_ns=slow.step_ns)
    assert found.finding("launch_overhead").saving == pytest.approx(1 - graphed.step_ns / slow.step_ns, abs=0.04)
    assert found.finding("host_work").saving == pytest.approx(1 - idle.train().step_ns / slow.step_ns, abs=0.04)


def test_a_wait_inside_the_step_cannot_be_captured(diagnose):
    assert "can't hold a wait" in diagnose(Torch().train(reads=4)).finding("launch_overhead").fix
    assert "can't hold a wait" not in diagnose(Torch().train()).finding("launch_overhead").fix


@pytest.mark.parametrize("settings", [{"graphed": True}, {"kernel_us": 900}])
def test_a_graph_or_a_busy_gpu_gets_no_advice_on_launches(diagnose, settings):
    assert "launch_overhead" not in [finding.cause for finding in diagnose(Torch(1500).train(**settings)).findings]


def with_loop(model, frames, layers, profiled=1500):
    """Each step runs a model, and then launches more kernels inside some frames."""
    program = Torch(profiled)
    for number in range(STEPS):
        with program.event(f"ProfilerStep#{number}", "user_annotation"), ExitStack() as stack:
            with program.event("nn.Module: Net_0", "python_function"):
                model(program)
            for frame in frames:
                stack.enter_context(program.event(frame, "python_function"))
            for _ in range(layers):
                program.layer(2)
            program.sync()
    return program


def test_a_loop_beside_a_graph_is_named(diagnose):
    def run(layers, profiled=1500):
        frames = ["train.py(88): torch_dynamo_resume_in_average_at_87"]
        return with_loop(lambda program: program.replay(10), frames, layers, profiled)

    finding = diagnose(run(100), step_ns=run(100, 0).step_ns).finding("launch_overhead")
    assert (finding.site, finding.options) == ("train.py:88 (average)", []) and "100 kernels" in finding.summary
    assert finding.saving == pytest.approx(1 - run(1, 0).step_ns / run(100, 0).step_ns, abs=0.1)
    assert "launch_overhead" not in causes(diagnose(run(10)))


@pytest.mark.parametrize(("loop_comes", "is_named"), [("first", True), ("last", False)])
def test_a_loop_in_a_closure_is_named_and_one_in_the_optimizer_is_not(diagnose, loop_comes, is_named):
    program = Torch(1500)

    def loop(when):
        with program.event("train.py(88): average", "python_function"):
            for _ in range(100 * (when == loop_comes)):
                program.layer(2)

    for number in range(STEPS):
        with program.event(f"ProfilerStep#{number}", "user_annotation"):
            with program.event("Optimizer.step#SGD.step", "user_annotation"):
                loop("first")
                program.host(60 * US)
                program.thread = 2
                program.replay(10)
                program.thread = 1
                program.host(60 * US)
                loop("last")
            program.sync()
    assert ("launch_overhead" in causes(diagnose(program))) == is_named


@pytest.mark.parametrize("frames", [["train.py(88): main"], ["nn.Module: F1_0", "torchmetrics/metric.py(9): forward"]])
def test_compiling_the_model_is_not_credited_with_a_longer_loop_or_metric_beside_it(diagnose, frames):
    program = with_loop(lambda program: [program.layer(2) for _ in range(40)], frames, 160)
    assert 0.05 < diagnose(program).saving_of("cuda_graphs") < 40 / 200


def test_a_step_that_waits_for_the_host_only_under_the_profiler_is_not_blamed_on_it(diagnose):
    def forward(profiled):
        program = Torch(profiled)
        for number in range(STEPS):
            with program.event(f"ProfilerStep#{number}", "user_annotation"):
                for _ in range(200):
                    program.layer(kernel_us=36, frames=20)
                program.sync()
        return program

    found = diagnose(forward(1500))
    assert found.gpu_busy_ns < 0.7 * found.window_ns
    assert (causes(found), found.next_scope) == ([], "kernel")
    assert found.step.untraced_ns == pytest.approx(forward(0).step_ns, rel=0.05)


def test_an_estimated_correction_gives_a_range_and_a_step_time_closes_it(diagnose):
    traced, untraced = Torch(1500).train(25, frames=20), Torch().train(25)
    estimated, stated = diagnose(traced), diagnose(traced, step_ns=untraced.step_ns)
    finding = estimated.finding("launch_overhead")
    assert finding.saving_low < finding.saving < finding.saving_high
    assert estimated.tracing_correction.estimated and any("--step-time" in limit for limit in estimated.limits)
    assert stated.finding("launch_overhead").saving_low is None and not stated.tracing_correction.estimated
    assert (stated.step.traced_ns, stated.step.untraced_ns) == pytest.approx((traced.step_ns, untraced.step_ns), 0.01)
    assert stated.saving_base_ns / stated.step.count == pytest.approx(untraced.step_ns, rel=0.03)


@pytest.mark.parametrize(("step_ns", "words"), [(10**9, "far longer than a traced step"), (1000, "keeps the GPU busy")])
def test_a_step_time_that_the_trace_contradicts_is_refused(diagnose, step_ns, words):
    with pytest.raises(GpuwhyError, match=words):
        diagnose(Torch().train(), step_ns=step_ns)


def test_a_step_time_that_tracing_cannot_explain_is_a_limit(diagnose):
    found = diagnose(Torch().train(own_work=(None, 50_000)), step_ns=10_000 * US)
    assert any("shorter than the profiler's cost explains" in limit for limit in found.limits)


def test_a_time_needs_its_unit():
    assert [parse_duration(text) for text in ("12.5ms", "0.5 s", "800us", "3µs")] == [12_500_000, 5e8, 800_000, 3000]
    for text in ("12.5", 12.5, "-1ms", "0s", "1e999s", "3 minutes", ""):
        with pytest.raises(GpuwhyError, match=r"as in 12\.5ms"):
            parse_duration(text)
