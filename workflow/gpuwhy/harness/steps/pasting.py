"""Run a program as it would be once its patch is made, so that what is timed is what the user is given."""

from __future__ import annotations

import ast
import hashlib
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from gpuwhy.harness.steps import places, rewriting

Splice = tuple[int, int, str]  # from which byte of a file, to which, and the text in their place


def spliced(text: bytes, splices: Sequence[Splice]) -> tuple[bytes, list[int]]:
    """The new text, and for each of its lines the number of the old one that it comes from."""
    lines = enumerate(text.split(b"\n"), 1)
    origins = [number for number, line in lines for _ in range(len(line) + 1)]  # of each byte, and of the end
    for start, end, new in reversed(splices):
        origins[start:end] = [origins[start]] * len(new.encode())
        text = text[:start] + new.encode() + text[end:]
    return text, [origins[each.start()] for each in re.finditer(rb"(?m)^", text)]


def can_load(file: str) -> bool:
    """Whether this process has loaded it in a way that `rewriting` reaches. `exec` and `runpy.run_path` are none."""
    modules = map(places.attributes, list(sys.modules.values()))
    own = (each for each in modules if places.is_users(str(each.get("__file__"))))  # there are thousands of others
    loaders = {type(each.get("__loader__")) for each in own if os.path.realpath(each["__file__"]) == file}
    return loaders == {SourceFileLoader}


def stored(splices: Mapping[str, Sequence[Splice]], folder: str) -> bytes:
    """For `paste`. Each file is named from the program's folder."""
    named = ((os.path.relpath(file, os.path.realpath(folder)), file) for file in splices)
    return json.dumps({name: [_checksum(Path(file).read_bytes()), splices[file]] for name, file in named}).encode()


def fits(path: Path, folder: Path) -> bool:
    """Whether its files are there for a later process. A wrapper may have run a copy, which is gone."""
    files = ((folder / name, checksum) for name, (checksum, _) in json.loads(path.read_bytes()).items())
    return all(file.is_file() and _checksum(file.read_bytes()) == checksum for file, checksum in files)


def paste(path: str, folder: str) -> None:
    for name, (checksum, splices) in json.loads(Path(path).read_bytes()).items():
        file = os.path.realpath(Path(folder, name))
        rewriting.on_load(file, partial(_replace, file, checksum, splices))


def _replace(file: str, checksum: str, splices: list[Splice], tree: ast.Module) -> None:
    """The code keeps the line numbers of the file on disk, which the harness and `inspect` go on reading."""
    if _checksum(text := Path(file).read_bytes()) != checksum:
        raise RuntimeError(f"{Path(file).name} has changed since its patch was written")
    text, origins = spliced(text, splices)
    tree.body = ast.parse(text, file).body
    node: Any
    for node in (each for each in ast.walk(tree) if hasattr(each, "end_col_offset")):
        node.lineno, node.end_lineno = origins[node.lineno - 1], origins[node.end_lineno - 1]
        if node.lineno == node.end_lineno:
            node.end_col_offset = max(node.col_offset, node.end_col_offset)


def _checksum(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()
