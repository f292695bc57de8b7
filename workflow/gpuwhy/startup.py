"""Garbage collection, for a process that is gpuwhy's own."""

import atexit
import gc


def collect_less() -> None:
    """A short process would spend a quarter of its time on collecting among its imports, and on taking them apart."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
