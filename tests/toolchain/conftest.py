"""Synthetic machines: NVML's answers, and tools that only print a version."""

from types import SimpleNamespace

import pynvml
import pytest
from gpuwhy.toolchain import tools, visible_cards

CAPABILITIES = {"P100": (6, 0), "V100": (7, 0), "T4": (7, 5), "A100": (8, 0), "L4": (8, 9), "H100": (9, 0)}
CAPABILITIES |= {"B200": (10, 0), "B300": (10, 3), "RTX 5090": (12, 0), "Future": (13, 0)}


def _refuse(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


def _forget():
    for cached in (visible_cards.on_machine, visible_cards._numbered, tools.find):
        cached.cache_clear()


@pytest.fixture
def nvml(monkeypatch):
    """Call it with the cards' names, in the bus's order. Card n has the UUID `GPU-ann0-ffff`, and one MIG slice."""

    def having(*names, cuda=13000, **more):
        cards = [
            SimpleNamespace(name=name, uuid=f"GPU-a{n}{n}0-ffff", throttles=0, pids=list)
            for n, name in enumerate(names)
        ]
        parts = [
            SimpleNamespace(name=f"{card.name} MIG 1g.5gb", uuid=f"MIG-b{n}{n}0-ffff", card=card, pids=list)
            for n, card in enumerate(cards)
        ]
        answers = {
            "nvmlInit": lambda: None,
            "nvmlSystemGetCudaDriverVersion": lambda: cuda,
            "nvmlSystemGetDriverVersion": lambda: "580.1",
            "nvmlDeviceGetCount": lambda: len(cards),
            "nvmlDeviceGetHandleByIndex": cards.__getitem__,
            "nvmlDeviceGetHandleByUUID": lambda uuid: next((p for p in parts if p.uuid == uuid), None) or _refuse(),
            "nvmlDeviceGetDeviceHandleFromMigDeviceHandle": lambda part: part.card,
            "nvmlDeviceGetMaxMigDeviceCount": lambda _: 1,
            "nvmlDeviceGetMigDeviceHandleByIndex": lambda card, _: parts[cards.index(card)],
            "nvmlDeviceGetUUID": lambda card: card.uuid,
            "nvmlDeviceGetName": lambda card: card.name,
            "nvmlDeviceGetCudaComputeCapability": lambda card: CAPABILITIES.get(card.name, (9, 0)),
            "nvmlDeviceGetClockInfo": lambda card, _: 1000 + cards.index(card),
            "nvmlDeviceGetCurrentClocksEventReasons": lambda card: card.throttles,
            "nvmlDeviceGetComputeRunningProcesses": lambda card: [SimpleNamespace(pid=pid) for pid in card.pids()],
            **dict.fromkeys(("nvmlDeviceGetTemperature", "nvmlDeviceGetViolationStatus"), _refuse),
            "nvmlDeviceGetUtilizationRates": _refuse,
        }
        for query, answer in (answers | more).items():
            monkeypatch.setattr(pynvml, query, answer or _refuse)
        _forget()
        return cards

    for name in (visible_cards.DEVICES, visible_cards.ORDER):
        monkeypatch.delenv(name, raising=False)
    yield having
    _forget()


@pytest.fixture
def toolkits(monkeypatch, tmp_path):
    """Call it with pairs of a CUDA and an Nsight version. They are this machine's only tools, the first one first."""
    monkeypatch.setenv("GPUWHY_TOOLS", str(tmp_path / "tools"))
    monkeypatch.setattr(tools, "_nvrtcs", lambda: iter(()))

    def having(*versions):
        homes = [tmp_path / f"cuda-{cuda}-{nsight}" for cuda, nsight in versions]
        for home, (cuda, nsight) in zip(homes, versions, strict=True):
            major, minor = map(int, cuda.split("."))
            written = {
                **{f"bin/{name}": f"#!/bin/sh\necho Version {cuda}.1" for name in ("nvcc", "cuobjdump", "nvdisasm")},
                **{f"bin/{name}": f"#!/bin/sh\necho Version {nsight}.1" for name in ("nsys", "ncu")},
                **dict.fromkeys(("include/cupti_pcsampling.h", "include/crt/host_defines.h", "lib/libcupti.so.1"), ""),
                "include/cuda.h": f"#define CUDA_VERSION {1000 * major + 10 * minor}",
            }
            for name, text in written.items():
                (home / name).parent.mkdir(parents=True, exist_ok=True)
                (home / name).write_text(text)
                (home / name).chmod(0o755)
        monkeypatch.setattr(tools, "_candidates", lambda name: [home / "bin" / name for home in homes])
        monkeypatch.setattr(tools, "_cupti_homes", lambda: homes)

    return having
