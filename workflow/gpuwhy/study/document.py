"""Read a study file as YAML 1.2, check it against the schema, and remember the line of each value."""

import json
import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from gpuwhy import bundled, files
from gpuwhy.errors import GpuwhyError, suggest
from gpuwhy.study import schema as schemas
from gpuwhy.study import schema_faults
from gpuwhy.study.model import Study
from gpuwhy.study.resolve import resolve
from gpuwhy.study.schema_faults import Fault
from gpuwhy.study.values import PADDED, TYPED, Mistake, Where, put

EXAMPLE = "For example:"
ALSO = "This file has other mistakes too:"
MOST_OTHERS = 10
MOST_BYTES = 1 << 20
MOST_VALUES = 200_000  # aliases can make a small file expand without end
_POWER = re.compile(r"\d{1,3}[eE]\+?1?\d")  # a size such as 1e6, which a program can't take as 1000000.0
# 1e6, 1e-8 and 1_000 are ways to write an amount. A program gets them in a form that it can read.
_AMOUNT = re.compile(r"[-+]?((\d{1,3}|\d*\.\d*)[eE][-+]?\d\d?|[1-9]\d{0,2}(_\d{3})+)")
_HASH = re.compile(r"\d+[eE]\d{3,}")  # a commit such as 12e4567, which no float holds
_REMOVAL = re.compile(r"; remove (it|`)")


@dataclass(frozen=True)
class Document:
    path: Path
    text: str
    data: dict[str, Any]
    lines: Mapping[Where, int]

    def error(self, where: Where, message: str, meant: Where | None = None) -> GpuwhyError:
        """With an example of the setting at this place, or of the one that was `meant`."""
        example = schemas.example(meant or where, self.data, to_remove=bool(_REMOVAL.search(message)))
        return _with_example(f"{self.path}:{self._line(where)}: {message}", example)

    def error_of_all(self, faults: Sequence[Fault]) -> GpuwhyError:
        """The first in the file has the example, and the others follow it."""
        first, *others = sorted(faults, key=lambda fault: self._line(fault.where))
        lines = [f"  line {self._line(each.where)}: {each.message}" for each in others[:MOST_OTHERS]]
        lines += ["  and more"] * (len(others) > MOST_OTHERS)
        return GpuwhyError("\n".join([str(self.error(*first)), *[ALSO] * bool(others), *lines]))

    def _line(self, where: Where) -> int:
        while where and where not in self.lines:
            where = where[:-1]
        return self.lines.get(where, 1)

    @contextmanager
    def giving_lines(self) -> Iterator[None]:
        """A mistake that the block finds gets this file's name, and its line."""
        try:
            yield
        except Mistake as found:
            raise self.error(found.where, str(found)) from None

    def study(self) -> Study:
        with self.giving_lines():
            return resolve(self.data, self.path)


def _with_example(message: str, example: str) -> GpuwhyError:
    return GpuwhyError(f"{message}\n{EXAMPLE}\n{textwrap.indent(example, '  ')}")


def without_example(error: Exception) -> str:
    """For a study file that the reader did not write."""
    return str(error).partition(f"\n{EXAMPLE}\n")[0]


def locate(name_or_file: str) -> Path:
    """A study's file, from a path or a shipped study's name."""
    shipped = {path.stem: path for path in sorted(bundled.STUDIES.glob("*.yaml"))}
    path = Path(name_or_file)
    if path.is_file():
        return path
    if name_or_file in shipped:
        return shipped[name_or_file]
    if (path / "study.yaml").is_file():
        return path / "study.yaml"
    raise GpuwhyError(f"{name_or_file}: no such study file, nor a shipped study; {suggest(name_or_file, shipped)}")


def read(path: Path) -> Document:
    return parse(_text(path), path)


def parse(text: str, path: Path) -> Document:
    schema, reader = schemas.load(), _Reader(path)
    try:
        root = reader.yaml.compose(text)
        data = None if root is None else reader.value(root, schema, ())
    except MarkedYAMLError as error:
        raise _with_example(_syntax_fault(path, text, error), schemas.example(())) from None
    except YAMLError as error:
        raise _with_example(f"{path}: not YAML: {str(error).splitlines()[0]}", schemas.example(())) from None
    except RecursionError:
        raise GpuwhyError(f"{path}: nested too deeply, or an alias refers to itself") from None
    if not isinstance(data, dict):
        raise Document(path, text, {}, {}).error((), "a study is a mapping with at least `name` and `variants`")
    document = Document(path, text, data, reader.lines)
    if faults := schema_faults.of(data):
        raise document.error_of_all(faults)
    if not any("workload" in (settings or ()) for settings in (data, *data["variants"].values())):
        put(data, [(where, typed) for where, typed in reader.typed.items() if PADDED.fullmatch(typed)])
    if reader.typed:
        data[TYPED] = [[list(where), typed] for where, typed in reader.typed.items()]
    return document


