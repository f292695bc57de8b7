"""Take the machine's private details out of text, before it is hashed as evidence."""

import getpass
import os
import re
import socket
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from gpuwhy import bundled
from gpuwhy.evidence.secrets import known, of_study
from gpuwhy.evidence.secrets.names import SECRET_PLACEHOLDER
from gpuwhy.study.model import Study

SHORTEST_DISTINCT_NAME = 6  # a user called "test" must not rename a range called "test"
_ABSOLUTE = re.compile(r"(?<![\w.>/}~-])(-[IL])?(/[\w.@+-]+)((?:/[\w.@+-]+)+)")

# Any variable that a program inherits may be a secret, so a log keeps the values only of these, which explain a run.
_SETTING_NAME = re.compile(
    r"LANG(?:UAGE)?|LC_\w+|TERM|TZ|CC|CXX|\w*FLAGS|(?:CUDA|CUBLAS|CUDNN|NCCL|NVIDIA|OMP|MKL|TRITON|(?:PY)?TORCH)_\w+"
)
_SHORTEST_DUMPED = 6  # a shorter value, such as "1" or "true", gives nothing away
_SHORTEST_INHERITED = 8
_SHORTEST_UNLIKELY_WORD = 16  # a shorter word or number, such as "production", would match ordinary text
_ORDINARY = re.compile(r"[A-Za-z]+|[\d.]+")

# As text, and as HTML and Markdown escape it.
PLACEHOLDER = re.compile(
    rf"(?:<|&lt;)(?:{SECRET_PLACEHOLDER}|path|home|study|results|python|gpuwhy|scratch|user|host)(?:>|&gt;)"
)
_HIDDEN = rf"(?:[^<>]|<{SECRET_PLACEHOLDER}>)"  # a label has lost its secrets already, and may lose a path later


def could_be(original: str, cleaned: str) -> bool:
    """Whether cleaning might have made one text of the other. A placeholder stands for one word, with no markup."""
    if original == cleaned or not PLACEHOLDER.search(cleaned):
        return original == cleaned
    words = [re.split(r"(\s+)", text) for text in (original, cleaned)]
    return len(words[0]) == len(words[1]) and all(map(_word_could_be, *words))


def _word_could_be(original: str, cleaned: str) -> bool:
    if original == cleaned or len(parts := PLACEHOLDER.split(cleaned)) == 1:
        return original == cleaned
    # Each fixed part is taken at its first place, so the search takes no longer for many placeholders.
    middle = "".join(rf"(?>{_HIDDEN}+?{re.escape(part)})" for part in parts[1:-1])
    return re.fullmatch(rf"{re.escape(parts[0])}{middle}{_HIDDEN}+{re.escape(parts[-1])}", original) is not None


