"""A stand-in for NVML, so that tests can drive the GPU stages' wiring. It describes no real GPU."""

import os
from pathlib import Path
from types import SimpleNamespace

NVML_CLOCK_SM, NVML_CLOCK_MEM, NVML_TEMPERATURE_GPU, NVML_PERF_POLICY_POWER, NVML_PERF_POLICY_THERMAL = range(5)


class NVMLError(Exception):
    pass


_ANSWERS = {
    "nvmlInit": None,
    "nvmlDeviceGetHandleByIndex": "handle",
    "nvmlDeviceGetName": "Synthetic GPU",
    "nvmlSystemGetCudaDriverVersion": 13000,
    "nvmlDeviceGetCudaComputeCapability": (9, 0),
}


def nvmlSystemGetDriverVersion():
    return os.environ.get("SYNTHETIC_DRIVER", "1.0")


def nvmlDeviceGetComputeRunningProcesses(handle):
    """There is another tenant while the file that SYNTHETIC_TENANT names exists."""
    return [SimpleNamespace(pid=1)] if Path(os.environ.get("SYNTHETIC_TENANT", "/none")).exists() else []


def __getattr__(name):
    if not name.startswith("nvml"):
        raise AttributeError(name)

    def query(*arguments):
        if name not in _ANSWERS:
            raise NVMLError(name)
        return _ANSWERS[name]

    return query
