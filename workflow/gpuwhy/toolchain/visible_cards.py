"""Which cards CUDA shows a program, and in what order. gpuwhy follows that choice, and never makes it."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import pynvml

from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import process

DEVICES, ORDER = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"
_LIST_AS_CUDA_DOES = """
import ctypes, uuid
cuda, count, name = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
assert not (cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)))
for device in range(count.value):
    assert not cuda.cuDeviceGetUuid(name, device)
    print(f"GPU-{uuid.UUID(bytes=name.raw)}")
"""


@dataclass(frozen=True)
class Card:
    uuid: str
    handle: Any = field(compare=False)
    part: Any = field(compare=False)  # the MIG slice that the program gets, or else the whole card


def ask(query: Callable[..., Any], *arguments: Any) -> Any:
    """NVML's answer, or None where it has none."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def _card(handle: Any, part: Any = None) -> Card:
    return Card(str(ask(pynvml.nvmlDeviceGetUUID, handle) or "GPU"), handle, handle if part is None else part)


@cache
def on_machine() -> tuple[Card, ...]:
    """By their place on the bus, as nvidia-smi lists them."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return ()
    handles = [ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(ask(pynvml.nvmlDeviceGetCount) or 1)]
    return tuple(_card(handle) for handle in handles if handle is not None)


def cards(env: Mapping[str, str]) -> list[Card]:
    """CUDA's devices under `env`, device 0 first. The list ends at its first entry that names no card."""
    if not on_machine():
        return []
    if DEVICES not in env:
        return list(_numbered(env.get(ORDER)))
    found: list[Card] = []
    for entry in map(str.strip, env[DEVICES].split(",")):
        if number := re.match(r"\+?[0-9]+", entry):
            named = list(_numbered(env.get(ORDER))[int(number[0]) :][:1])
        else:
            named = list(_by_uuid(entry))
        if len(named) != 1:
            break
        found += named
    return list(dict.fromkeys(found))


def _by_uuid(entry: str) -> Iterator[Card]:
    """CUDA takes the start of a UUID. Older drivers name a slice `MIG-GPU-<uuid>/<instance>/<instance>`."""
    if entry.startswith("MIG-") and (part := ask(pynvml.nvmlDeviceGetHandleByUUID, entry)) is not None:
        yield _card(ask(pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle, part) or part, part)
    elif whole := re.match(r"(?:MIG-)?(GPU-[^/]+)", entry):
        yield from (card for card in on_machine() if card.uuid.lower().startswith(whole[1].lower()))
    elif entry.startswith("MIG-"):
        for card in on_machine():
            for index in range(ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, card.handle) or 0):
                part = ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card.handle, index)
                if part is not None and str(ask(pynvml.nvmlDeviceGetUUID, part)).startswith(entry):
                    yield _card(card.handle, part)


@cache
def _numbered(order: str | None) -> tuple[Card, ...]:
    """By default CUDA puts the card that it thinks fastest first, so of unlike cards only CUDA knows the order."""
    found = on_machine()
    if order == "PCI_BUS_ID" or len({ask(pynvml.nvmlDeviceGetName, card.handle) for card in found}) == 1:
        return found
    env = {name: value for name, value in os.environ.items() if name not in (DEVICES, ORDER)}
    try:
        listed = process.run([sys.executable, "-I", "-c", _LIST_AS_CUDA_DOES], env=env, timeout_s=120).stdout.split()
    except GpuwhyError:
        listed = []
    asked = tuple(card for uuid in listed for card in found if card.uuid.encode() == uuid)
    # Where CUDA does not answer, the newest card stands for the fastest.
    return asked or tuple(
        sorted(found, key=lambda card: pynvml.nvmlDeviceGetCudaComputeCapability(card.handle), reverse=True)
    )


def why_none(env: Mapping[str, str]) -> str | None:
    """Why `env` hides all of this machine's cards, if it does."""
    if cards(env) or not on_machine():
        return None
    return f'{DEVICES}="{env.get(DEVICES, "")}" names none of the GPUs that `nvidia-smi -L` lists'
