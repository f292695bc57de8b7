"""What ends a stream. A short reading never gets there, so this goes by its source and by what its library keeps."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from typing import Any

from gpuwhy.harness.steps import places
from gpuwhy.harness.steps.fetching import Fetching
from gpuwhy.harness.steps.variables import LOOPS

_COUNTING = re.compile(r"\b(range|islice)\(")


def is_cut(loader: Any) -> bool:
    """By Hugging Face's `take` or `skip`. Workers give as many samples then, but not the same."""
    if "datasets.iterable_dataset" not in sys.modules:
        return False
    fetching = Fetching(loader.dataset, None)
    kinds = {type(each).__name__ for values in fetching.held.values() for each in values}
    cuts_later = "_ex_iterable" in fetching.held and fetching.named & {"skip", "take"}
    return bool(cuts_later or kinds & {"SkipExamplesIterable", "TakeExamplesIterable"})


def is_counted(loader: Any) -> bool:
    """Whether it ends after some number of samples, and does not share that number out among the workers."""
    fetching = Fetching(loader.dataset, loader.worker_init_fn)
    objects = (places.attributes(each) for values in fetching.held.values() for each in values)
    if any("pipeline" in own and own.get("nsamples", 0) > 0 for own in objects):  # WebDataset's with_epoch()
        return True
    is_shared_out = any("num_workers" in ast.unparse(each) for each in fetching.functions)
    return not is_shared_out and any(map(_counts, fetching.functions))


def _counts(function: Any) -> bool:
    loops = [loop for loop in _outermost_loops(function) if any(isinstance(n, ast.Yield) for n in ast.walk(loop))]
    sources: list[ast.AST] = [loop.iter for loop in loops if isinstance(loop, ast.For)]
    if function.name == "__iter__":
        handed_on = (each for each in function.body if isinstance(each, (ast.Return, ast.Expr)))
        sources += [each for each in handed_on if isinstance(each, ast.Return) or isinstance(each.value, ast.YieldFrom)]
    return any(_COUNTING.search(ast.unparse(each)) for each in sources) or any(map(_has_limit, loops))


def _has_limit(loop: Any) -> bool:
    """As in `while given < most`, and in `if given >= most: break`."""
    inner = {node for each in _outermost_loops(loop) for node in ast.walk(each)}
    tests = [loop.test] if isinstance(loop, ast.While) else []
    for node in (each for each in ast.walk(loop) if isinstance(each, ast.If)):
        ends = ast.Return if node in inner else (ast.Return, ast.Break)
        tests += [node.test] * isinstance(node.body[-1], ends)
    return any(isinstance(n, (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq)) for each in tests for n in ast.walk(each))


def _outermost_loops(code: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(code):
        yield from [node] if isinstance(node, LOOPS) else _outermost_loops(node)
