"""Synthetic requests, and the facts of a variant that served them. No figure here was measured."""

from dataclasses import asdict
from types import SimpleNamespace

from gpuwhy.claims.facts import Facts
from gpuwhy.claims.stage_files import GateRun, Process
from gpuwhy.formats.harness_json import Repetition
from gpuwhy.formats.request_events import Request
from gpuwhy.harness import protocol
from gpuwhy.study.model import Boundary
from support.synthetic import NULL_STREAM, US, Program

MS = 1_000_000


def queue(count, gap_ms, first_ms, later_ms=0, delay_ms=0, tokens=4):
    """Evenly spaced arrivals at one server, which looks at each request for `delay_ms` before it starts."""
    requests, free = [], 0
    for i in range(count):
        arrival = i * gap_ms * MS
        start = max(arrival, free) + delay_ms * MS + 1
        free = start + (first_ms + later_ms) * MS
        requests.append(Request(arrival, free, start, start + first_ms * MS, 100, tokens))
    return requests


def serve(count, gap_ms=100, delay_ms=0, host_us=0, pageable=False, waits=False, activation_us=100, dispatch_us=0):
    """A server with a planted cause: its program, and its requests."""
    program, requests = Program(), []
    origin, program.PINNED_RATE = program.now, 24  # the rate that is assumed where a trace names no GPU

    def step(kernels):
        for name, duration_us in kernels:
            program.kernel(name, duration_us * US, grid=12288, block=256)  # the shape of ncu's sample
            if waits and name == "decode":
                read_back()
            program.host(dispatch_us * US)
        read_back()

    def read_back():
        program.copy(8, to_host=True)
        program.sync(NULL_STREAM)

    with program.range(protocol.REPETITION_RANGE):
        for i in range(count):
            arrival = origin + i * gap_ms * MS
            start = program.now = max(program.now, arrival + delay_ms * MS) + US
            with program.range(protocol.REQUEST_RANGE, start_end=True):
                with program.range(protocol.FIRST_PHASE_RANGE, start_end=True):
                    program.copy(100_000_000, pageable=pageable)
                    step([("product", 1000), ("activation", activation_us)] * 8)
                first = program.now
                for _ in range(3):
                    program.host(host_us * US)
                    step([("decode", 40 + dispatch_us)] * 32)
            requests.append(Request(arrival, program.now, start, first, 100, 4))
        program.sync()
    return program, requests


def process(*repetitions, **given):
    """A timed process that nothing disturbed."""
    usual = dict.fromkeys(("fault", "threads", "gpu_before", "gpu_after")) | {"warmups": [], "cpus": []}
    usual |= {"throttled_ns": {}, "process_wall_ns": 1e9, "process_cpu_ns": 1e9}
    return Process(repetitions=list(repetitions), **usual | given)


def of_processes(name, processes, gate="passed"):
    subject = SimpleNamespace(variant=name, case="default", boundary=Boundary(), label=name, metric=None)
    subject.apply, subject.traces_steps = (), False
    return Facts(subject, GateRun(gate, None, "workload", harness=True), [] if gate == "failed" else processes)


def repetition(requests, **more):
    """As a harness writes it."""
    wall_ns = max(request.end_ns for request in requests)
    return {"wall_ns": wall_ns, "gpu_ns": None, "counters": {}, "requests": list(map(asdict, requests)), **more}


def _read_back(requests, load=None):
    return Repetition(max(request.end_ns for request in requests), None, {}, {}, requests, load)


def facts(name, *processes, gate="passed", sweeps=None):
    """Each process is its requests. One stands for three that agree. `sweeps` has each one's requests by load."""
    processes = processes * 3 if len(processes) == 1 else processes
    timed = [
        process(_read_back(requests), sweep=[_read_back(each, load) for load, each in sweep.items()])
        for requests, sweep in zip(processes, sweeps or [{}] * len(processes), strict=True)
    ]
    return of_processes(name, timed, gate)
