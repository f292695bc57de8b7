"""Load kernel rules from a user's Python files."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from gpuwhy.analysis.kernel.rules import NAMES
from gpuwhy.analysis.kernel.rules.rule import Found, Rule, Share
from gpuwhy.analysis.timeline.causes import NAMES as TIMELINE_NAMES
from gpuwhy.errors import GpuwhyError, suggest


def load(paths: Sequence[Path]) -> list[Rule]:
    """A rule's cause is its file's name. Its parents are shipped rules, or the user's earlier ones."""
    rules: list[Rule] = []
    for path in paths:
        known = [*NAMES, *(rule.cause for rule in rules)]
        if not path.is_file():
            raise GpuwhyError(f"{path}: no such file; give a Python file that holds a kernel rule")
        if path.stem in (*known, *TIMELINE_NAMES):
            raise GpuwhyError(f'{path}: there is already a cause "{path.stem}"; rename the file')
        with blamed_on(path):
            module = _run(path)
            if lacking := [name for name in ("NEEDS", "FIX", "apply") if not hasattr(module, name)]:
                raise GpuwhyError(f"{path}: a rule needs NEEDS, FIX and apply(kernel, parents); add {lacking[0]}")
            lists = "NEEDS", "SAVING_NEEDS", "PARENTS"
            if text := [name for name in lists if isinstance(getattr(module, name, ()), str)]:
                raise GpuwhyError(f"{path}: {text[0]} is one string; make it a list of names")
            rule = Rule.of(module, path.stem, path)
            if not all(isinstance(words, str) for words in (rule.fix, *rule.watch, *rule.watch.values())):
                raise GpuwhyError(f"{path}: FIX must be a sentence, and WATCH must map metrics to up or down")
            if unknown := next((parent for parent in rule.parents if parent not in known), None):
                raise GpuwhyError(f'{path}: there is no earlier rule "{unknown}"; {suggest(unknown, known)}')
        rules.append(rule)
    return rules


def _run(path: Path) -> ModuleType:
    """From the source each time: cached bytecode can miss a quick edit, and would litter the user's folder."""
    module = sys.modules[f"gpuwhy_rule_{path.stem}"] = ModuleType(f"gpuwhy_rule_{path.stem}")
    module.__file__ = str(path)
    if (folder := str(path.parent.absolute())) not in sys.path:
        sys.path.append(folder)
    exec(compile(path.read_bytes(), str(path), "exec"), module.__dict__)
    return module


def checked(found: object) -> Found:
    if not (isinstance(found, Found) and isinstance(found.summary, str)):
        raise TypeError(f"apply must return None, or a Found with a sentence; it returned {found!r:.60}")
    if not (found.local is None or isinstance(found.local, Share)):
        raise TypeError("`local` must be a Share(value, numerator, denominator)")
    for share in (found.saving, found.local.value if found.local else None):
        if share is not None and not 0 <= share <= 1:
            raise ValueError(f"an estimate must be from 0 to 1, and this one is {share}")
    return found


@contextmanager
def blamed_on(path: Path | None) -> Iterator[None]:
    """A fault in a user's rule is bad input, and is told with its line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if path is None or isinstance(error, GpuwhyError):
            raise
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = error.lineno if isinstance(error, SyntaxError) else next(reversed(lines), None)
        hint = "; if that is a metric, list it in NEEDS" if isinstance(error, KeyError) else ""
        where = f"{path}:{line}" if line else path
        raise GpuwhyError(f"{where}: the rule failed with {type(error).__name__}: {error}{hint}") from None
