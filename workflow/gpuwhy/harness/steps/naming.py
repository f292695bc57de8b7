"""Where a model's lines go in the user's source, and on what condition they run.

The expression that names the model now may later name another one, or none if the program is given other options.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Container, Sequence
from typing import Any

from gpuwhy.harness.steps import places, variables
from gpuwhy.harness.steps.variables import FUNCTIONS, LOOPS, last_name

MARK, _BARE = "has_speed_fixes", "model_without_wrapper"
_WRAPPED = "module"  # the attribute of DataParallel and the like
_MAY_BE_NONE = r"\b{0}(: [^=\n]+)? ?= ?(.* else )?None\b|\b{0} is (not )?None\b|\bif (not )?([\w.]+\.)?{0}:"
_COMPILES = r"(\b{0} =|\breturn) .*\b(torch\.compile|jit\.(script|trace))\("
_REPLICATES = r"\b(DataParallel|data_parallel)\("
_ONE_GPU = "torch.cuda.device_count() < 2"
_ONE_GPU_EACH = f"({_ONE_GPU} or torch.distributed.is_initialized())"
_GIVES_NONE = re.compile(rb"return (.* else )?None\b")


class Naming:
    def __init__(self, text: str, around: list[ast.stmt], trees: list[ast.Module]) -> None:
        """`around` holds the line that is using the model, and `trees` are those of `files_about` it."""
        self._around, self._trees = around, trees
        self._parts = _parts(whole := ast.parse(text, mode="eval").body)
        for part in (each for each in self._parts if isinstance(each, ast.Subscript)):
            part.slice = _index_in(around[-1:], part) or part.slice
        self._text = ast.unparse(whole)
        if isinstance(whole, ast.Attribute) and whole.attr == _WRAPPED:  # with one GPU, it may have no wrapper
            self._text = f'getattr({ast.unparse(whole.value)}, "{_WRAPPED}", {ast.unparse(whole.value)})'
        self._variables = {each.id for each in ast.walk(whole) if isinstance(each, ast.Name)}
        self._changers = self._functions_that_change_it()

    def named(self, lines: list[str]) -> list[str]:
        """They have {model} in the place of its name. Their own variables must not be the user's."""
        is_long = self._text.startswith("getattr(") and any("{model}" in line for line in lines)
        text, taken = "\n".join(lines), {name for tree in self._trees for name in variables.bound(tree)}
        for own in re.findall(r"^for (\w+) in", text, re.MULTILINE):
            text = re.sub(rf'(?<![\w."]){own}\b', variables.unused(own, taken), text)
        named = text.replace("{model}", _BARE if is_long else self._text).split("\n")
        return [f"{_BARE} = {self._text}"] * is_long + named

    def statement(self) -> ast.stmt | None:
        """The outermost loop in which it stays the same model, or else the statement that uses it."""
        own = variables.in_own_function(self._around)
        choices = (each for each in own if isinstance(each, LOOPS) or each is own[-1])
        return next((each for each in choices if not self._is_changed_by(each)), None)

    def once(
        self, statement: ast.stmt, lines: list[str], conditions: list[str], kind: str, recurs: bool, has_others: bool
    ) -> list[str]:
        """For lines before that statement, which must not wrap one model again and again.

        A function that `recurs` may be given any model, so there they are only for the `kind` that was checked.
        So are they where the program `has_others`, which may take turns under this name and have lines of their own.
        """
        depth = variables.function_depth(self._around)
        mark = self._mark(lines)  # before the lines are indented
        may_infer = recurs or sys.modules["torch"].is_inference_mode_enabled()
        if may_infer and any(".to(" in line for line in lines):  # weights that are changed in it can never be trained
            lines = ["with torch.inference_mode(False):", *(f"    {line}" for line in lines)]
        if not (recurs or self.is_in_loop(statement)):
            return on_condition(lines, conditions)
        is_given = recurs and not any(map(self._is_changed_by, self._around[depth - 1 : depth]))
        tests = [f'type({self._text}).__name__ == "{kind}"'] * (is_given or has_others)
        tests.append(f'not hasattr({mark.removesuffix(".__func__")}, "{MARK}")')
        return on_condition([*lines, f"{mark}.{MARK} = True"], [*conditions, *tests])

    def is_in_loop(self, statement: ast.stmt) -> bool:
        outer = self._around[variables.function_depth(self._around) : self._around.index(statement)]
        return any(isinstance(each, LOOPS) for each in outer)

    def _mark(self, lines: list[str]) -> str:
        """What shows that it has the lines. A saved model loses its wrapper, and must then lose the mark too."""
        wrapping = (f"{name}.forward = " for name in (self._text, _BARE))
        is_wrapped = any(line.startswith(start) and ".__get__(" in line for start in wrapping for line in lines)
        return f"{self._text}.forward.__func__" if is_wrapped else self._text

    def conditions(self, is_sometimes_called: bool, local: Container[str]) -> list[str]:
        """That it is there at all, as a teacher is only in some runs."""
        found, text = [], "\n".join(map(ast.unparse, self._trees))
        may_be_made_as_none = is_sometimes_called and any(map(_GIVES_NONE.search, places.own_sources()))
        for part in (each for each in self._parts if last_name(each) not in ("self", _WRAPPED)):
            name, owner = last_name(part), ast.unparse(getattr(part, "value", part))
            if isinstance(part, ast.Subscript) and isinstance(part.slice, ast.Constant):
                if isinstance(key := part.slice.value, int):
                    found += [f"len({owner}) > {key}"] * (key > 0 and ast.unparse(part) not in text)
                else:
                    found += [f"{key!r} in {owner}"] * is_sometimes_called
            elif name and is_sometimes_called and self._is_sometimes_set(part):
                scope = "locals()" if name in local else "globals()"
                found.append(f'"{name}" in {scope}' if isinstance(part, ast.Name) else f'hasattr({owner}, "{name}")')
            if name and (may_be_made_as_none or re.search(_MAY_BE_NONE.format(name), text)):
                found.append(f"{ast.unparse(part)} is not None")
        return found

    def unless_compiled(self, lines: list[str]) -> list[str]:
        """A further condition, where an option may compile or script the model. Its forward() is then no method."""
        needs_method = any("{model}.forward.__func__" in line for line in lines)
        has_option = needs_method and places.anywhere(_COMPILES.format(last_name(self._parts[-1]) or r"\w+"))
        return [f'hasattr({self._text}.forward, "__func__")'] * bool(has_option)

    @staticmethod
    def unless_replicated(lines: list[str]) -> list[str]:
        """Likewise, where more GPUs would get copies of the model. Each would call the wrapper of the first."""
        torch = sys.modules["torch"]
        if not (wrap_forward(lines) and torch.cuda.device_count() < 2 and places.anywhere(_REPLICATES)):
            return []
        return [_ONE_GPU_EACH if places.anywhere("init_process_group") else _ONE_GPU]

    def _is_sometimes_set(self, part: ast.expr) -> bool:
        """Only under an `if` that does not hold its use as well."""
        nodes = [node for tree in self._trees for node in ast.walk(tree)]
        stores = {node for node in nodes if type(node) is type(part) and last_name(node) == last_name(part)}
        stores = set(filter(_is_store, stores))
        choices = (node for node in nodes if isinstance(node, ast.If) and node not in self._around)
        return bool(stores) and stores <= {node for choice in choices for node in ast.walk(choice)}

    def _is_changed_by(self, code: ast.AST) -> bool:
        assigned = {node.id for node in ast.walk(code) if isinstance(node, ast.Name) and _is_store(node)}
        return bool(assigned & self._variables) or self._replaces_part(code, self._changers)

    def _functions_that_change_it(self) -> set[str]:
        """By name. A constructor sets only the attributes of a new object."""
        nodes = (node for tree in self._trees * (len(self._parts) > 1) for node in ast.walk(tree))
        functions = [node for node in nodes if isinstance(node, FUNCTIONS) and node.name != "__init__"]
        found: set[str] = set()
        while new := {each.name for each in functions if each.name not in found and self._replaces_part(each, found)}:
            found |= new
        return found

    def _replaces_part(self, code: ast.AST, changers: set[str]) -> bool:
        """Or picks an item by a variable, where the name has a fixed one."""
        attributes = {each.attr for each in self._parts if isinstance(each, ast.Attribute)}
        items = {last_name(each.value): each for each in self._parts if isinstance(each, ast.Subscript)}
        for node in ast.walk(code):
            own = items.get(last_name(node.value)) if isinstance(node, ast.Subscript) else None
            if own and (_is_store(node) or (_is_fixed(own) and not _is_fixed(node))):
                return True
            if isinstance(node, ast.Attribute) and node.attr in attributes and _is_store(node):
                return True
            if isinstance(node, ast.Call) and last_name(node.func) in changers:
                return True
        return False