def _text(path: Path) -> str:
    try:
        content = files.head(path, MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise GpuwhyError(f"{path}: over {MOST_BYTES:,} bytes, which is too large for a study file")
        return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise GpuwhyError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise GpuwhyError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from None


class _Reader:
    """Turns YAML nodes into values. Where the schema wants text, `12.10` and `true` stay as they were typed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.yaml = YAML(typ="safe", pure=True)
        self.lines: dict[Where, int] = {}
        self.typed: dict[Where, str] = {}  # parameters whose values would be printed otherwise

    def value(self, node: Node, schema: dict[str, Any], where: Where) -> Any:
        self.lines.setdefault(where, node.start_mark.line + 1)
        if len(self.lines) > MOST_VALUES:
            raise self._error(node, f"the file expands to over {MOST_VALUES:,} values")
        if isinstance(node, SequenceNode):
            return [self.value(item, schemas.child(schema, i), (*where, i)) for i, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            mapping = {}
            for name, (key, item) in self._entries(node).items():
                self.lines[(*where, name)] = key.start_mark.line + 1
                mapping[name] = self.value(item, schemas.child(schema, name), (*where, name))
            return mapping
        if "type" in schema or "enum" in schema:
            return self._scalar(node, "string" in schema.get("type", ()))
        value = self._scalar(node, bool(_HASH.fullmatch(node.value)))
        if isinstance(value, float) and _POWER.fullmatch(node.value):
            value = int(Decimal(node.value))
        spelled = node.value and not isinstance(value, str) and node.value != json.dumps(value)
        if spelled and not _AMOUNT.fullmatch(node.value):
            self.typed[where] = node.value
        return value

    def _entries(self, node: MappingNode) -> dict[str, tuple[Node, Node]]:
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        for key, item in node.value:
            if not isinstance(key, ScalarNode):
                raise self._error(key, "a key must be text; put quotes around a value that starts with {, as in '{n}'")
            if str(key.tag).endswith(":merge"):
                for source in item.value if isinstance(item, SequenceNode) else [item]:
                    if not isinstance(source, MappingNode):
                        raise self._error(key, "<< merges mappings only, as in <<: *defaults")
                    merged = self._entries(source) | merged
            elif node.flow_style and item.value == "" and not item.style and re.fullmatch(r"\S+:\S+|\d{3}", key.value):
                remedy = "write a number with no commas, as in 1000 or 1_000"
                if ":" in key.value:
                    remedy = f"put a space after the colon, as in {key.value.replace(':', ': ', 1)}"
                raise self._error(key, f'"{key.value}" reads as a key with no value; {remedy}')
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise self._error(key, f'"{key.value}" is already given on line {first}; remove or rename one')
            else:
                own[key.value] = (key, item)
        return merged | own

    def _scalar(self, node: Node, wants_text: bool) -> Any:
        kind = str(node.tag).rpartition(":")[2]
        if "\0" in node.value:
            raise self._error(node, "text can't hold a NUL character")
        if kind not in ("null", "bool", "int", "float") or (wants_text and node.value):
            return node.value
        try:
            value = self.yaml.constructor.construct_object(node)
        except (ValueError, KeyError):
            raise self._error(node, f'"{node.value}" is not a valid {kind}') from None
        if isinstance(value, float) and not math.isfinite(value):
            raise self._error(node, f"{node.value} is not a finite number; give one such as 0.001 or 1e6")
        return value

    def _error(self, node: Node, message: str) -> GpuwhyError:
        return GpuwhyError(f"{self.path}:{node.start_mark.line + 1}: {message}")


def _syntax_fault(path: Path, text: str, error: MarkedYAMLError) -> str:
    mark = error.problem_mark or error.context_mark
    if text[mark.index : mark.index + 1] == "\t":
        return f"{path}:{mark.line + 1}: YAML allows no tab here; use spaces"
    if blank := re.search(
        r"[\xa0\u2000-\u200b\u202f\u3000]", "\n".join(text.split("\n")[max(mark.line - 1, 0) : mark.line + 1])
    ):
        line = mark.line + (blank[0] in text.split("\n")[mark.line])
        return f"{path}:{line}: YAML takes U+{ord(blank[0]):04X} for a letter; type a plain space in its place"
    context = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
    return f"{path}:{mark.line + 1}: not valid YAML: {error.problem}{context}"
