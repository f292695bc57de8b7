"""Which variables some statements read and assign, and what the code around them may do with those.

Where the syntax can't tell, it is assumed that a variable is read, and that a gradient flows through it.
"""

from __future__ import annotations

import ast
import math
import re
import symtable
from collections.abc import Container, Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
_COMPREHENSIONS = ("genexpr", "listcomp", "setcomp", "dictcomp")
_NO_GRADIENT = re.compile(r".*\.(item|tolist|numpy|detach|argmax|size)|float|int|bool|len")
_CHOICES = ("If", "IfExp", "BoolOp", "While", "Match")  # by name, since Python 3.9 has no `match`
COLLECTING = ("append", "extend", "insert", "add", "update")


def read(statement: ast.stmt) -> list[str]:
    """By an assignment or a `return`, in their order. The variables of a comprehension are its own."""
    assert isinstance(statement, (ast.Assign, ast.AugAssign, ast.Return)) and statement.value
    tables = _tables(f"lambda: ({ast.unparse(statement.value)})", "eval")
    free = {each.get_name() for table in tables for each in table.get_symbols() if each.is_global()}
    names = [each for each in ast.walk(statement.value) if isinstance(each, ast.Name) and each.id in free]
    names.sort(key=lambda name: (name.lineno, name.col_offset))
    return list(dict.fromkeys(assigned(statement) * isinstance(statement, ast.AugAssign) + [n.id for n in names]))


def assigned(node: ast.AST) -> list[str]:
    """Or changed in part, as `self` is by `self.last = loss`."""
    targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
    return [each.id for target in filter(None, targets) for each in ast.walk(target) if isinstance(each, ast.Name)]


def bound(code: ast.AST) -> Iterator[str]:
    for node in ast.walk(code):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, (*FUNCTIONS, ast.ClassDef)) and node is not code:
            yield node.name


def unused(name: str, taken: Container[str]) -> str:
    """With as many underscores after it as that takes."""
    while name in taken:
        name += "_"
    return name


def last_name(node: ast.AST) -> str:
    """Of a variable, or of an attribute."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def function_depth(around: list[ast.stmt]) -> int:
    """How many of the statements around a line lead up to its own function, with that. 0 outside any."""
    return max((at + 1 for at, each in enumerate(around) if isinstance(each, FUNCTIONS)), default=0)


def in_own_function(around: list[ast.stmt]) -> list[ast.stmt]:
    """Of the statements around a line, those inside its own function."""
    return around[function_depth(around) :]


def shared(text: str) -> set[str]:
    """The variables that some function takes from around it."""
    functions = (each for each in _tables(text, "exec")[1:] if each.get_name() not in _COMPREHENSIONS)
    return {name.get_name() for each in functions for name in each.get_symbols() if name.is_global() or name.is_free()}


def declared(tree: ast.AST) -> set[str]:
    """The variables that any call may set."""
    return {name for node in ast.walk(tree) if isinstance(node, (ast.Global, ast.Nonlocal)) for name in node.names}


def read_elsewhere(scope: ast.AST, statements: list[ast.stmt]) -> set[str]:
    found = declared(scope)
    for node, own in _elsewhere(scope, statements, set()):
        names = (each for part in _parts(node) for each in ast.walk(part) if isinstance(each, ast.Name))
        is_added_to = isinstance(node, ast.AugAssign)
        found |= {each.id for each in names if is_added_to or not isinstance(each.ctx, ast.Store)} - own
    return found


def read_sometimes(tree: ast.AST, line: int, functions: set[str]) -> set[str]:
    """By later code that need not run each time that a line does. Not those that the line itself sets anew.

    Any of the `functions` may hold such code, except those that the line itself calls.
    """
    statements = around(tree, line)
    scope = next((each for each in reversed(statements) if isinstance(each, FUNCTIONS)), tree)
    later = [node for node in ast.walk(scope) if isinstance(node, (ast.stmt, ast.expr)) and node.lineno > line]
    skip = min((node.lineno for node in later if isinstance(node, (ast.Continue, ast.Return))), default=math.inf)
    choices = (node for node in later if type(node).__name__ in _CHOICES)
    calls = [(node, ast.unparse(node.func).split(".")[-1]) for node in ast.walk(scope) if isinstance(node, ast.Call)]
    others = functions - {name for node, name in calls if holds(node, line)}
    handed = (node for node, name in calls if node.lineno > line and name in others)
    parts = [*choices, *handed, *(node for node in later if node.lineno > skip)]
    names = {each.id for part in parts for each in ast.walk(part) if isinstance(each, ast.Name)}
    return names - {name for each in statements[-1:] if isinstance(each, ast.Assign) for name in bound(each)}


def trained_on(scope: ast.AST, statements: list[ast.stmt], inputs: list[str]) -> set[str]:
    """Those whose gradients a backward pass may need, here or in a caller, or after the statements' next turn."""
    results = {name for each in statements for name in assigned(each)}
    flows = [
        (node, {name for part in _parts(node) for name in _carried(part)} - (own & results))
        for node, own in _elsewhere(scope, statements, set())
    ]
    ends = [names for node, names in flows if any("backward" in name for name in _called(node))]
    ends = ends or [names for node, names in flows if isinstance(node, ast.Return)]
    found, before = set(inputs).union(*ends), set[str]()
    while found != before:
        before = set(found)
        for node, names in flows:
            is_collected = isinstance(node, ast.Expr) and not set(_called(node)).isdisjoint(COLLECTING)
            if found & (names - results if is_collected else set(assigned(node))):
                found |= names
    return found


