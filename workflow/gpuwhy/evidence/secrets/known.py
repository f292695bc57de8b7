"""The secrets that a run knows of. One that is found in one place is taken out wherever else it turns up."""

import base64
import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import quote, quote_plus, unquote

from gpuwhy.evidence.secrets import finding, names
from gpuwhy.evidence.secrets.names import SECRET
from gpuwhy.evidence.secrets.shapes import Span

_SHORTEST, _SHORTEST_PLAIN = 4, 6  # a shorter one is cleaned only beside its name: it would match ordinary text
_STARTS = (12, 16)  # so much of a secret's start gives it away, where a message cuts it short
_MOST_LEARNED = 50  # secrets of one text that are sought again in all of it
_LARGEST_CONFIG = 1 << 18  # bytes; a larger file is data, and each job would take long to search it
_CODE = re.compile(r"\.(?:pyi?|pyx|c|cc|cpp|cxx|cuh?|h|hpp|rs|go|java|js|ts|jl|lua)")
_SCRIPT = re.compile(r"\.(?:sh|bash|sbatch|slurm)")
_UNNAMED_KEY = re.compile(r"(?=.*\d)(?=.*[A-Za-z\d]{12})[\w+=.-][\w+/=.-]*")  # and not a model's name
_KEY_STORE = re.compile(r"\.env(?:\..*|rc)?|.*\.env|[._]netrc|\.pgpass|\.git-credentials|id_(?:rsa|dsa|ecdsa|ed25519)")


class Known:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values = set(values)

    @cached_property
    def forms(self) -> list[str]:
        """Each value as a program may print it, the longest first."""
        whole = (value.strip() for value in self.values)
        long = [each for each in whole if len(each) >= (_SHORTEST_PLAIN if names.is_plain(each) else _SHORTEST)]
        return sorted({form for value in long for form in _forms(value)}, key=lambda form: (-len(form), form))

    def spans(self, text: str) -> Iterator[Span]:
        for form in self.forms:
            is_short = len(form) < 8 or names.is_plain(form)
            sought = next(filter(names.looks_random, (form[:length] for length in _STARTS)), form)
            at = text.find(sought)
            while at >= 0:
                end = at + len(os.path.commonprefix([form, text[at : at + len(form)]]))  # noqa: RUF071
                if not (is_short and re.search(r"[\w<]", text[at - 1 : at] + text[end : end + 1].strip("<"))):
                    yield at, end
                at = text.find(sought, end)

    def text(self, text: str) -> str:
        """Without these secrets, and without any other that it shows, there or elsewhere in it."""
        shown = list(finding.in_text(text))
        again = Known(filter(names.looks_random, _values(text, shown[:_MOST_LEARNED]))).spans(text) if shown else ()
        return _without(text, [*shown, *again, *self.spans(text)])

    def command(self, words: Sequence[str]) -> list[str]:
        found = finding.in_command(words)
        return [_without(word, [*spans, *self.spans(word)]) for word, spans in zip(words, found, strict=True)]


def _without(text: str, spans: Iterable[Span]) -> str:
    parts, reached = list[str](), 0
    for start, end in sorted(spans):
        if start > reached or not parts:
            parts += [text[reached:start], SECRET]
        reached = max(reached, end)
    return "".join([*parts, text[reached:]])


def _forms(value: str) -> set[str]:
    raw = value.encode(errors="replace")
    encoded = [
        shlex.quote(value).removeprefix("'").removesuffix("'"),
        base64.b64encode(raw).decode().rstrip("="),
        quote(raw, safe=""),
        quote_plus(raw),
    ]
    return {value, json.dumps(value)[1:-1], repr(value)[1:-1], repr(f'"{value}')[2:-1], unquote(value), *encoded}


def _values(text: str, spans: Iterable[Span]) -> Iterator[str]:
    for start, end in spans:
        value, quoted = text[start:end], text[start - 1 : start]
        yield value
        yield value.replace("''", "'").replace("""'"'"'""", "'") if quoted == "'" else re.sub(r"\\(.)", r"\1", value)
        if ":" in value:  # a user's name, and the password
            yield value.partition(":")[2]
        if value.startswith("-----"):  # a private key's lines
            yield from re.findall(r"[A-Za-z\d+/]{40,}", value)
        elif "," in value:  # several keys
            yield from filter(names.looks_random, value.split(","))


def in_text(text: str, syntax: finding.Syntax = "text") -> set[str]:
    return set(_values(text, finding.in_text(text, syntax)))


def in_command(words: Sequence[str]) -> set[str]:
    found = zip(words, finding.in_command(words), strict=True)
    return {value for word, spans in found for value in _values(word, spans)}


def in_variable(name: str, value: str) -> set[str]:
    return in_text(value) | set(_values(value, [(0, len(value))] * names.is_secret(names.as_setting(name), value)))


def in_environment() -> set[str]:
    return {secret for name, value in os.environ.items() for secret in in_variable(name, value)}


def is_key_store(path: Path) -> bool:
    """Whether a file's name says that it is there to hold secrets."""
    if _CODE.fullmatch(path.suffix) or _SCRIPT.fullmatch(path.suffix):
        return False
    return bool(_KEY_STORE.fullmatch(path.name)) or names.kind_of(path.stem.upper()) in ("password", "certain", "token")


def in_source(path: Path, text: str, *, holds_keys: bool = False) -> set[str]:
    found = in_text(
        text, "code" if _CODE.fullmatch(path.suffix) else "text" if _SCRIPT.fullmatch(path.suffix) else "config"
    )
    if holds_keys or is_key_store(path):  # there, a secret needs no telling name
        lines = text.strip().splitlines()
        values = [re.sub(r"^[\w\s\"'.-]+(?:=(?!=|$)|: )", "", line).strip(" \t\"',") for line in lines]
        found |= {value for value in values if _UNNAMED_KEY.fullmatch(value)}
        if path.name == ".pgpass":
            found |= {line.split(":", 4)[-1] for line in lines if line.count(":") >= 4}
        elif len(lines) == 1 and lines == values:
            found |= set(lines)
    return found


def in_file(path: Path, *, holds_keys: bool = False) -> set[str]:
    """Nothing, where it is no small text file."""
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= _LARGEST_CONFIG and "\0" not in (text := read(path)):
            return in_source(path, text, holds_keys=holds_keys)
    return set()


def read(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace")
