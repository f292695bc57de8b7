"""Mend the JSON that PyTorch's profiler prints by hand, one value at a time.

It leaves quotes, backslashes, control characters and stray bytes in text, follows the locale's decimal comma, writes
`inf`, `N/A` or nothing for a value, and is careless with commas. Each rule here is tried only where JSON's own
grammar fails, so what is valid keeps its meaning.
"""

import json
import re

# Before Python 3.11.5, a possessive group keeps what its failed last try had read, unless it ends in `|(?!)`.
_SPACE = rb"[ \t\r\n]*+"
_NUMBER = rb"-?(?:0|[1-9]\d*+)(?:\.\d++|(?!))?+(?:[eE][-+]?\d++|(?!))?+"
_QUOTED = rb'"[^"\\]*+(?:\\.[^"\\]*+|(?!))*+"'
_PLAIN_TEXT = rb'"[ !#-\[\]-~]*+"'
_SCALAR = rb"(?:%b|%b|true|false|null)" % (_PLAIN_TEXT, _NUMBER)
_NEXT_KEY = rb"\s*+,[\s,]*+%b\s*+:" % _QUOTED
_CLOSE = rb"[\s,]*+[}\]]\s*+(?:[,}\]{]|\Z)"


def _list_of(item: bytes) -> bytes:
    return rb"\[%b(?:%b(?:,%b%b|(?!))*+|(?!))?+%b\]" % (_SPACE, item, _SPACE, item, _SPACE)


def _compiled(pattern: bytes) -> re.Pattern[bytes]:
    return re.compile(pattern, re.DOTALL)


_MEMBER = rb"%b: ?(?:%b|%b)(?=%b|%b)" % (
    _PLAIN_TEXT,
    _SCALAR,
    _list_of(rb"(?:%b|%b)" % (_SCALAR, _list_of(_NUMBER))),
    _NEXT_KEY,
    _CLOSE,
)
# Most of a faulty event is sound, and this takes a run of its members in one step.
_SOUND_MEMBERS = _compiled(rb"%b(?:,%b%b|(?!))*+" % (_MEMBER, _SPACE, _MEMBER))
_KEY = _compiled(rb'(?:(%b)|"([^\n]{0,200}?)"|([\w\' ]{1,200}+)"?)\s*+:\s*+' % _QUOTED)
_STRING = _compiled(_QUOTED)
_DECIMAL_COMMA = _compiled(rb"(-?\d++),(\d++(?:[eE][-+]?\d++)?)")
_BARE = _compiled(rb'[^,"{}\[\]\n\0]*+')
_LITERAL = _compiled(rb"%b|true|false|null" % _NUMBER)
# What follows the quote that truly ends a text. A frame's name may hold any code, but the profiler's keys come next.
_ENDS_MEMBER = _compiled(rb'"(?=%b|%b|\s+%b\s*+:)' % (_NEXT_KEY, _CLOSE, _PLAIN_TEXT))
_ENDS_ITEM = _compiled(rb'"(?=\s*+,\s*+(?:["{\[\d-]|true|false|null)|%b)' % _CLOSE)
_ENDS_NAME = _compiled(rb'"(?=,\s*+"(?:(?:pid|tid|ts|dur)": ?[-\d"]|(?:ph|cat)": ?"))')
_ANOTHER_EVENT = _compiled(rb'"ph": ?"\w"|\}\s*+\}\s*+,\s*+\{\s*+"(?:name|cat)"')
_ESCAPE = re.compile(r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})|(\\)|(")')

SEPARATORS = _compiled(rb"[\s,]*+")


class Unfinished(Exception):
    """The data ends inside the value."""


class Beyond(Exception):
    """No rule mends it. The argument is where, in the data."""


class Mender:
    def __init__(self) -> None:
        self.met_windows_paths = False

    def value(self, data: bytes, at: int, ends: re.Pattern[bytes] = _ENDS_ITEM) -> tuple[bytes, int]:
        """The value at `at` as valid JSON, and where it ends."""
        match data[at : at + 1]:
            case b"{":
                return self._object(data, at + 1)
            case b"[":
                return self._array(data, at + 1)
            case b'"':
                return self._string(data, at, ends)
        if ends is not _ENDS_ITEM and (number := _DECIMAL_COMMA.match(data, at)):
            word, end = b"%b.%b" % number.groups(), number.end()
        else:
            word = data[at : (end := _past(_BARE, data, at))].strip()
        return word if _LITERAL.fullmatch(word) else b"null", end

    def key(self, data: bytes, at: int) -> tuple[bytes, int]:
        """The key at `at` as valid JSON, and where its value begins."""
        if not (found := _KEY.match(data, at)):
            raise Beyond(at) if b":" in data[at : at + 4096] or len(data) > at + 4096 else Unfinished
        return self._escaped(found[1][1:-1] if found[1] else found[2] or found[3] or b""), found.end()

    def member(self, data: bytes, at: int) -> tuple[bytes, int]:
        """As `value`, for one that follows a key."""
        return self.value(data, at, _ENDS_MEMBER)

    def _object(self, data: bytes, at: int) -> tuple[bytes, int]:
        members = []
        while data[(at := _past(SEPARATORS, data, at))] != ord("}"):
            if sound := _SOUND_MEMBERS.match(data, at):
                members.append(sound[0])
                at = sound.end()
                continue
            key, at = self.key(data, at)
            value, at = self.value(data, at, _ENDS_NAME if key == b'"name"' else _ENDS_MEMBER)
            members.append(b"%b:%b" % (key, value))
        return b"{%b}" % b",".join(members), at + 1

    def _array(self, data: bytes, at: int) -> tuple[bytes, int]:
        items = []
        while data[(at := _past(SEPARATORS, data, at))] != ord("]"):
            item, end = self.value(data, at)
            if end == at:
                raise Beyond(at)
            items.append(item)
            at = end
        return b"[%b]" % b",".join(items), at + 1

    def _string(self, data: bytes, at: int, ends: re.Pattern[bytes]) -> tuple[bytes, int]:
        usual = _ENDS_MEMBER if ends is _ENDS_NAME else ends
        if (whole := _STRING.match(data, at)) and usual.match(data, whole.end() - 1):
            return self._escaped(whole[0][1:-1]), whole.end()
        for pattern in (ends, usual):
            # A text that took in the next event would lose it in silence.
            if (end := pattern.search(data, at + 1)) and not _ANOTHER_EVENT.search(data, at, end.end()):
                return self._escaped(data[at + 1 : end.start()]), end.end()
        raise Beyond(at) if end else Unfinished

    def _escaped(self, raw: bytes) -> bytes:
        """One backslash that escapes nothing shows that none in this text was meant to."""
        text = raw.decode(errors="replace")
        faults = _ESCAPE.findall(text)
        self.met_windows_paths |= any(backslash for backslash, _ in faults)
        if not any(map(any, faults)):
            text = json.loads(f'"{text}"', strict=False)
        return json.dumps(text, ensure_ascii=False).encode(errors="replace")


def windows_path(name: str) -> str:
    r"""`torch\nn\functional.py` is valid JSON by chance, and so is read with control characters for its backslashes."""
    file, suffix, rest = name.partition(".py(")
    escapes = {ord(character): json.dumps(character)[1:-1] for character in "\b\f\n\r\t"}
    return file.translate(escapes) + suffix + rest if suffix and "/" not in file else name


def _past(pattern: re.Pattern[bytes], data: bytes, at: int) -> int:
    if not (found := pattern.match(data, at)) or found.end() == len(data):
        raise Unfinished
    return found.end()
