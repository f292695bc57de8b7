"""The life of one server: start it, wait until it serves, and stop it."""

import ipaddress
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from gpuwhy.collect.context import Built, Context
from gpuwhy.collect.environment import environment
from gpuwhy.errors import GpuwhyError
from gpuwhy.study.server import PORT, Server
from gpuwhy.toolchain import ports, process
from gpuwhy.toolchain.nsys_session import Session
from gpuwhy.toolchain.service import Service

LOG_LINES_SHOWN = 12
CHECK_TIMEOUT_S = 20.0  # of one readiness check
FIRST_POLL_S, LAST_POLL_S = 0.02, 1.0
HURRIED_STOP_S = 3.0  # after an error or Ctrl-C, and for a profiler's own processes
_STATUS_S = 0.5  # from a server's end until its status is known, unless a profiler holds that back


class Running:
    """One server's settings with its port filled in, and what can be asked of it."""

    service: Service
    has_failed = False  # then that is the news, and not how the server stops

    def __init__(self, context: Context, built: Built) -> None:
        assert built.subject.server is not None
        self.settings: Server = built.subject.server
        self._context, self._built = context, built
        self._port = self.settings.port or ports.free()
        self._client_env = self.with_port(environment(context, built.subject))
        self._url = self.settings.ready_url and self.settings.ready_url.replace(PORT, str(self._port))

    def with_port(self, env: Mapping[str, str]) -> dict[str, str]:
        own = self._built.subject.env
        return {name: value.replace(PORT, str(self._port)) if name in own else value for name, value in env.items()}

    def argv(self, command: Sequence[str]) -> list[str]:
        return [word.replace(PORT, str(self._port)) for word in self._context.with_kept_binaries(command, self._built)]

    def client(
        self,
        command: Sequence[str],
        timeout_s: float,
        told: Mapping[str, str] | None = None,
        cpus: Sequence[int] | None = None,
    ) -> process.Finished:
        env = {**self._client_env, **(told or {})}
        return process.run_kept(
            self.argv(command), cwd=self._context.folder(self._built.subject), env=env, timeout_s=timeout_s, cpus=cpus
        )

    def ended(self, wait_s: float = 0) -> str | None:
        """How the server ended, or None while it runs."""
        status = self.service.status(wait_s)
        if status is None and self.service.is_gone() and (status := self.service.status(_STATUS_S)) is None:
            return "ended"
        return None if status is None else process.ending(status)

    def check_alone(self) -> None:
        """Before the start, whatever answers is not ours."""
        remedy = "Stop it, or give the server a free `{port}`."
        if taken := next(filter(ports.has_listener, self._known_ports()), None):
            raise self._error(f"can't start: another process listens on port {taken}. {remedy}")
        if self._not_ready() is None:
            raise self._error(f"passes its `ready` check before it is started, so another may be running. {remedy}")

    def wait_until_ready(self) -> None:
        limit_s, poll_s = self.settings.ready_timeout_s, FIRST_POLL_S
        deadline = time.monotonic() + limit_s
        while True:
            if ended := self.ended(poll_s):
                hint = "; `start` must stay in the foreground" if self.service.status() == 0 else ""
                raise self._error(f"{ended} before it was ready{hint}.{self._log_end()}")
            if (why_not := self._not_ready(min(CHECK_TIMEOUT_S, limit_s))) is None:
                break
            if time.monotonic() > deadline:
                raise self._error(f"was not ready in {limit_s:g} s (`ready_timeout_s`): {why_not}.{self._log_end()}")
            poll_s = min(poll_s * 1.2, LAST_POLL_S)
        for port in self._known_ports():
            if ports.has_listener(port, other_than=self.service.pids()):
                raise self._error(f"does not own port {port}: a process that `start` did not start listens there.")

    def stop(self, timeout_s: float, *, was_ready: bool) -> bool:
        """Returns whether it ended in time. A `stop` command is run only where the server is known to be ours."""
        by_signal = not (self.settings.stop and was_ready) or self.ended()
        if not by_signal:
            finished = self.client(self.settings.stop, timeout_s)
            self._context.attempt.ran(self.settings.stop, finished.text)
            by_signal = finished.fault
        if by_signal:
            self.service.signal(self.settings.stop_signal)
        return self.service.ends_within(timeout_s)

    def not_stopped(self) -> GpuwhyError:
        settings = self.settings
        return self._error(
            f"still ran {settings.stop_timeout_s:g} s (`stop_timeout_s`) after "
            f"{'its `stop` command' if settings.stop else settings.stop_signal}, so it was killed. "
            f"Give it longer, or set the `stop_signal` or `stop` command that it obeys.{self._log_end()}"
        )

    def _known_ports(self) -> list[int]:
        url = urlsplit(self._url or "")
        return list(dict.fromkeys([self._port, *([url.port] if url.port and _is_here(url.hostname or "") else ())]))

    def _not_ready(self, timeout_s: float = CHECK_TIMEOUT_S) -> str | None:
        if self._url:
            return _not_answering(self._url, timeout_s)
        fault = self.client(self.settings.ready, timeout_s).fault
        return fault and f"the `ready` command {fault}"

    def _log_end(self) -> str:
        lines = self._context.attempt.scrubber.text(self.service.log).strip().splitlines()[-LOG_LINES_SHOWN:]
        return " Its log ends:" + "".join(f"\n  {line[:300]}" for line in lines) if lines else " It printed nothing."

    def _error(self, what: str) -> GpuwhyError:
        return GpuwhyError(f'{self._context.study.path}: the server of "{self._built.subject.label}" {what}')


@contextmanager
def serving(
    context: Context,
    built: Built,
    folder: Path,
    *,
    env: Mapping[str, str],
    cpus: Sequence[int] | None,
    session: Session | None,
) -> Iterator[Running]:
    """A fresh server that is ready. However the block ends, none of its processes is left."""
    server = Running(context, built)
    server.check_alone()
    settings, under = server.settings, session.launcher if session else ()
    was_ready = went_well = False
    argv, cwd = server.argv(settings.start), context.folder(built.subject)
    with Service(argv, folder, cwd=cwd, env=server.with_port(env), cpus=cpus, under=under) as server.service:
        try:
            server.wait_until_ready()
            was_ready = True
            yield server
            went_well = not server.has_failed
        finally:
            timeout_s = settings.stop_timeout_s if went_well else min(settings.stop_timeout_s, HURRIED_STOP_S)
            stopped = server.stop(timeout_s, was_ready=was_ready)
            context.attempt.ran([*under, *settings.start], server.service.log)
            if session:
                session.shut_down()
                server.service.ends_within(HURRIED_STOP_S, all_of_it=True)
    if went_well and not stopped:
        raise server.not_stopped()


def _is_here(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def _not_answering(url: str, timeout_s: float) -> str | None:
    """One GET, with no proxy and no redirect: only the address that the study gives is asked."""
    import http.client  # it loads OpenSSL, and most studies have no server

    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    try:
        with closing(kind(parts.netloc.rpartition("@")[2], timeout=timeout_s)) as connection:
            connection.request("GET", (parts.path or "/") + (f"?{parts.query}" if parts.query else ""))
            status = connection.getresponse().status
    except (OSError, UnicodeError, http.client.HTTPException) as error:
        return f"its `ready` URL gave no answer ({error})"
    return None if status // 100 == 2 else f"its `ready` URL answered with status {status}"
