"""The secrets in a study file, and the study without them. Its programs still get the real values."""

import copy
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import count, islice, pairwise
from pathlib import Path
from typing import Any

from gpuwhy.evidence.secrets import known, names
from gpuwhy.evidence.secrets.known import Known
from gpuwhy.evidence.secrets.names import SECRET
from gpuwhy.study.model import Study, Subject
from gpuwhy.study.resolve import resolve
from gpuwhy.study.values import Where, as_typed, put

_CASES = ("cases", "case")
_USERS_OWN = ("env", "params", *_CASES)  # beneath these, the keys are the user's
# The settings that hold commands or prose. The others are gpuwhy's own words, or refer to a variant or a file.
_FREE = re.compile(
    r"command|start|ready|warmup|load|stop|reference|checker|flags|options"
    r"|question|description|mechanism|includes|excludes"
)
_CONFIGS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf")
_MOST_NEARBY = 200  # entries of a folder; one with more holds data
_NAMES_A_FILE = re.compile(r"(-*[\w.-]+?)[-_](?:file|path)(?:=(.+))?", re.IGNORECASE)


def secrets(study: Study) -> set[str]:
    """As they are written, and as they are once parameters are put in."""
    found: set[str] = set()
    for settings in (as_typed(study.written), *(subject.written for subject in study.subjects)):
        for _, name, value in _settings(settings):
            found |= known.in_command(value) if isinstance(value, list) else known.in_variable(name, value)
    return found - {study.name, *study.variants}


def secrets_around(study: Study, sources: Iterable[Path]) -> set[str]:
    """Those in its sources, in the key files that it names, and in config files nearby, which the program may open."""
    places = (path for pattern in ("*", "conf*/*") for path in islice(study.folder.glob(pattern), _MOST_NEARBY))
    nearby = [path for path in places if path.suffix in _CONFIGS or known.is_key_store(path)]
    stores = []
    for subject in study.subjects:
        pairs = [*subject.env.items(), *(pair for words in subject.all_commands for pair in pairwise([*words, ""]))]
        named = ((_NAMES_A_FILE.fullmatch(word), following) for word, following in pairs)
        stores += [study.folder / (m[2] or following) for m, following in named if m and names.kind_of(m[1])]
    found = [*map(known.in_file, sources), *(known.in_file(path, holds_keys=True) for path in set(stores))]
    found += [{value for value in known.in_file(path) if not names.is_plain(value)} for path in nearby]
    return set().union(*found) - {study.name, *study.variants}


def _settings(value: Any, where: Where = (), name: str | None = None) -> Iterator[tuple[Where, str, Any]]:
    """Each text or list of words that may hold a secret, with its place, and the name that the user gave it."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            is_own = name is not None or (key in _USERS_OWN and where != ("variants",))
            yield from _settings(item, (*where, key), key if is_own else None)
    elif isinstance(value, list):
        is_words = all(isinstance(item, str) for item in value) and not (name and names.kind_of(name))
        if is_words and not _is_of_case(where) and (name or _FREE.fullmatch(str(where[-1]))):
            yield where, "", value
        else:
            for i, item in enumerate(value):
                yield from _settings(item, (*where, i), name)
    elif isinstance(value, str) and (name or _FREE.fullmatch(str(where[-1]))):
        yield where, name or "", value
    elif type(value) is int and name and names.is_secret(name, str(value)):
        yield where, name, str(value)


def _is_of_case(where: Where) -> bool:
    return any(key in _CASES for key in (where[2:] if where[:1] == ("variants",) else where))


def _edits(data: Mapping[str, Any], secret: Known) -> dict[Where, str]:
    edits: dict[Where, str] = {}
    of_cases: dict[tuple[str, str], str] = {}
    for where, name, value in _settings(as_typed(data)):
        if isinstance(value, list):
            edits |= {(*where, i): new for i, new in enumerate(secret.command(value)) if new != value[i]}
            continue
        is_whole = bool(name) and (names.is_secret(name, value) or value in secret.values)
        if (cleaned := SECRET if is_whole else secret.text(value)) == value:
            continue
        if _is_of_case(where):  # cases must stay apart
            taken = {new for (other, old), new in of_cases.items() if other == name and old != value}
            numbered = (cleaned.replace(SECRET, f"<secret-{n}>" if n > 1 else SECRET, 1) for n in count(1))
            cleaned = of_cases.setdefault((name, value), next(each for each in numbered if each not in taken))
        edits[where] = cleaned
    return edits


def settings(data: Mapping[str, Any], secret: Known) -> dict[str, Any]:
    cleaned = copy.deepcopy(dict(data))
    put(cleaned, _edits(data, secret).items())
    return cleaned


def text(source: str, data: Mapping[str, Any], secret: Known) -> str:
    """The study file, which reads as `data`, as it was typed but for its secrets. It is still valid YAML."""
    from ruamel.yaml import YAML
    from ruamel.yaml.tokens import ScalarToken

    root = YAML(typ="safe", pure=True).compose(source)
    edits = _edits(data, secret).items()
    by_end = {node.end_mark.index: value for where, value in edits if (node := _node(root, where))}
    parts, reached = [], 0
    for token in (each for each in YAML(typ="safe", pure=True).scan(source) if isinstance(each, ScalarToken)):
        start, end = token.start_mark.index, token.end_mark.index
        typed = source[start:end]
        if (value := by_end.get(end)) is not None:
            typed = (value if value == SECRET else json.dumps(value, ensure_ascii=False)) + typed[len(typed.rstrip()) :]
        parts += [_comments(source[reached:start], secret), typed]
        reached = end
    return "".join([*parts, _comments(source[reached:], secret)])


def _comments(between: str, secret: Known) -> str:
    return re.sub(r"#(.*)", lambda comment: f"#{secret.text(comment[1])}", between)


def _node(node: Any, where: Where) -> Any:
    """None where there is none. A key may come from a mapping that is merged in with `<<`."""
    if not where:
        return node
    if isinstance(where[0], int):
        return _node(node.value[where[0]], where[1:])
    entries = {key.value: item for key, item in node.value}
    if where[0] in entries:
        return _node(entries[where[0]], where[1:])
    merged = [] if "<<" not in entries else entries["<<"].value if entries["<<"].id == "sequence" else [entries["<<"]]
    return next(filter(None, (_node(each, where) for each in merged)), None)


def cleaned(study: Study, data: Mapping[str, Any], secret: Known) -> Study:
    """To show, and never to run."""
    shown = settings(data, secret)
    return study if shown == data else resolve(shown, study.path)


def relabelled(study: Study) -> Study:
    """It runs as before, but no secret is in its prose or in its cases' labels, which name folders and records."""
    if not (found := secrets(study)):
        return study
    shown = cleaned(study, study.written, Known(found))
    subjects = tuple(_relabelled(*pair) for pair in zip(study.subjects, shown.subjects, strict=True))
    written = {**study.written, **{key: shown.written[key] for key in ("claims", "capacity") if key in shown.written}}
    return replace(shown, subjects=subjects, capture=study.capture, written=written)


def _relabelled(real: Subject, shown: Subject) -> Subject:
    # Evidence from before such secrets were cleaned may hold them, so these measurements have keys of their own.
    mark, written = {"cleaned": True}, dict(real.written)
    if real.build and (real.build != shown.build or (real.build.command and real.env != shown.env)):
        written["build"] = written["build"] | mark
    written |= mark if real.written != shown.written else {}
    labels = {name: getattr(shown, name) for name in ("case", "point", "description", "boundary")}
    return replace(real, **labels, written=written)
