"""`snakemake --logger gpuwhy`: pass Snakemake's events on to a study, which shows its progress by them.

Snakemake imports every plugin whenever it starts, so this one imports nothing of gpuwhy's.
"""

import logging

from snakemake_interface_logger_plugins.base import LogHandlerBase

listeners: list[logging.Handler] = []  # each is closed when the run ends


class LogHandler(LogHandlerBase):
    writes_to_stream = writes_to_file = needs_rulegraph = False
    has_filter = has_formatter = True  # so that it gets every event, even under --quiet

    def emit(self, record: logging.LogRecord) -> None:
        for listener in listeners:
            listener.handle(record)

    def close(self) -> None:
        while listeners:
            listeners.pop().close()
        super().close()
