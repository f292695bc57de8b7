"""What NVML says of the GPU. It is only ever read: gpuwhy changes no clock or setting."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import pynvml

from gpuwhy.toolchain import visible_cards
from gpuwhy.toolchain.visible_cards import Card

# The reasons for a lower clock that bear on a measurement. An idle GPU's low clock does not.
_THROTTLES = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
}
_chosen: ContextVar[Card | None] = ContextVar("card")


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: str
    cuda: str  # the newest CUDA version that the driver runs
    arch: str

    @property
    def cuda_major(self) -> int:
        return int(self.cuda.partition(".")[0])


@dataclass(frozen=True)
class State:
    sm_mhz: int | None
    memory_mhz: int | None
    temperature_c: int | None
    throttled: tuple[str, ...]
    other_processes: int | None


@contextmanager
def on(card: Card | None) -> Iterator[None]:
    """Make `card` the GPU that this module speaks of, in the place of this process's own CUDA device 0."""
    token = _chosen.set(card)
    try:
        yield
    finally:
        _chosen.reset(token)


def _card() -> Card | None:
    try:
        return _chosen.get()
    except LookupError:
        return next(iter(visible_cards.cards(os.environ)), None)


def find() -> Gpu | None:
    if (card := _card()) is None:
        return None
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(card.handle)
    return Gpu(
        name=visible_cards.ask(pynvml.nvmlDeviceGetName, card.part) or pynvml.nvmlDeviceGetName(card.handle),
        driver=pynvml.nvmlSystemGetDriverVersion(),
        cuda=cuda_version(pynvml.nvmlSystemGetCudaDriverVersion()),
        arch=f"sm_{major}{minor}",
    )


def cuda_version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def _ask(query: Callable[..., Any], *arguments: int) -> Any:
    return visible_cards.ask(query, card.handle, *arguments) if (card := _card()) else None


def _processes() -> Any:
    """Of a MIG slice, only its own."""
    return visible_cards.ask(pynvml.nvmlDeviceGetComputeRunningProcesses, card.part) if (card := _card()) else None


def unanswered() -> list[str]:
    """What NVML won't say of this GPU, and so can't be flagged in a timing."""
    answers = {
        "its clocks": _ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
        "throttling": _ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons),
        "other processes": _processes(),
    }
    return [name for name, answer in answers.items() if answer is None]


def uuid() -> str:
    return card.uuid if (card := _card()) else "GPU"


def processes() -> list[int]:
    return [process.pid for process in _processes() or ()]


def busy_percent() -> int:
    use = _ask(pynvml.nvmlDeviceGetUtilizationRates)
    return int(use.gpu) if use else 0


def state() -> State | None:
    """The clocks now. Call it when no process of ours is on the GPU, so that any process found is another's."""
    if _card() is None:
        return None
    reasons = _ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons) or 0
    tenants = _processes()
    return State(
        sm_mhz=_ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
        memory_mhz=_ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
        temperature_c=_ask(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU),
        throttled=tuple(name for bit, name in _THROTTLES.items() if reasons & bit),
        other_processes=None if tenants is None else len(tenants),
    )


def throttled_ns() -> dict[str, int]:
    """The GPU's running totals of throttled time. Their growth shows throttling that a reading between runs misses."""
    totals = {}
    for name, policy in (("power cap", pynvml.NVML_PERF_POLICY_POWER), ("thermal", pynvml.NVML_PERF_POLICY_THERMAL)):
        if status := _ask(pynvml.nvmlDeviceGetViolationStatus, policy):
            totals[name] = int(status.violationTime)
    return totals
