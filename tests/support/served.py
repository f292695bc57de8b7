"""Synthetic requests, and the facts of a variant that served them. No figure here was measured."""

from dataclasses import asdict
from types import SimpleNamespace

from gpuwhy.claims.facts import Facts
from gpuwhy.formats.request_events import Request
from gpuwhy.study.model import Boundary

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


def repetition(requests, **more):
    wall_ns = max(request.end_ns for request in requests)
    return {"wall_ns": wall_ns, "gpu_ns": None, "counters": {}, "requests": list(map(asdict, requests)), **more}


def facts(name, *processes, gate="passed", sweeps=None):
    """Each process is its requests. One stands for three that agree. `sweeps` has each one's requests by load."""
    processes = processes * 3 if len(processes) == 1 else processes
    timed = [
        {
            "repetitions": [repetition(requests)],
            "sweep": [repetition(each, load=load) for load, each in (sweeps[i] if sweeps else {}).items()],
        }
        for i, requests in enumerate(processes)
    ]
    subject = SimpleNamespace(variant=name, case="default", boundary=Boundary(), label=name)
    return Facts(subject, {"status": gate, "harness": True}, [] if gate == "failed" else timed)
