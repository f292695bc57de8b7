"""Whether a value is a secret, going by its name. In this field, most tokens and keys are no secrets."""

import re
from functools import lru_cache
from typing import Literal

SECRET = "<secret>"
SECRET_PLACEHOLDER = r"secret(?:-\d+)?"  # cases that differ only in a secret are numbered

# What each name of a secret holds, in lower case. Searching for these first keeps large texts quick.
HINT = re.compile(r"pass|pw|secret|token|key|auth|cred|cookie|sig|bearer|jwt|_pat\b")

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD = re.compile(r".*(?:passw(?:or)?ds?|passphrase|(?:db|ssh|require|store|key)pass)|pwd?")
_OF_ACCESS = (
    "api|access|auth|secret|private|priv|licen[sc]e|account|client|encryption|signing|master|subscription|app|service"
    "|session|refresh|admin|hf|hub|wandb|openai"
)
_CERTAIN = re.compile(rf".*secrets?|credentials?|creds|(?:{_OF_ACCESS})(?:keys?|token)|apikeys|bearer|jwt")
_PASS_OF = re.compile(r"db|database|user|admin|root|smtp|mail|ftp|proxy|redis|mysql|pg|postgres|mongo|auth|ssh")
_POSSIBLE = {"token", "key", "auth", "authorization", "cookie", "pass", "pat", "sig", "signature"}
# A word before `token` or `key` that makes it a model's or a table's.
_HARMLESS = re.compile(
    r"pad|eos|bos|eot|eod|unk|sep|cls|mask|image|video|audio|special|start|end|stop|next|first|last|new|max|min|num|per"
    r"|inter|input|output|prompt|prefix|suffix|sort|cache|primary|foreign|partition|public|pub|metric|label|text|dict"
    r"|think|kernel|function|file|forward|backward"
)
_SWITCH = re.compile(r"no|use|ask|has|skip|show|enable|disable")  # the word after such an option is seldom its value
_ABOUT_ONE = re.compile(r"file|path|dir|name|env|var|url|type|ids?|len|length|count|size|hash|sha|stdin")

_REFERENCE = re.compile(  # stands for a value, and is none
    r"\$(?:[A-Z_][A-Z_\d]*|[a-z_]+|\d|[{(].*)|%\w+%|%(?:\(\w+\))?[sr]|\{[^{}]*\}|\{\{.*|\[(?:[A-Z_]+|secret)\]?|[*.xX?|>+-]*"
    r"|<(?!secret).*>.*|<secret[-\d]*>\W*|\((?:\?|\\|\.|\[).*"
    r"|(?i:true|false|none|null|nil|yes|no|on|off|empty|unset|required|optional|str|string|0|1)"
)
_FILE = re.compile(
    r"(?:\.{1,2}|~|/(?:home|etc|run|var|tmp|root|mnt|opt|usr|data|workspace|scratch))/\S*"
    r"|[\w./-]+\.(?:json|ya?ml|toml|ini|txt|pem|key|crt|env|py|sh|pt|bin|csv)"
)
_QUANTITY = re.compile(r"[-+]?\d[\d,._]*(?:e[-+]?\d+)?\s?[a-zµ%/]{0,5}")
_PLAIN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[\d.]+")
_CAMEL = re.compile(r"\d+|[a-z]*(?:[A-Z][a-z]+)*")
_RUN = re.compile(r"[A-Za-z0-9]{8,}")

Kind = Literal["password", "certain", "token", "possible", "bare"]


@lru_cache(maxsize=4096)
def kind_of(name: str) -> Kind | None:
    """How much a name says, from a password's to a bare `key`. An option's name is given with its dashes."""
    words = [word.lower() for word in _WORDS.findall(re.sub(r"^-D(?=[A-Z])", "", name))]
    words = words[:-1] if words[-1:] == ["value"] and words[-2:-1] != ["key"] else words
    if not words or name in ("PWD", "OLDPWD"):
        return None
    last, before = words[-1], "".join(words[-2:-1])
    if last in _POSSIBLE and _HARMLESS.fullmatch(before):
        return None
    if _SWITCH.fullmatch(words[0]):
        return "possible" if kind_of("_".join(words[1:])) else None
    if _PASSWORD.fullmatch(last) or (last == "pass" and (_PASS_OF.fullmatch(before) or name == "--pass")):
        return "password"
    if _CERTAIN.fullmatch(last) or (last in _POSSIBLE | {"keys"} and _CERTAIN.fullmatch(before + last)):
        return "certain"
    is_deliberate = bool(before) or name.startswith("-") or name.isupper()
    if last == "token" or (last.endswith("token") and name.isupper()):
        return "token" if is_deliberate else "possible"
    if last == "signature" and before not in ("", "amz", "goog"):
        return None
    if last in _POSSIBLE:
        return "possible" if is_deliberate or last != "key" else "bare"
    if len(words) > 1 and not _ABOUT_ONE.fullmatch(last):  # such as HF_TOKEN_PROD
        return "possible" if kind_of("_".join(words[:-1])) in ("password", "certain", "token") else None
    return None


def is_secret(name: str, value: str) -> bool:
    if (kind := kind_of(name)) is None or not is_literal(value) or _FILE.fullmatch(value):
        return False
    if value == name.lstrip("-").replace("-", "_").upper():  # a usage message
        return False
    if kind == "password" or value.startswith(SECRET):
        return True
    if kind in ("certain", "token") and name.startswith("-"):
        return not _QUANTITY.fullmatch(value) or (value.isdigit() and len(value) >= 5)
    if kind == "certain":
        return len(value) >= 6 or not _QUANTITY.fullmatch(value)
    if kind == "token":
        return len(value) >= 6 and not (_QUANTITY.fullmatch(value) and len(value) < 16)
    return looks_random(value) and not re.search(r"\s", value) and (kind != "bare" or len(value) >= 16)


def as_setting(name: str) -> str:
    """A vague name says more of a variable, a config's field or a URL's than it does in code or in printed text."""
    if name == "key":
        return "own_key"
    is_vague = kind_of(name) == "possible" and (name.isupper() or name in ("token", "pass"))
    return "TOKEN" if is_vague and _WORDS.findall(name)[-1].lower() in _POSSIBLE else name


def is_literal(value: str) -> bool:
    """Whether it is a value, and not `$TOKEN`, `{param}`, `<pad>`, `null` or the like."""
    return _REFERENCE.fullmatch(value.strip().strip("\"'")) is None


def is_plain(value: str) -> bool:
    """A word or a number, which other text may hold by chance."""
    return len(value) < 16 and _PLAIN.fullmatch(value) is not None


def looks_random(value: str) -> bool:
    if len(value) < 8 or (_QUANTITY.fullmatch(value) and len(value) < 16):
        return False
    mixed = (run for run in _RUN.findall(value) if len(run) >= 20 or not (is_plain(run) or _CAMEL.fullmatch(run)))
    return any(mixed) or all(re.search(each, value) for each in ("[a-z]", "[A-Z]", r"\d"))