class Scrubber:
    def __init__(
        self,
        folders: Mapping[str, Path],
        env: Iterable[tuple[str, str]] = (),
        secrets: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        """`folders` maps a placeholder's name to the folder that it stands for; `env` adds to the environment.

        `secrets` gives those that are known from elsewhere. It may read files, so it is called only when needed.
        """
        named = {"home": Path.home(), "python": Path(sys.prefix), "gpuwhy": bundled.PACKAGE, **folders}
        places = {str(form): f"<{name}>" for name, path in named.items() for form in (path.absolute(), path.resolve())}
        places.pop("/", None)
        self._places = places
        self._place = re.compile(rf"(?:{_any_of(list(places))})(?![\w-])")
        self._given = given = list(env)
        self._more_secrets = secrets
        host = socket.gethostname()
        self._names = {host: "<host>", host.partition(".")[0]: "<host>"}
        with suppress(KeyError, OSError):
            self._names[getpass.getuser()] = "<user>"
        public = {*self._names, *(value for _, value in given)}  # the study file shows the latter
        inherited = {
            name: value
            for name, value in os.environ.items()
            if value not in public and _is_own(name, value) and not _names_a_file(value, folders.values())
        }
        self._inherited = {value: f"<${name}>" for name, value in inherited.items() if is_unlikely(value)}
        self._inherited_value = re.compile(_any_of(list(self._inherited)))
        # Beside its name, as in a dump of the environment, even a short value is known for what it is.
        self._dumped = {
            form.format(name, value): form.format(name, f"<${name}>")
            for name, value in inherited.items()
            for form in ("{}={}", "'{}': '{}'", '"{}": "{}"')
            if len(value) >= _SHORTEST_DUMPED and value not in self._inherited
        }
        self._dump = re.compile(rf"(?<!\w)(?:{_any_of(list(self._dumped))})(?!\w)")

    @classmethod
    def of(cls, study: Study, sources: Iterable[Path], folders: Mapping[str, Path]) -> "Scrubber":
        settings = (item for subject in study.subjects for item in (*subject.env.items(), *subject.params.items()))
        env = [(name, value) for name, value in settings if isinstance(value, str) and value not in study.variants]
        return cls(folders, env, lambda: of_study.secrets(study) | of_study.secrets_around(study, sources))

    @cached_property
    def secrets(self) -> known.Known:
        given = (secret for name, value in set(self._given) for secret in known.in_variable(name, value))
        return known.Known([*known.in_environment(), *given, *self._more_secrets()])

    def text(self, text: str) -> str:
        """For logs and messages."""
        return text and self._of_log(self.secrets.text(text))

    def command(self, words: Sequence[str]) -> list[str]:
        return list(map(self._of_log, self.secrets.command(words)))

    def symbol(self, text: str) -> str:
        """For the names of kernels and ranges, and for instructions, which analysis must still recognise."""
        return self._without_names(self.secrets.text(text), SHORTEST_DISTINCT_NAME)

    def study_file(self, text: str, data: Mapping[str, Any]) -> str:
        """`data` is what the text reads as. A host's or a user's name in it is the user's own choice."""
        return self.paths(of_study.text(text, data, self.secrets))

    def study(self, study: Study, data: Mapping[str, Any]) -> Study:
        """With the settings that `study_file` leaves, but for their paths."""
        return of_study.cleaned(study, data, self.secrets)

    def paths(self, text: str) -> str:
        return _ABSOLUTE.sub(_last_part, self._place.sub(lambda match: self._places[match[0]], text))

    def _of_log(self, text: str) -> str:
        text = self._inherited_value.sub(lambda match: self._inherited[match[0]], text)
        return self._without_names(self._dump.sub(lambda match: self._dumped[match[0]], text), shortest_name=1)

    def _without_names(self, text: str, shortest_name: int) -> str:
        text = self.paths(text)
        for name, placeholder in self._names.items():
            if len(name) >= shortest_name and name in text:
                text = re.sub(rf"(?<![\w<]){re.escape(name)}(?![\w>])", placeholder, text)
        return text


def _is_own(name: str, value: str) -> bool:
    """Whether a variable is the user's own business. A path is too, and is cleaned as one."""
    is_path = value.startswith("/") and os.access("/".join(value.split("/")[:2]), os.F_OK)
    return not (is_path or _SETTING_NAME.fullmatch(name))


def _names_a_file(value: str, folders: Iterable[Path]) -> bool:
    """A batch job's name is often its study's or its script's, and commands must still show those."""
    return any(value == folder.name or os.access(folder / value, os.F_OK) for folder in folders)


def is_unlikely(value: str) -> bool:
    """Whether a text that holds this value can hardly do so by chance."""
    return len(value.strip()) >= (_SHORTEST_UNLIKELY_WORD if _ORDINARY.fullmatch(value) else _SHORTEST_INHERITED)


def _any_of(texts: list[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


def _last_part(match: re.Match[str]) -> str:
    """Only a path of this machine is private: "/v1/completions" is a name."""
    return f"{match[1] or ''}<path>/{match[3].rpartition('/')[2]}" if os.access(match[2], os.F_OK) else match[0]
