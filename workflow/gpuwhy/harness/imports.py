"""Act on a library just after the program has imported it, so that gpuwhy imports nothing before the program would."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

_WAITING: dict[str, list[Callable[[Any], object]]] = {}


def after_import(name: str, act: Callable[[Any], object]) -> None:
    """`act` is given the module: at once, if it is there already."""
    if name in sys.modules:
        act(sys.modules[name])
        return
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    _WAITING.setdefault(name, []).append(act)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _WAITING:
            return None
        others = (each for each in sys.meta_path if each is not _Finder and hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._inner
        self._inner.exec_module(module)
        for act in _WAITING.pop(name, ()):
            act(sys.modules[name])
