"""A simulated distributed training job, whose truth is known. No figure here comes from a GPU.

    job = Job(tensor=2, data=2, pipeline=2, faults=(Fault("loader", 20 * MS, 5),))
    job.run.write(folder)     # one synthetic PyTorch trace a rank
    job.saving(faults=())     # the true saving of a fix: the job is played again with it

Each host queues a whole step, and then the streams of all ranks run as far as they can. A collective's transfer begins
when its last member arrives. It does not slow the kernels that it overlaps. Nothing here uses gpuwhy.
"""

import random
from collections import Counter, defaultdict, deque
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import mean

from support import simulated_job_trace
from support.synthetic import NULL_STREAM, US, Program

MS, MB = 1000 * US, 2**20
FLOPS_A_NS, MEMORY_BYTES_A_NS, WIDTH = 600_000, 2_500, 4096
NCCL_STREAM = 13  # NCCL's own, which runs nothing, but waits and is waited for around each launch
PRODUCT = "nvjet_tst_256x128_64x4_1x2_h_bz_coopA_TNT"
POINTWISE = "void at::native::vectorized_elementwise_kernel<8, at::native::{}, std::array<char*, 2ul> >(int)"
OPTIMIZER = "void at::native::multi_tensor_apply_kernel<at::native::FusedAdamMathFunctor<c10::BFloat16, 4> >(int)"


@dataclass(frozen=True)
class Fault:
    """A `loader`, a `collection` or other `host` work takes `size` ns. `shapes` and `slower` multiply by `size`."""

    kind: str
    size: float
    rank: int | tuple  # those of a tuple take turns, a step each; None is nobody's turn

    def falls_on(self, rank, step):
        return rank == (self.rank if isinstance(self.rank, int) else self.rank[step % len(self.rank)])


@dataclass(frozen=True)
class Job:
    tensor: int = 1  # ranks are numbered by tensor, then data, then pipeline
    data: int = 4
    pipeline: int = 1  # all forward passes of a step, then all backward ones
    steps: int = 6
    layers: int = 4  # on each rank
    tokens: int = 16384
    microbatches: int = 1
    no_sync: bool = True  # whether only the last microbatch reduces its gradients
    gradient_bytes: int = 32 * MB  # of each layer
    bucket_bytes: int = 25 * MB
    overlap: bool = True  # whether a bucket is reduced as soon as it is full, or after the backward pass
    activation_bytes: int = 16 * MB  # what tensor and pipeline parallelism move
    scatters: bool = False  # whether a reduce-scatter and an all-gather replace tensor parallelism's all-reduce
    tensor_link: float = 300  # GB/s
    data_link: float = 100
    pipeline_link: float = 40
    latency_ns: int = 20 * US  # of each transfer
    slow_links: tuple = ()  # the members of groups whose link is a quarter as fast
    reads_loss: bool = True  # if not, the host never waits for the GPU
    jitter: float = 0.0  # the relative deviation of each duration, and of each rank's pace in each step
    skew_ns: int = 0  # the most that a host's clock is off
    ranks_a_host: int = 2
    faults: tuple = ()
    seed: int = 0

    @property
    def world_size(self):
        return self.tensor * self.data * self.pipeline

    @cached_property
    def run(self):
        return Run(self)

    def saving(self, **fix):
        return 1 - replace(self, **fix).run.step_ns / self.run.step_ns


@dataclass(frozen=True)
class Group:
    name: str
    purpose: str
    members: tuple
    link: float


@dataclass(slots=True, eq=False)
class Work:
    name: str
    stream: int
    ready: int  # when its launch reaches the GPU
    duration: int
    after: list  # work on other streams
    correlation: int
    operator: int
    transfer: "Transfer | None" = None
    part: dict | None = None  # what this rank says of the transfer
    start: int | None = None
    end: int | None = None


@dataclass(slots=True, eq=False)
class Transfer:
    kind: str
    members: tuple
    size: int  # bytes of the whole tensor
    duration: int
    works: list = field(default_factory=list)
    start: int | None = None  # when the last rank arrived

    @property
    def bus_bytes(self):
        """As nccl-tests counts them."""
        others = 1 - 1 / len(self.members)
        return self.size * {"all_reduce": 2 * others, "send_recv": 1}.get(self.kind, others)


