"""What workers do to a whole pass over a stream. A short reading can't show that, so this goes by its source."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from typing import Any

from gpuwhy.harness.steps import places
from gpuwhy.harness.steps.fetching import Fetching
from gpuwhy.harness.steps.variables import FUNCTIONS, LOOPS, last_name

_ENDLESS = re.compile(r"while (True|1):|(?<![\w.])(itertools\.)?(count|cycle|repeat)\(|def __next__")
_SHUFFLES = re.compile(
    r"((np|numpy)\.)?random\.(shuffle|sample|permutation)\(|torch\.randperm\((?!.*generator)|[\w.]*(default_rng|Random)\(\)"
)
_SPLIT_BY_LIBRARY = frozenset(("_ex_iterable", "pipeline"))  # attributes of Hugging Face's streams, and of WebDataset's
_LONGER = (
    "workers would make each epoch several times as long, since each would give as many samples as {} gives now. "
    "Share them out by `get_worker_info()`"
)
_COMPARISONS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq)


def is_cut(loader: Any) -> bool:
    """By Hugging Face's `take` or `skip`. Workers give as many samples then, but not the same."""
    if "datasets.iterable_dataset" not in sys.modules:
        return False
    fetching = Fetching(loader.dataset, None)
    kinds = {type(each).__name__ for values in fetching.held.values() for each in values}
    cuts_later = "_ex_iterable" in fetching.held and fetching.named & {"skip", "take"}
    return bool(cuts_later or kinds & {"SkipExamplesIterable", "TakeExamplesIterable"})


def harm(loader: Any, was_counted: bool) -> str | None:
    """A stream that `was_counted` has been read to its end, though with the same seed in each worker."""
    fetching, name = Fetching(loader.dataset, loader.worker_init_fn), type(loader.dataset).__name__
    held, functions = [each for values in fetching.held.values() for each in values], fetching.functions
    longer = None if was_counted else _LONGER.format(name)
    if any("pipeline" in own and (own.get("nsamples") or 0) > 0 for own in map(places.attributes, held)):
        return longer  # WebDataset's with_epoch()
    is_own = any(each.name in ("__iter__", "__next__") for each in functions if isinstance(each, FUNCTIONS))
    if not is_own or any(type(each).__name__ == "ShardingFilterIterDataPipe" for each in held):
        return None
    text, shared = "\n".join(map(ast.unparse, functions)), _from_worker_count(functions)
    if longer and any(shared.isdisjoint(limit) for function in functions for limit in _limits(function)):
        return longer
    if _ENDLESS.search(text):
        return None
    if "num_workers" not in text and all(_SPLIT_BY_LIBRARY.isdisjoint(places.attributes(each)) for each in held):
        return longer
    if any(_shuffles_before_split(function, shared) for function in functions):
        return (
            f"workers would repeat some samples and drop others, since each would shuffle {name} in its own way before "
            "it takes its part. Take the part first, and shuffle that"
        )
    return None


def _from_worker_count(functions: list[ast.AST]) -> set[str]:
    """The names whose values depend on it. An index of the whole stream counts, where it picks a worker's part."""
    flows: list[tuple[set[str], set[str]]] = []  # from, to
    for function, node in ((each, node) for each in functions for node in ast.walk(each)):
        if isinstance(node, ast.Assign):
            flows.append((_names(node.value), {name for each in node.targets for name in _names(each)} - {"self"}))
        elif isinstance(node, ast.For) and _is_over_range(node):
            flows.append((_names(node.iter), _names(node.target)))
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
            flows.append((_names(node.right), {last_name(node.left)} - {""}))
        elif isinstance(node, ast.Return):
            flows.append((_names(node), {getattr(function, "name", "return")}))
    found = {"num_workers"}
    while new := {name for sources, targets in flows if sources & found for name in targets} - found:
        found |= new
    return found


def _limits(function: Any) -> Iterator[set[str]]:
    """The names in each expression that ends it after some number of samples."""
    loops: list[Any] = [loop for loop in _outermost_loops(function) if _yields(loop)]
    handing_on = (ast.YieldFrom, ast.Assign, *[ast.Return] * (function.name == "__iter__"))
    sources = [getattr(node, "value", None) for node in ast.walk(function) if isinstance(node, handing_on)]
    for source in (*sources, *(getattr(loop, "iter", None) for loop in loops)):
        if isinstance(source, ast.Call) and last_name(source.func) == "islice" and len(source.args) == 2:
            yield _names(source.args[1])
    tests = [node.test for node in ast.walk(function) if isinstance(node, ast.If) and _stops(node.body[-1])]
    for loop in loops:
        inner = {node for each in _outermost_loops(loop) for node in ast.walk(each)}
        if _is_over_range(loop) and any(isinstance(node, ast.Yield) for node in set(ast.walk(loop)) - inner):
            yield _names(loop.target) | _names(loop.iter)
        tests += [loop.test] if isinstance(loop, ast.While) else []
        for node in (each for each in ast.walk(loop) if isinstance(each, ast.If)):
            tests += [node.test] * isinstance(node.body[-1], ast.Return if node in inner else (ast.Return, ast.Break))
    yield from (_names(test) for test in tests if any(isinstance(node, _COMPARISONS) for node in ast.walk(test)))


def _shuffles_before_split(function: ast.AST, shared: set[str]) -> bool:
    """With a generator that each worker has seeded differently."""
    parts = (node for node in ast.walk(function) if isinstance(node, (ast.Slice, ast.Compare)))
    split = min((node.lineno for node in parts if _names(node) & shared and "None" not in ast.unparse(node)), default=0)
    earlier = (node for node in ast.walk(function) if isinstance(node, ast.Call) and node.lineno <= split)
    calls = list(map(ast.unparse, earlier))
    return any(map(_SHUFFLES.match, calls)) and not any("seed(" in call for call in calls)


def _names(code: ast.AST) -> set[str]:
    return set(map(last_name, ast.walk(code))) - {""}


def _is_over_range(loop: ast.AST) -> bool:
    return isinstance(loop, ast.For) and ast.unparse(loop.iter).startswith("range(")


def _yields(code: ast.AST) -> bool:
    return any(isinstance(node, (ast.Yield, ast.YieldFrom)) for node in ast.walk(code))


def _stops(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Raise) and "StopIteration" in _names(statement)


def _outermost_loops(code: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(code):
        yield from [node] if isinstance(node, LOOPS) else _outermost_loops(node)
