"""Where the running program is in the user's own source, and what it calls an object there."""

from __future__ import annotations

import ast
import dis
import inspect
import keyword
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from gpuwhy.harness.steps import variables
from gpuwhy.harness.steps.variables import FUNCTIONS

_LIBRARIES = tuple(
    f"{folder}{os.sep}" for folder in (Path(os.__file__).parent, Path(__file__).parents[2], Path(sys.prefix, "bin"))
)
_MOST_ITEMS = 64  # of a list or a dict that may hold a model


class Site(NamedTuple):
    file: str
    line: int


@cache
def is_users(file: str) -> bool:
    is_installed = "site-packages" in file or "dist-packages" in file or file.startswith(_LIBRARIES)
    return not is_installed and Path(file).is_file() and not _was_installed(Path(file).absolute()) and _is_python(file)


def _is_python(file: str) -> bool:
    """A script may have any name, but a template's code is named after the template too."""
    try:
        return file.endswith(".py") or bool(tree_of(file))
    except (SyntaxError, ValueError):
        return False


def _was_installed(file: Path) -> bool:
    """Into a folder of any name, as by `pip install --target`."""
    entries = (folder for folder in map(Path.absolute, map(Path, sys.path)) if folder in file.parents)
    return any(str(file.relative_to(folder)) in _recorded(folder) for folder in entries)


@cache
def _recorded(folder: Path) -> set[str]:
    records = (path.read_text("utf-8", "replace").splitlines() for path in folder.glob("*.dist-info/RECORD"))
    return {line.partition(",")[0] for lines in records for line in lines}


def is_called_by_user() -> bool:
    """Whether the user's own code called the function that asks."""
    return is_users(sys._getframe(2).f_code.co_filename)


def frames() -> list[FrameType]:
    """The user's, from the outermost in."""
    found, frame = [], sys._getframe().f_back
    while frame:
        found += [frame] * is_users(frame.f_code.co_filename)
        frame = frame.f_back
    return found[::-1]


def callers() -> list[FrameType]:
    """The user's innermost frame and those that lead to it with no library between, from the innermost out."""
    found = frames()[-1:]
    while found and (frame := found[-1].f_back) and is_users(frame.f_code.co_filename):
        found.append(frame)
    return found


def running_objects() -> list[Any]:
    """Each whose method is running, a library's too, from the innermost out."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(sys._getframe()))
    return list({id(each): each for each in owners}.values())


def running(method: Any) -> list[Any]:
    """The objects on which a method is running."""
    stack = traceback.walk_stack(sys._getframe())
    return [frame.f_locals["self"] for frame, _ in stack if frame.f_code is method.__code__]


def is_in_constructor() -> bool:
    """A module's, whoever wrote it."""
    calls = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code.co_name == "__init__")
    return any(is_module(frame.f_locals.get("self")) for frame in calls)


def running_trainer() -> Mapping[str, Any]:
    """The attributes of Hugging Face's Trainer, if one is running."""
    running = map(attributes, running_objects())
    return next((own for own in running if "eval_dataset" in own and "accelerator" in own), {})


def site_of(frame: FrameType) -> Site:
    return Site(_absolute(frame.f_code.co_filename), frame.f_lineno)


@cache
def definition(code: CodeType) -> tuple[str, Any]:
    """The file of one of the user's functions, and its syntax. A lambda has none."""
    file = _absolute(code.co_filename)
    defined = (each for each in ast.walk(tree_of(file)) if isinstance(each, FUNCTIONS))
    own = (each for each in defined if code.co_firstlineno == (*each.decorator_list, each)[0].lineno)
    return file, next(own, None)


@cache
def bodies(code: CodeType) -> list[Any]:
    """The syntax of any function, if it is the user's. A lambda can't be told from the others on its line."""
    if not is_users(code.co_filename):
        return []
    file, body = definition(code)
    lambdas = (each for each in ast.walk(tree_of(file)) if isinstance(each, ast.Lambda) and code.co_name == "<lambda>")
    return [body] if body else [each for each in lambdas if each.lineno == code.co_firstlineno]


def _absolute(file: str) -> str:
    return os.path.abspath(file)  # noqa: PTH100 (a link keeps its name)


def site() -> Site | None:
    """The innermost line of the user's that is running."""
    return next(map(site_of, reversed(frames())), None)


def mentions(pattern: str) -> list[Site]:
    """The lines that match, in the user's files that are running. They tell of what a few steps would not reach."""
    return _matching(pattern, dict.fromkeys(site_of(frame).file for frame in frames()))


