"""Take the machine's private details out of text, before it is hashed as evidence."""

import getpass
import os
import re
import socket
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from gpuwhy import bundled

_SECRET_NAME = re.compile(
    r"(?:TOKEN|SECRETS?|PASSW(?:OR)?D|PASSPHRASE|CREDENTIALS?|COOKIE|APIKEY|(?<![A-Z])(?:AUTH|KEY))(?![A-Z])",
    re.IGNORECASE,
)
_SHORTEST_SECRET = 6  # a shorter value, such as "1" or "true", would match ordinary text
_SHORTEST_DISTINCT_NAME = 6  # a user called "test" must not rename a range called "test"
_ABSOLUTE = re.compile(r"(?<![\w.>/}~-])(-[IL])?(/[\w.@+-]+)((?:/[\w.@+-]+)+)")


class Scrubber:
    def __init__(self, folders: Mapping[str, Path], env: Iterable[tuple[str, str]] = ()) -> None:
        """`folders` maps a placeholder's name to the folder that it stands for; `env` adds to the environment."""
        known = {"home": Path.home(), "python": Path(sys.prefix), "gpuwhy": bundled.PACKAGE, **folders}
        places = {str(form): f"<{name}>" for name, path in known.items() for form in (path.absolute(), path.resolve())}
        places.pop("/", None)
        self._places = places
        self._place = re.compile(rf"(?:{_any_of(list(places))})(?![\w-])")
        variables = [*os.environ.items(), *env]
        secrets = [value for name, value in variables if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET]
        self._secret = re.compile(_any_of(secrets))
        host = socket.gethostname()
        self._names = {host: "<host>", host.partition(".")[0]: "<host>"}
        with suppress(KeyError, OSError):
            self._names[getpass.getuser()] = "<user>"

    def text(self, text: str) -> str:
        """For logs, commands and messages."""
        return self._without(text, shortest_name=1)

    def symbol(self, text: str) -> str:
        """For the names of kernels and ranges, and for instructions, which analysis must still recognise."""
        return self._without(text, _SHORTEST_DISTINCT_NAME)

    def written(self, text: str) -> str:
        """For what the user wrote, in which a name is the user's own choice."""
        text = self._secret.sub("<secret>", text)
        text = self._place.sub(lambda match: self._places[match[0]], text)
        return _ABSOLUTE.sub(_last_part, text)

    def _without(self, text: str, shortest_name: int) -> str:
        text = self.written(text)
        for name, placeholder in self._names.items():
            if len(name) >= shortest_name and name in text:
                text = re.sub(rf"(?<![\w<]){re.escape(name)}(?![\w>])", placeholder, text)
        return text


def _any_of(texts: list[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


def _last_part(match: re.Match[str]) -> str:
    """Only a path of this machine is private: "/v1/completions" is a name."""
    return f"{match[1] or ''}<path>/{match[3].rpartition('/')[2]}" if os.access(match[2], os.F_OK) else match[0]
