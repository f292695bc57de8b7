"""Where Snakemake's process sends a run's progress: to the gpuwhy that started it, or else to the user."""

import logging
import sys
from contextlib import ExitStack, nullcontext, suppress

from snakemake.logging import logger

from gpuwhy import messages
from gpuwhy.pipeline.display import Display


class Outlet:
    is_relayed = False  # `running` sets it, and shows each line in its own way

    def __init__(self, *, wants_log: bool) -> None:
        """`wants_log` says that the user has asked for Snakemake's own log, as with `-p`."""
        self._display = Display(sys.stderr, everything=wants_log)
        for handler in logger.handlers if self._display.in_place else ():
            if getattr(handler, "stream", None) is sys.stderr:  # its log file still gets everything
                handler.setLevel(logging.WARNING)
                handler.setFormatter(_OverProgress(handler.formatter or logging.Formatter()))

    def say(self, text: str) -> None:
        with suppress(OSError), ExitStack() as held:  # a reader that has gone must not end the run
            for handler in list(logger.handlers):  # Snakemake writes a line and its end apart, from another thread
                held.enter_context(handler.lock or nullcontext())
            if self.is_relayed:
                messages.say(text)
            else:
                self._display(f"{messages.SAYS}{text}")

    def close(self) -> None:
        with suppress(OSError):
            self._display.close()


class _OverProgress(logging.Formatter):
    def __init__(self, formatter: logging.Formatter) -> None:
        super().__init__()
        self._formatter = formatter

    def format(self, record: logging.LogRecord) -> str:
        return messages.CLEAR_LINE + self._formatter.format(record)