def all_blocks(tree: ast.AST) -> Iterator[list[ast.stmt]]:
    return (block for node in ast.walk(tree) for block in blocks(node))


def blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    lists = (value for _, value in ast.iter_fields(node) if isinstance(value, list))
    return (each for each in lists if each and isinstance(each[0], ast.stmt))


def around(tree: ast.AST, line: int) -> list[ast.stmt]:
    """The statements that hold a line, from the outermost in."""
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt) and holds(node, line)]


def holds(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)


def _elsewhere(node: ast.AST, statements: list[ast.stmt], own: set[str]) -> Iterator[tuple[ast.AST, set[str]]]:
    """Each other statement, with what its block has assigned before it, as where a validation has its own logits."""
    yield node, own
    for clause in (each for each in ast.iter_child_nodes(node) if any(blocks(each)) and not isinstance(each, ast.stmt)):
        yield from _elsewhere(clause, statements, own)
    for block in blocks(node):
        so_far, is_apart = own, not any(holds(each, statements[0].lineno) for each in block)
        for statement in (each for each in block if each not in statements):
            yield from _elsewhere(statement, statements, so_far)
            if is_apart and isinstance(statement, ast.Assign):
                so_far = so_far.union(*map(bound, statement.targets))


def _parts(node: ast.AST) -> list[ast.AST]:
    """Of a statement, all but the blocks in it."""
    return [each for each in ast.iter_child_nodes(node) if not (isinstance(each, ast.stmt) or any(blocks(each)))]


def _called(node: ast.AST) -> list[str]:
    calls = (each for part in _parts(node) for each in ast.walk(part) if isinstance(each, ast.Call))
    return [ast.unparse(each.func).rpartition(".")[2] for each in calls]


def _carried(node: ast.AST) -> Iterator[str]:
    """The variables of an expression whose gradients it keeps."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        yield node.id
    ends = isinstance(node, ast.Call) and _NO_GRADIENT.fullmatch(ast.unparse(node.func))
    if not (ends or isinstance(node, (ast.Compare, ast.JoinedStr))):
        for child in ast.iter_child_nodes(node):
            yield from _carried(child)


def _tables(text: str, mode: str) -> list[symtable.SymbolTable]:
    tables = [symtable.symtable(text, "", mode)]
    for table in tables:
        tables += table.get_children()
    return tables


def ends_line(statement: ast.stmt, last_line: bytes) -> bool:
    """Only a semicolon or a comment may follow it."""
    return last_line[statement.end_col_offset :].lstrip(b"; \t").strip()[:1] in (b"", b"#")
