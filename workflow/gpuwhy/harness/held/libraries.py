"""Libraries that open files in C, C++ or Rust are handed the place that stands for the program's path."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gpuwhy.harness.held import paths, writing
from gpuwhy.harness.imports import after_import


def _read(path: Any, *_: Any, **__: Any) -> Any:
    try:
        return paths.to_read(path)
    except OSError as error:
        error.filename = os.fspath(path)
        raise


def _write(path: Any, *_: Any, **__: Any) -> Any:
    return writing.to_write(path)


def _update(path: Any, *_: Any, **__: Any) -> Any:
    return writing.to_write(path, keep=True)


def _map(path: Any, shared: bool = False, *_: Any, **__: Any) -> Any:
    """Writes to a shared mapping reach the file."""
    return _update(path) if shared else _read(path)


def _open(path: Any, mode: str = "r", *_: Any, **__: Any) -> Any:
    return _map(path, shared=mode not in ("r", "rb"))


def _load_library(path: Any, *_: Any, **__: Any) -> Any:
    return _read(path) if "/" in os.fsdecode(path) else path


def _connect(database: Any, *_: Any, **__: Any) -> Any:
    """Nothing says whether a connection will write, so the database is copied, unless it is opened read-only."""
    text = os.fsdecode(database)
    if text in ("", ":memory:"):
        return database
    if not text.startswith("file:"):
        return _own_database(text)
    from urllib.parse import parse_qsl, quote, unquote, urlsplit

    uri = urlsplit(text)
    path, options = unquote(uri.path), dict(parse_qsl(uri.query))
    if path in ("", ":memory:") or options.get("mode") == "memory":
        return database
    if options.get("mode") in ("ro", "rw") and not os.path.exists(path):
        place = f"{os.devnull}/missing"  # SQLite then raises its own error
    elif "immutable" in options or (options.get("mode") == "ro" and not _has_log(path)):
        place = _read(path)
    else:
        place = _own_database(path)
    return database if place == path else f"file:{quote(place)}?{uri.query}"


def _has_log(database: str) -> bool:
    """With a write-ahead log, even a reader makes files beside the database."""
    with open(database, "rb") as file:
        return file.read(19)[18:] == b"\2"


def _own_database(path: str) -> Any:
    if os.path.exists(path) and not os.access(path, os.W_OK):
        return _read(path)
    for beside in (os.path.realpath(path) + ending for ending in ("-wal", "-journal")):
        if os.path.exists(beside):
            _update(beside)
    return _update(path)


# By module: the function, the position and keyword of its path, and what gives the place. The last is also given the
# arguments after the path. A function that a release lacks is passed over.
_CALLS: dict[str, list[tuple[str, int, str, Callable[..., Any]]]] = {
    "sqlite3": [("connect", 0, "database", _connect), ("dbapi2.connect", 0, "database", _connect)],
    "ctypes": [("CDLL.__init__", 1, "name", _load_library)],
    "torch": [
        ("_C.PyTorchFileWriter.__init__", 1, "file_name", _write),  # torch.save, torch.package and torch.export
        ("_C.PyTorchFileReader.__init__", 1, "file_name", _read),
        ("_C.ScriptModule.save", 1, "filename", _write),
        ("_C.ScriptModule._save_for_mobile", 1, "filename", _write),
        ("_C.ScriptFunction.save", 1, "filename", _write),
        ("_C.import_ir_module", 1, "filename", _read),  # torch.jit.load
        ("_C._autograd._ProfilerResult.save", 1, "path", _write),
        ("_C._distributed_c10d.FileStore.__init__", 1, "file_name", _update),
        ("UntypedStorage.from_file", 0, "filename", _map),  # torch.load(mmap=True)
        ("from_file", 0, "filename", _map),
    ],
    "pyarrow": [("memory_map", 0, "path", _open), ("input_stream", 0, "source", _read)],  # Hugging Face's datasets
    "safetensors": [("serialize_file", 1, "filename", _write), ("safe_open", 0, "filename", _read)],
    "tokenizers": [("Tokenizer.save", 1, "path", _write), ("Tokenizer.from_file", 0, "path", _read)],
}


def _redirected(call: Any, position: int, keyword: str, place_of: Callable[..., Any]) -> Any:
    def redirected(*arguments: Any, **options: Any) -> Any:
        is_named = len(arguments) <= position
        path = options.get(keyword) if is_named else arguments[position]
        if isinstance(path, (str, bytes, os.PathLike)):
            others = {name: value for name, value in options.items() if name != keyword}
            place = place_of(path, *arguments[position + 1 :], **others)
            if is_named:
                options[keyword] = place
            else:
                arguments = (*arguments[:position], place, *arguments[position + 1 :])
        return call(*arguments, **options)

    if isinstance(call, type):  # it must stay a class, for annotations such as `safe_open | None`
        return type(call.__name__, (), {"__new__": lambda _, *arguments, **options: redirected(*arguments, **options)})
    return functools.wraps(call)(redirected)


def _hook(calls: list[tuple[str, int, str, Callable[..., Any]]], module: Any) -> None:
    for dotted, position, keyword, place_of in calls:
        *owners, name = dotted.split(".")
        with suppress(AttributeError, TypeError):
            owner = functools.reduce(getattr, owners, module)
            hook = _redirected(getattr(owner, name), position, keyword, place_of)
            setattr(owner, name, staticmethod(hook) if isinstance(owner, type) and position == 0 else hook)


def _hook_subprocess(subprocess: Any) -> None:
    execute = subprocess.Popen._execute_child

    def execute_child(self: Any, args: Any, *others: Any) -> Any:
        executable, preexec_fn, close_fds, pass_fds, cwd, *rest = others
        if isinstance(args, (list, tuple)) and args:
            args = _with_programs_found(list(args), os.fsdecode(cwd or "."))
        return execute(self, args, executable, preexec_fn, close_fds, pass_fds, cwd and _read(cwd), *rest)

    subprocess.Popen._execute_child = execute_child


def _with_programs_found(argv: list[Any], cwd: str) -> list[Any]:
    """The kernel opens the program, and Python its script, before any hook is in place."""
    words = [os.fsdecode(word) for word in argv[:2]]
    is_script = os.path.basename(words[0]).startswith("python") and words[-1].endswith(".py")
    for index in [0] * ("/" in words[0]) + [len(words) - 1] * is_script:
        with suppress(OSError):
            entry = paths.find(os.path.join(cwd, words[index]), follow=False)
            if entry.is_moved and entry.status():
                argv[index] = entry.place
    return argv


def install() -> None:
    for name, calls in _CALLS.items():
        after_import(name, functools.partial(_hook, calls))
    after_import("subprocess", _hook_subprocess)
