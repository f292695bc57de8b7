"""Put the held calls in the place of Python's own."""

from __future__ import annotations

import abc
import functools
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import FunctionType
from typing import Any

from gpuwhy.harness.held import changes, paths, reading, real, writing

# These keep file calls in classes or in default arguments, and may have been imported already.
_KEEPERS = ("pathlib", "glob", "tempfile")
_STANDARD_LIBRARY = os.path.dirname(os.path.realpath(os.__file__)) + "/"


class _Builtin(functools.partial):  # type: ignore[type-arg]
    """Like the builtin that it replaces, it is pickled by name and does not become a method in a class."""

    __name__: str

    def __get__(self, *_: object) -> _Builtin:
        return self

    def __reduce__(self) -> str:  # type: ignore[override, unused-ignore]
        return self.__name__


def _opener(path: Any, flags: int) -> Any:
    return writing.open(path, flags, 0o666)


def _open(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Any = None,
) -> Any:
    """With an opener, the file keeps the name that the program gave. The program's own opener calls `os.open`."""
    return real.open_file(file, mode, buffering, encoding, errors, newline, closefd, opener or _opener)


class _AnyFileIO(abc.ABCMeta):
    """`open` still makes the real class, which must pass for the one that replaces it."""

    def __instancecheck__(cls, instance: object) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, other: type) -> bool:
        return type.__subclasscheck__(real.FileIO if cls is FileIO else cls, other)


class FileIO(real.FileIO, metaclass=_AnyFileIO):
    def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
        super().__init__(file, mode, closefd, opener or _opener)


def _write_bytecode(_loader: object, path: str, data: bytes, **_: object) -> None:
    """Installed packages keep their bytecode, or every run would compile them again. The user's own code gets none."""
    with suppress(OSError):
        cache, name = os.path.split(path)
        folder = paths.find(os.path.dirname(cache) + "/").place
        is_installed = {"site-packages", "dist-packages"} & set(folder.split("/"))
        if not (is_installed or f"{folder}/".startswith(_STANDARD_LIBRARY) or changes.is_free(folder)):
            return
        cache = paths.join(folder, os.path.basename(cache))
        with suppress(FileExistsError):
            real.calls.mkdir(cache)
        partial = f"{cache}/{name}.{os.getpid()}"
        with real.open_file(partial, "xb") as file:
            file.write(data)
        real.calls.replace(partial, f"{cache}/{name}")


def _os_calls() -> dict[str, Callable[..., Any]]:
    calls = vars(real.calls)
    chmod, chown = writing.altering(real.calls.chmod), writing.altering(real.calls.chown)
    return {
        **{name: reading.looking(calls[name]) for name in ("stat", "statvfs", "pathconf", "getxattr", "listxattr")},
        **{name: getattr(reading, name) for name in ("access", "readlink", "listdir", "scandir")},
        **{name: getattr(reading, name) for name in ("chdir", "fchdir", "getcwd", "getcwdb")},
        **{name: writing.creating(calls[name]) for name in ("mkdir", "mkfifo", "mknod")},
        **{name: writing.altering(calls[name]) for name in ("chmod", "chown", "utime", "setxattr", "removexattr")},
        **{name: getattr(writing, name) for name in ("open", "truncate", "symlink", "link", "unlink", "rmdir")},
        "lstat": reading.looking(real.calls.lstat, follow=False),
        "lchown": writing.altering(real.calls.lchown, follow=False),
        "fchmod": lambda fd, mode: chmod(fd, mode),
        "fchown": lambda fd, uid, gid: chown(fd, uid, gid),
        "remove": writing.unlink,
        "rename": writing.rename,
        "replace": writing.rename,
    }


def install() -> None:
    pairs = [(getattr(real.calls, name), call) for name, call in _os_calls().items()] + [(real.open_file, _open)]
    hooks: dict[int, Any] = {id(old): functools.update_wrapper(_Builtin(new), old) for old, new in pairs}
    hooks[id(real.FileIO)] = FileIO
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        able.update([hooks[id(call)] for call in able if id(call) in hooks])
    for name, module in list(sys.modules.items()):
        if module is not real and isinstance(module, type(sys)):
            _replace_in(module, hooks)
            if name.partition(".")[0] in _KEEPERS:
                for value in list(vars(module).values()):
                    if isinstance(value, type) and value.__module__ == name:
                        _replace_in_class(value, hooks)
    SourceFileLoader.set_data = _write_bytecode  # type: ignore[method-assign, assignment]


def _replace_in(owner: object, hooks: dict[int, Any]) -> None:
    for name, value in list(vars(owner).items()):
        if id(value) in hooks:
            setattr(owner, name, hooks[id(value)])


def _replace_in_class(owner: type, hooks: dict[int, Any]) -> None:
    _replace_in(owner, hooks)
    for name, value in list(vars(owner).items()):
        if isinstance(value, staticmethod) and id(value.__func__) in hooks:
            setattr(owner, name, hooks[id(value.__func__)])
        elif isinstance(value, FunctionType) and value.__defaults__:
            value.__defaults__ = tuple(hooks.get(id(each), each) for each in value.__defaults__)