def files_about(text: str) -> list[ast.Module]:
    """The user's that are running, or may set a part of a name. To read all of a large project would take seconds."""
    parts = "|".join(re.findall(r"(?<=\.)\w+", text))
    setting = places.anywhere(rf"\.({parts})(\[.*\])?(,.*|:.*)? ?=[^=]") if parts else []
    return list(map(places.tree_of, {site.file for site in (*map(places.site_of, places.frames()), *setting)}))


def wrap_forward(lines: list[str]) -> bool:
    return any(".forward = " in line for line in lines)


def on_condition(lines: list[str], conditions: Sequence[str]) -> list[str]:
    return [f"if {' and '.join(conditions)}:", *(f"    {line}" for line in lines)] if conditions else lines


def is_in_choice(around: list[ast.stmt]) -> bool:
    """Whether a line runs only on some condition, other than that its file is the program."""
    choices = [each for each in variables.in_own_function(around) if isinstance(each, ast.If)]
    in_line = any(isinstance(node, ast.IfExp) for each in around[-1:] for node in ast.walk(each))
    return in_line or any("__name__" not in ast.unparse(each.test) for each in choices)


def _parts(whole: ast.expr) -> list[ast.expr]:
    """`a`, `a.b` and `a.b[0]`, for the last of these."""
    return [*_parts(whole.value), whole] if isinstance(whole, (ast.Attribute, ast.Subscript)) else [whole]


def _index_in(statements: list[ast.stmt], item: ast.Subscript) -> ast.expr | None:
    """`fold`, for `models[0]`, where they pick only `models[fold]`. Working it out again must change nothing."""
    nodes = (node for each in statements for node in ast.walk(each) if isinstance(node, ast.Subscript))
    picked = {
        ast.unparse(node.slice): node.slice for node in nodes if ast.unparse(node.value) == ast.unparse(item.value)
    }
    if len(picked) != 1:
        return None
    (index,) = picked.values()
    is_plain = not any(isinstance(node, (ast.Call, ast.Slice)) for node in ast.walk(index))
    return index if is_plain and not isinstance(index, ast.Constant) else None


def _is_fixed(item: Any) -> bool:
    return isinstance(item.slice, ast.Constant)


def _is_store(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)
