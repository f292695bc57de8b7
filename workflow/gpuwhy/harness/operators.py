"""The PyTorch profiler, around a workload's repetitions."""

from __future__ import annotations

import importlib
import importlib.util
import os
from pathlib import Path
from typing import Any

from gpuwhy.harness import protocol
from gpuwhy.harness.ranges import Range

NO_PYTORCH = "this interpreter has no PyTorch"


class Tracer:
    """PyTorch is imported only when tracing starts, so that a workload can still set its variables first."""

    def __init__(self, path: Path) -> None:
        if importlib.util.find_spec("torch") is None:
            raise SystemExit(NO_PYTORCH)
        self._path = path
        self._profile: Any = None
        self._nvtx = Range.__enter__, Range.__exit__

    def start_profiler(self) -> None:
        profiler = importlib.import_module("torch.profiler")
        kinds = profiler.ProfilerActivity
        activities = [kinds.CPU, kinds.CUDA] if os.environ[protocol.DEVICE] == "cuda" else [kinds.CPU]
        annotations: dict[Range, list[Any]] = {}

        def enter(entered: Range) -> None:
            annotations.setdefault(entered, []).append(annotation := profiler.record_function(entered._name))
            annotation.__enter__()

        def leave(left: Range, *exception: object) -> None:
            annotations[left].pop().__exit__(None, None, None)

        # This profiler sees no NVTX. Changing the class reaches ranges made in setup(), and costs timed runs nothing.
        _define_ranges(enter, leave)
        with Range("gpuwhy-probe"):  # the first annotation imports modules, which would count as the workload's time
            pass
        self._profile = profiler.profile(activities=activities, record_shapes=True, with_stack=True)
        self._profile.start()

    def stop_profiler(self) -> None:
        self._profile.stop()
        _define_ranges(*self._nvtx)
        self._profile.export_chrome_trace(str(self._path))


def _define_ranges(enter: Any, leave: Any) -> None:
    Range.__enter__, Range.__exit__ = enter, leave  # type: ignore[method-assign]
