"""Tell whether a forked worker uses a connection that its parent had opened, as to a database.

All workers would then share it, and one could be given the reply to another's request. So the worker that is watched
gets a stand-in for each, and the real ones are left as they are.
"""

from __future__ import annotations

import os
import socket
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from gpuwhy.harness.steps import open_files

Start = Callable[[int], None]


@contextmanager
def watching(usual: Start | None) -> Iterator[tuple[Start, threading.Event]]:
    """Yields a `worker_init_fn`, and an event that is set once the worker has sent anything."""
    inherited, (stand_in, ours), is_used = _sockets(), socket.socketpair(), threading.Event()

    def listen() -> None:
        if ours.recv(1):
            is_used.set()
        ours.shutdown(socket.SHUT_RDWR)  # or the worker would wait for a reply

    (listener := threading.Thread(target=listen, daemon=True)).start()
    with stand_in, ours:
        try:
            yield partial(_start, inherited, stand_in.fileno(), usual), is_used
        except Exception:
            if not is_used.is_set():
                raise
        finally:
            stand_in.shutdown(socket.SHUT_WR)
            listener.join()


def _start(inherited: set[tuple[int, int]], stand_in: int, usual: Start | None, worker: int) -> None:
    for descriptor, _ in inherited & _sockets():
        os.dup2(stand_in, descriptor)
    if usual:
        usual(worker)


def _sockets() -> set[tuple[int, int]]:
    """The descriptor and inode of each that carries a stream. A datagram, as to a log, awaits no reply."""
    found = set()
    for descriptor in open_files.descriptors():
        with suppress(OSError):  # it was closed meanwhile
            if stat.S_ISSOCK((status := os.fstat(descriptor)).st_mode):
                with socket.fromfd(descriptor, socket.AF_UNIX, socket.SOCK_STREAM) as each:
                    if each.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) == socket.SOCK_STREAM:
                        found.add((descriptor, status.st_ino))
    return found
