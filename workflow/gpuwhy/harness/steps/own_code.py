"""How long a program with no GPU spends in its own code, and where. A thread looks at its stack now and then."""

from __future__ import annotations

import sys
import threading
import time
import traceback
from collections import defaultdict
from pathlib import Path

from gpuwhy.harness.steps import places

EVERY_S = 0.01  # each look costs the program up to 0.3 ms
# Python usually lets that thread wait for 5 ms, or until PyTorch is next called. It would then see PyTorch too often.
SWITCH_S = 0.0005
_NOT_OWN = ("/torch/", "/gpuwhy/harness/")
_CALLING_BACK = ("/torch/nn/", "/torch/utils/data/", "/torch/autograd/")  # a model, a dataset and a backward pass


class OwnCode:
    def __init__(self, seconds: dict[str, float]) -> None:
        """It adds to `seconds`, which is by cause, until it is stopped. It watches the thread that makes it."""
        self._seconds, self._watched = seconds, threading.get_ident()
        # The line that takes the step may call a library's whole loop, such as a Trainer's, so it does not count.
        self._stepping = places.site()
        self._by_site: dict[str, float] = defaultdict(float)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._usual_switch_s = sys.getswitchinterval()
        sys.setswitchinterval(SWITCH_S)
        self._thread.start()

    def stop(self) -> str | None:
        """Returns the line that took longest."""
        self._stopped.set()
        self._thread.join()
        sys.setswitchinterval(self._usual_switch_s)
        return max(self._by_site, key=self._by_site.__getitem__, default=None)

    def _watch(self) -> None:
        before_s = self._uncollected_s()
        while not self._stopped.wait(EVERY_S):
            site, now_s = self._own_site(), self._uncollected_s()
            if site:
                self._seconds["host_work"] += now_s - before_s
                self._by_site[site] += now_s - before_s
            before_s = now_s

    def _uncollected_s(self) -> float:
        return time.perf_counter() - self._seconds["garbage_collection"]

    def _own_site(self) -> str | None:
        """The user's innermost line, unless that has called PyTorch's Python, or is part of a model or a dataset."""
        site, innermost = None, sys._current_frames().get(self._watched)
        for frame, line in traceback.walk_stack(innermost) if innermost else ():
            file = frame.f_code.co_filename
            if not places.is_users(file):
                if any(part in file for part in (_CALLING_BACK if site else _NOT_OWN)):
                    return None
            elif not site:
                if places.site_of(frame) == self._stepping:
                    return None
                site = f"{Path(file).name}:{line} ({frame.f_code.co_name})"
        return site
