"""This machine's TCP ports: a free one, and who listens on one."""

import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_LISTENING = "0A"


def free() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def has_listener(port: int, other_than: Iterable[int] = ()) -> bool:
    """Whether a socket listens there that none of those processes holds. Nothing is sent to it."""
    sockets = set()
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            rows = [line.split() for line in Path("/proc/net", table).read_text().splitlines()[1:]]
            sockets |= {f"socket:[{r[9]}]" for r in rows if r[3] == _LISTENING and r[1].endswith(f":{port:04X}")}
    for pid in other_than:
        with suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    sockets.discard(str(descriptor.readlink()))
    return bool(sockets)