class Rank:
    def __init__(self, run, number):
        self.run, self.job, self.number = run, run.job, number
        self.groups = {group.purpose: group for group in run.groups if number in group.members}
        # Each source of chance has its own numbers, so that a fix does not change the others' draws.
        self.chance = {kind: random.Random(f"{self.job.seed} {number} {kind}") for kind in ("host", "gpu", "step")}
        self.now, self.thread, self.ids, self.operator = 0, 0, 0, 0
        self.spans, self.works, self.waits = [], [], []
        self.queues, self.last, self.pending = defaultdict(deque), {}, defaultdict(list)
        self.free, self.streams, self.counts, self.sequences = Counter(), {}, Counter(), Counter()

    def varied(self, value, kind):
        return value * self.chance[kind].lognormvariate(0, self.job.jitter)

    def host(self, duration):
        self.now += round(self.varied(duration, "host"))

    @contextmanager
    def span(self, category, name, args=None):
        start, outer = self.now, self.operator
        self.ids += 1
        own = self.ids
        self.operator = own if category in ("cpu_op", "user_annotation") else outer
        self.now += US
        yield own
        self.now += US
        self.spans.append((category, name, self.thread, start, self.now, own, self.operator, args))
        self.operator = outer

    def call(self, name):
        with self.span("cuda_runtime", name) as correlation:
            self.now += Program.CALL - 2 * US
        return correlation

    def launch(self, name, duration, stream=NULL_STREAM, call="cudaLaunchKernel"):
        correlation = self.call(call)
        after = self.pending.pop(stream, [])
        work = Work(name, stream, self.now + Program.LATENCY, round(duration), after, correlation, self.operator)
        self.works.append(work)
        self.queues[stream].append(work)
        self.last[stream] = work
        return work

    def record(self, stream):
        return self.call("cudaEventRecord"), stream, self.last.get(stream)

    def wait(self, stream, event):
        self.waits.append((self.now, self.call("cudaStreamWaitEvent"), stream, *event[:2]))
        self.pending[stream] += filter(None, event[2:])

    def finish(self, event):
        """As `Work.wait()` does: the compute stream waits, and the host goes on."""
        with self.span("cpu_op", "record_param_comms", {"kind": "wait"}):
            pass
        self.wait(NULL_STREAM, event)

    def compute(self, operator, kernel, duration, *shapes):
        self.host(10 * US)
        with self.span("cpu_op", operator, shapes):
            self.launch(kernel, self.varied(duration * self.pace, "gpu"))

    def product(self):
        duration = 2 * self.tokens * WIDTH**2 / FLOPS_A_NS
        self.compute("aten::mm", PRODUCT, duration, (self.tokens, WIDTH), (WIDTH, WIDTH))

    def pointwise(self, operator, functor):
        duration = 4 * self.tokens * WIDTH / MEMORY_BYTES_A_NS
        self.compute(operator, POINTWISE.format(functor), duration, (self.tokens, WIDTH))

    def communicate(self, kind, purpose, size, peer=None, is_async=True):
        """Returns the event of its end. As in PyTorch 2.8 and later, one that is not async stays on the stream."""
        group = self.groups[purpose]
        pair = None if peer is None else (self.number, peer) if kind == "send" else (peer, self.number)
        self.counts[group, pair] += 1
        transfer = self.run.transfer(kind, group, pair, self.counts[group, pair], size)
        stream = self.streams.setdefault((group, peer), 16 + 4 * len(self.streams)) if is_async else NULL_STREAM
        self.sequences[group] += 1
        part = {"kind": kind, "group": group, "size": size, "peer": peer, "sequence": self.sequences[group]}
        operator, kernel = simulated_job_trace.COLLECTIVES[kind][:2]
        with self.span("cpu_op", operator), self.span("cpu_op", "record_param_comms", part):
            if is_async:
                self.wait(stream, self.record(NULL_STREAM))
            shape = simulated_job_trace.elements(part)[:1]
            with self.span("user_annotation", simulated_job_trace.mark(self.number, part), (shape,)):
                self.wait(stream, self.record(NCCL_STREAM))
                work = self.launch(kernel, 0, stream, "cuLaunchKernelEx")
                self.wait(NCCL_STREAM, self.record(stream))
            work.transfer, work.part = transfer, part
            return self.record(stream)

    def neighbour(self, way):
        number = self.number + way * self.job.tensor * self.job.data
        return number if 0 <= number < self.job.world_size else None

    def receive(self, way):
        if (peer := self.neighbour(way)) is not None:
            self.finish(self.communicate("recv", "pipeline", self.job.activation_bytes, peer))

    def send(self, way):
        if (peer := self.neighbour(way)) is not None:
            self.unfinished.append(self.communicate("send", "pipeline", self.job.activation_bytes, peer))

    def reduce_activations(self):
        kinds = ("reduce_scatter", "all_gather") if self.job.scatters else ("all_reduce",)
        for kind in kinds if self.job.tensor > 1 else ():
            self.communicate(kind, "tensor", self.job.activation_bytes, is_async=False)

    def forward(self):
        self.receive(-1)
        for _ in range(self.job.layers):
            with self.span("python_function", "model.py(12): forward"):
                self.product()
                self.reduce_activations()
                self.pointwise("aten::gelu", "GeluCUDAKernelImpl")
        self.send(+1)

    def backward(self, is_last):
        job, filled, full, reducing = self.job, 0, [], []
        reduces = job.data > 1 and (is_last or not job.no_sync)
        self.receive(+1)
        with self.span("python_function", "torch/_tensor.py(575): backward"):
            self.thread = 1
            for left in reversed(range(job.layers)):
                with self.span("cpu_op", "autograd::engine::evaluate_function: GeluBackward0"):
                    self.pointwise("aten::gelu_backward", "GeluBackwardCUDAKernelImpl")
                with self.span("cpu_op", "autograd::engine::evaluate_function: MmBackward0"):
                    self.product()
                    self.product()
                    self.reduce_activations()
                with self.span("cpu_op", "autograd::engine::evaluate_function: torch::autograd::AccumulateGrad"):
                    filled += job.gradient_bytes
                    if reduces and (filled >= job.bucket_bytes or not left):
                        full.append(filled)
                        filled = 0
                    if full and job.overlap:
                        reducing.append(self.communicate("all_reduce", "data", full.pop()))
            for event in reducing:
                self.wait(NULL_STREAM, event)
            self.thread = 0
        self.send(-1)
        for size in full:
            self.finish(self.communicate("all_reduce", "data", size))

    def queue_step(self, step):
        job, self.unfinished = self.job, []
        faults = {fault.kind: fault.size for fault in job.faults if fault.falls_on(self.number, step)}
        self.tokens = round(job.tokens * faults.get("shapes", 1))
        self.pace = self.varied(faults.get("slower", 1), "step")
        with self.span("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            self.host(100 * US + faults.get("loader", 0))
        for kind, frame in (("collection", "<built-in function collect>"), ("host", "train.py(40): log")):
            if kind in faults:
                with self.span("python_function", frame):
                    self.now += round(faults[kind])
        for batch in range(job.microbatches):
            self.forward()
            if job.pipeline == 1:
                self.backward(batch == job.microbatches - 1)
        for batch in range(job.microbatches if job.pipeline > 1 else 0):
            self.backward(batch == job.microbatches - 1)
        for event in self.unfinished:
            self.finish(event)
        with self.span("user_annotation", "Optimizer.step#AdamW.step"):
            self.compute("aten::_fused_adamw_", OPTIMIZER, 7 * job.layers * job.gradient_bytes / MEMORY_BYTES_A_NS)

    def synchronise(self, call):
        """A generator, like `play`: it yields while the GPUs run."""
        with self.span("cuda_runtime", call):
            yield
            self.now = max(self.now, self.free[NULL_STREAM] + Program.WAKE)

    def play(self):
        """One step warms up, and the trace holds the others."""
        self.queue_step(-1)
        yield from self.synchronise("cudaDeviceSynchronize")
        self.spans, self.works, self.waits, self.begun = [], [], [], self.now
        with self.span("python_function", "train.py(1): <module>"):
            for step in range(self.job.steps):
                with self.span("user_annotation", f"ProfilerStep#{step + 2}"):
                    self.queue_step(step)
                    if self.job.reads_loss:
                        with self.span("cpu_op", "aten::item"), self.span("cpu_op", "aten::_local_scalar_dense"):
                            self.launch(simulated_job_trace.READ_BACK, 2 * US, call="cudaMemcpyAsync")
                            yield from self.synchronise("cudaStreamSynchronize")
            yield from self.synchronise("cudaDeviceSynchronize")

    def advance(self):
        """Runs each stream until it must wait for another. Returns whether any moved."""
        moved = False
        for stream, queue in self.queues.items():
            while queue:
                work = queue[0]
                if work.start is None and all(other.end is not None for other in work.after):
                    ends = [self.free[stream], *(other.end for other in work.after)]
                    work.start, moved = max(work.ready, max(ends) + Program.GAP), True
                    self.run.begin(work)
                if work.end is None:
                    break
                self.free[stream], moved = queue.popleft().end, True
        return moved


class Run:
    def __init__(self, job):
        self.job, self.transfers, self.chance = job, {}, random.Random(job.seed)
        hosts = [self.chance.randint(-job.skew_ns, job.skew_ns) for _ in range(job.world_size)]
        self.clock_ns = [hosts[rank // job.ranks_a_host] for rank in range(job.world_size)]  # how far each is ahead
        self.groups = self._groups()
        self.ranks = [Rank(self, number) for number in range(job.world_size)]
        for _ in zip(*(rank.play() for rank in self.ranks), strict=True):
            while sum(rank.advance() for rank in self.ranks):
                pass
            assert not any(queue for rank in self.ranks for queue in rank.queues.values()), "the job hangs"
        self.step_ns = mean(rank.now - rank.begun for rank in self.ranks) / job.steps

    def _groups(self):
        job, stride = self.job, 1
        groups = [Group("0", "default_pg", tuple(range(job.world_size)), job.data_link)]
        for purpose in ("tensor", "data", "pipeline"):
            size, link = getattr(job, purpose), getattr(job, f"{purpose}_link")
            if size == job.world_size:
                return [Group("0", purpose, groups[0].members, link)]
            for first in range(job.world_size if size > 1 else 0):
                if first // stride % size == 0:
                    members = tuple(range(first, first + size * stride, stride))
                    rate = link / 4 if members in job.slow_links else link
                    groups.append(Group(str(len(groups)), purpose, members, rate))
            stride *= size
        return groups

    def transfer(self, kind, group, pair, count, size):
        if (key := (group.name, pair, count)) not in self.transfers:
            made = Transfer("send_recv" if pair else kind, tuple(sorted(pair or group.members)), size, 0)
            duration = self.job.latency_ns + made.bus_bytes / group.link
            made.duration = round(duration * self.chance.lognormvariate(0, self.job.jitter))
            self.transfers[key] = made
        return self.transfers[key]

    def begin(self, work):
        if not (transfer := work.transfer):
            work.end = work.start + work.duration
            return
        transfer.works.append(work)
        if len(transfer.works) == len(transfer.members):
            transfer.start = max(each.start for each in transfer.works)
            for each in transfer.works:  # ranks do not leave at quite the same time
                each.end = transfer.start + transfer.duration + self.chance.randrange(2 * US)

    def write(self, folder, **options):
        """Returns the files, by rank. The options are those of `simulated_job_trace.write`."""
        folder.mkdir(parents=True, exist_ok=True)
        return [simulated_job_trace.write(folder, rank, **options) for rank in self.ranks]

    def times(self, number):
        """A rank's mean times in a step, by the names that `gpuwhy diagnose` gives them."""
        rank = self.ranks[number]
        kernels = [work for work in rank.works if work.name != simulated_job_trace.READ_BACK]
        computing = [(work.start, work.end) for work in kernels if not work.transfer]
        communicating = [(work.start, work.end) for work in kernels if work.transfer]
        totals = {
            "step_ns": rank.now - rank.begun,
            "compute_ns": covered(computing),
            "communication_ns": covered(communicating),
            "exposed_ns": covered(computing + communicating) - covered(computing),
            "waiting_ns": covered((work.start, work.transfer.start) for work in kernels if work.transfer),
        }
        return {name: total / self.job.steps for name, total in totals.items()}

    def bandwidths(self):
        """In GB/s, by the ranks that take part, the kind and the bytes."""
        found = defaultdict(set)
        for transfer in (work.transfer for rank in self.ranks for work in rank.works if work.transfer):
            found[transfer.members, transfer.kind, transfer.size].add(transfer)
        return {key: mean(t.bus_bytes for t in same) / mean(t.duration for t in same) for key, same in found.items()}


def covered(spans):
    """The time that at least one of the spans holds."""
    total, reached = 0, float("-inf")
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
