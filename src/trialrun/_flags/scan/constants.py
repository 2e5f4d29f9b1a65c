"""Top-level constants as flags: `batch_size = 25`, `LR: float = 1e-3`."""

from __future__ import annotations

import ast
import operator
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from trialrun._flags.flag import Flag
from trialrun._flags.nested import Keys, dotted
from trialrun._values.conversion import to_jsonable

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
}
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)
_KINDS = {"int": "int", "float": "float", "bool": "bool", "str": "str", "list": "list"}


class Constant(NamedTuple):
    flag: Flag
    node: ast.expr  # its value
    keys: Keys  # the global's name, and then the keys or attributes within it
    is_updated: bool = False  # from its own value, as by `lr *= 4`


def literal(node: ast.expr, known: Mapping[str, Any] | None = None) -> Any:
    """The value of a literal, of arithmetic on literals, or of a `known` name; or a ValueError."""
    if isinstance(node, ast.Name) and known and node.id in known:
        return known[node.id]
    try:
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            left, right = literal(node.left, known), literal(node.right, known)
            small = not isinstance(node.op, ast.Pow) or (abs(right) <= 64 and abs(left) < 2**64)
            if small and {type(left), type(right)} <= {int, float}:
                return _OPERATORS[type(node.op)](left, right)
        return ast.literal_eval(node)
    except (TypeError, ArithmeticError, RecursionError):
        raise ValueError from None


def is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and "'__main__'" in ast.dump(node.test)


def find_constants(tree: ast.Module) -> tuple[dict[str, Constant], set[str]]:
    """The constants that are flags, and the names that are excluded because they are reassigned."""
    bound, updated = bindings(tree)
    constants = {}
    rebound = set()
    for name, node, annotation in assignments(tree.body):
        constant = as_constant((name,), node, annotation)
        if constant is None:
            continue
        value = constant.flag.default
        # With `lr *= 0.5` the first value is a setting; `total += x` from zero is a counter.
        is_state = name in updated and (not value or (value == -1 and _is_set_in_loop(name, tree)))
        if bound[name] > 1 or is_state:
            rebound.add(name)
        else:
            constants[name] = constant._replace(is_updated=name in updated)
    return constants, rebound


def as_constant(keys: Keys, node: ast.expr, annotation: ast.expr | None) -> Constant | None:
    try:
        value = literal(node)
    except ValueError:
        return None
    if any(key.startswith("_") for key in keys) or not _is_setting(value):
        return None
    return Constant(_annotated(dotted(keys), to_jsonable(value), annotation), node, keys)


def last_name(node: ast.AST | None) -> str:
    return str(getattr(node, "id", getattr(node, "attr", "")))


def _is_set_in_loop(name: str, tree: ast.Module) -> bool:
    loops = (node for node in ast.walk(tree) if isinstance(node, ast.For | ast.While))
    names = (node for loop in loops for node in ast.walk(loop) if isinstance(node, ast.Name))
    return any(node.id == name and isinstance(node.ctx, ast.Store) for node in names)


def _is_setting(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and len(value) <= 100 and all(map(_is_setting, value))
    if isinstance(value, str):
        return len(value) <= 500 and "\n" not in value
    return value is None or isinstance(value, int | float)


def _annotated(name: str, value: Any, annotation: ast.expr | None) -> Flag:
    flag = Flag.like(name, value, "constant")
    if annotation is None:
        return flag
    words = ast.unparse(annotation).lower()
    for mark in "[]|,.'":
        words = words.replace(mark, " ")
    kinds = [_KINDS[word] for word in words.replace("tuple", "list").split() if word in _KINDS]
    if not kinds:
        return flag
    flag = flag._replace(untyped=False)
    if kinds[0] == "list":
        item = kinds[1] if len(kinds) > 1 else flag.item
        return flag._replace(kind="list", item=item)
    if "float" in kinds:
        return flag._replace(kind="float")
    return flag._replace(kind=kinds[0])


def assignments(body: list[ast.stmt]) -> Iterator[tuple[str, ast.expr, ast.expr | None]]:
    for statement in body:
        match statement:
            case ast.If() if is_main_guard(statement):
                yield from assignments(statement.body)
            case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
                yield name, value, statement.annotation
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                yield name, value, None
            case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=values)):
                for target, value in zip(names, values, strict=False):
                    if isinstance(target, ast.Name) and len(names) == len(values):
                        yield target.id, value, None


def bindings(tree: ast.Module) -> tuple[Counter[str], set[str]]:
    """How often each global is assigned afresh, and which are updated from their own value."""
    bound: Counter[str] = Counter()
    updated: set[str] = set()

    def visit(node: ast.AST, visible: set[str] | None) -> None:
        if isinstance(node, _SCOPES):
            declared = (n.names for n in ast.walk(node) if isinstance(n, ast.Global))
            visible = {name for names in declared for name in names}
            if not visible:
                return
        match node:
            case ast.AugAssign(target=ast.Name(id=name)):
                own = True
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                own = any(isinstance(n, ast.Name) and n.id == name for n in ast.walk(value))
            case ast.Name(id=name, ctx=ast.Store()):
                own = False
            case _:
                for child in ast.iter_child_nodes(node):
                    visit(child, visible)
                return
        if visible is None or name in visible:
            if own:
                updated.add(name)
            else:
                bound[name] += 1

    visit(tree, None)
    return bound, updated
