"""Hold back a program's changes to files: they land in a shadow folder, where only the program sees them.

`changes.py` records what has changed, and `paths.py` follows a path through that record. `reading.py` and `writing.py`
are Python's file calls on top of those two. `hooks.py` and `libraries.py` put them in place.
"""

from __future__ import annotations

from collections.abc import Sequence

from gpuwhy.harness.held import changes, hooks, libraries
from gpuwhy.harness.held.cache_folders import caches

__all__ = ["caches", "hold"]


def hold(shadow: str, passing: Sequence[str]) -> None:
    """From now on, this process changes no file outside `shadow`, `passing`, /dev, /proc and /sys.

    Processes that are given the same `shadow` see each other's changes. A second call does nothing.
    """
    if not changes.shadow:
        changes.start(shadow, passing)
        hooks.install()
        libraries.install()