def anywhere(pattern: str) -> list[Site]:
    """Likewise, in any of the user's that has been loaded."""
    return _matching(pattern, own_files())


def _matching(pattern: str, files: Iterable[str]) -> list[Site]:
    lines = ((Site(file, number), text) for file in files for number, text in enumerate(linecache.getlines(file), 1))
    return [site for site, text in lines if re.search(pattern, text.partition("#")[0])]


def is_ahead(site: Site) -> bool:
    """Whether a running function of the user's has yet to come to that line."""
    running = (frame for frame in frames() if site_of(frame).file == site.file and frame.f_lineno < site.line)
    return any(site.line <= (line or 0) for frame in running for _, line in dis.findlinestarts(frame.f_code))


def own_files() -> list[str]:
    """Each of the user's that has been loaded."""
    files = {str(getattr(module, "__dict__", {}).get("__file__")) for module in list(sys.modules.values())}
    files |= {frame.f_code.co_filename for frame in frames()}
    return sorted({_absolute(file) for file in files if file.endswith(".py") and is_users(file)})


@cache
def own_sources() -> list[bytes]:
    return [Path(file).read_bytes() for file in own_files()]


def is_own_function(function: Any) -> bool:
    """Under any decorators."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return bool(code and is_users(code.co_filename))


def is_own_class(kind: type) -> bool:
    return any(is_users(each.__code__.co_filename) for each in vars(kind).values() if type(each) is FunctionType)


@cache
def tree_of(file: str) -> ast.Module:
    return ast.parse(Path(file).read_bytes())


def around(site: Site) -> list[ast.stmt]:
    return variables.around(tree_of(site.file), site.line)


def loops_around(site: Site) -> list[ast.stmt]:
    """Within its function."""
    return [each for each in variables.in_own_function(around(site)) if isinstance(each, variables.LOOPS)]


def name_of(module: Any, running: list[FrameType]) -> str | None:
    """The simplest expression for a module in the first frame, such as `model`, `system.encoder` or `nets["critic"]`.

    Of two variables, the one that the running lines use is taken. With other options, the other may be a copy.
    """
    names, frame = [], running[0]
    statements = (each for site in map(site_of, running) for each in around(site)[-1:])
    used = {node.id for each in statements for node in ast.walk(each) if isinstance(node, ast.Name)}
    for expression, held in modules_in(frame).items():
        names += [expression + way(held, path) for path, part in held.named_modules() if part is module]
    # A function's own variables come first, and `self` most of all. A global may be shorter, but fits only one call.
    for preferred in (frame.f_locals, ["self"]):
        names = [name for name in names if re.split(r"\W", name)[0] in preferred] or names
    return min(names, key=lambda name: (len(re.findall(r"[.\[]", name)), name not in used, len(name)), default=None)


def modules_in(frame: FrameType) -> dict[str, Any]:
    """Those that its variables are or hold, by their expressions."""
    named = ((name, value) for name, value in {**frame.f_globals, **frame.f_locals}.items() if name.isidentifier())
    return {text: held for name, value in named for text, held in _holdings(name, value) if is_module(held)}


def attributes(value: Any) -> Mapping[str, Any]:
    """An object's own. No `__getattr__` is asked."""
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def is_module(value: Any) -> bool:
    return issubclass(type(value), sys.modules["torch"].nn.Module)  # isinstance would wake a lazy proxy


def has_weights(module: Any) -> bool:
    return next(iter(module.parameters()), None) is not None


def _holdings(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    yield name, value
    kind = type(value)
    if kind in (list, tuple) and len(value) <= _MOST_ITEMS:
        yield from ((f"{name}[{position}]", item) for position, item in enumerate(value))
    elif kind is dict and len(value) <= _MOST_ITEMS:
        yield from ((f"{name}[{key!r}]", item) for key, item in value.items() if isinstance(key, (str, int)))
    elif not is_module(value) and not issubclass(kind, (type, type(sys))):
        yield from ((f"{name}.{key}", item) for key, item in list(attributes(value).items()) if _is_attribute(key))


def way(whole: Any, path: str) -> str:
    """To one of a module's parts, as Python writes it."""
    text, nn = "", sys.modules["torch"].nn
    for key in filter(None, path.split(".")):
        if isinstance(whole, nn.ModuleDict):
            text += f"[{key!r}]"
        elif key.isdigit():
            text += f"[{key}]"
        else:
            text += f".{key}" if _is_attribute(key) else f".get_submodule({key!r})"
        whole = whole._modules[key]
    return text


def _is_attribute(key: object) -> bool:
    return isinstance(key, str) and key.isidentifier() and not keyword.iskeyword(key)
