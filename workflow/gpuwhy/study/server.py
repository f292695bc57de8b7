"""A workload that is someone else's server. `docs/servers.md` says what each setting means."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from gpuwhy.study.values import Mistake, Where, fields

PORT = "{port}"
_COMMANDS = ("start", "ready", "warmup", "load", "stop")
_NEEDED = {
    "start": "the command that runs it",
    "ready": "a URL or a command that succeeds once it serves",
    "load": "the command to time against it",
}


@dataclass(frozen=True)
class Server:
    start: tuple[str, ...]
    load: tuple[str, ...]
    ready: tuple[str, ...] = ()  # empty where the check is a URL
    ready_url: str | None = None
    warmup: tuple[str, ...] = ()
    stop: tuple[str, ...] = ()
    stop_signal: str = "SIGTERM"
    port: int | None = None
    ready_timeout_s: float = 900.0  # a large model takes minutes to load and compile
    stop_timeout_s: float = 30.0

    @property
    def commands(self) -> list[tuple[str, ...]]:
        return [command for command in (self.start, self.ready, self.warmup, self.load, self.stop) if command]


def _is_url(ready: object) -> bool:
    return isinstance(ready, str) and re.match(r"\w+://", ready) is not None


def commands(settings: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Where a variant's settings hold a server's commands."""
    given = settings.get("server", {})
    return [("server", key) for key in _COMMANDS if not (key == "ready" and _is_url(given.get(key)))]


def resolve(written: Mapping[str, Any], study: Mapping[str, Any], where: Callable[..., Where]) -> Server | None:
    """`where` gives the place of `server`, or of one of its keys."""
    if "server" not in written:
        return None
    given = fields(written["server"])
    if lacking := next((key for key in _NEEDED if key not in given), None):
        raise Mistake(where(), f"a server needs `{lacking}`: {_NEEDED[lacking]}")
    if "stop" in given and "stop_signal" in given:
        raise Mistake(where("stop_signal"), "give one of `stop` (a command) and `stop_signal`, not both")
    if study.get("timing", {}).get("batch", 1) > 1 or study.get("timing", {}).get("graph"):
        raise Mistake(where(), "`timing.batch` and `timing.graph` have no effect on a server; remove them")
    if "range" in study.get("capture", {}):
        raise Mistake(
            where(),
            "a server is traced for just as long as its `load` runs, so `capture.range` has no effect; remove it",
        )
    if _is_url(given["ready"]):
        given["ready_url"] = _url(given.pop("ready"), where("ready"))
    server = Server(**given)
    told = any(PORT in word for word in (*server.start, *written.get("env", {}).values()))
    used = any(PORT in word for command in server.commands for word in command) or PORT in (server.ready_url or "")
    if used and not told and server.port is None:
        raise Mistake(
            where("start"), "the server is never told its {port}; put that in `start` or `env`, or set `port`"
        )
    return server


def _url(url: str, where: Where) -> str:
    try:
        parts = urlsplit(url.replace(PORT, "1"))
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not re.fullmatch(r"[!-~]+", url):
        raise Mistake(where, f'"{url}" is not an http or https URL; write one as http://HOST:{{port}}/PATH')
    return url
