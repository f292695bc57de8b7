"""The PyTorch profiler, around a workload's repetitions."""

from __future__ import annotations

import importlib
import importlib.util
import os
from pathlib import Path
from typing import Any

from gpuwhy.harness import protocol

NO_PYTORCH = "this interpreter has no PyTorch"


class Tracer:
    def __init__(self, path: Path) -> None:
        if importlib.util.find_spec("torch") is None:
            raise SystemExit(NO_PYTORCH)
        self._path = path
        self._profile: Any = None

    def start_profiler(self) -> None:
        profiler = importlib.import_module("torch.profiler")
        kinds = profiler.ProfilerActivity
        activities = [kinds.CPU, kinds.CUDA] if os.environ[protocol.DEVICE] == "cuda" else [kinds.CPU]
        self._profile = profiler.profile(activities=activities, record_shapes=True, with_stack=True)
        self._profile.start()

    def stop_profiler(self) -> None:
        self._profile.stop()
        self._profile.export_chrome_trace(str(self._path))
