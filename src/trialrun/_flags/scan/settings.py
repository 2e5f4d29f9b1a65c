"""Top-level dicts, classes and dataclasses of settings as flags: `config.lr`, `CFG.lr`."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from trialrun._flags.nested import Keys, dotted
from trialrun._flags.scan.constants import Constant, as_constant, assignments, bindings, last_name

MOST_SETTINGS = 300  # a larger dict is data

# Calls whose keywords are settings.
_CONTAINERS = re.compile(r"(?i).*(dict|namespace|config|arguments|args|params|settings)|munch|box")
_BASES = ("object", "BaseModel", "NamedTuple")
_LOOPS = (ast.For, ast.While)

_Entry = tuple[Keys, ast.expr, ast.expr | None]  # the keys, the value, and its annotation


def find_settings(tree: ast.Module, users: Sequence[ast.Module] = ()) -> dict[str, Constant]:
    """`users` are other modules that import from `tree`."""
    classes = {each.name: each for each in tree.body if isinstance(each, ast.ClassDef)}
    tops = [(n, v) for n, v, _ in assignments(tree.body) if isinstance(v, ast.Dict | ast.Call)]
    entries = [e for name, value in tops for e in _of_value(value, (name,), classes.keys())]
    if not (entries or classes):
        return {}
    nodes = [node for each in (tree, *users) for node in ast.walk(each)]
    aliases: dict[str, str] = {}
    for name in classes:
        calls = [n for n in nodes if isinstance(n, ast.Call) and last_name(n.func) == name]
        # A class with one instance goes by that instance's name, as it does in the script.
        root = next((n for n, value in tops if [value] == calls), name)
        aliases[root] = name
        entries += _of_class(classes[name], root, calls, classes, nodes)
    bound, _ = bindings(tree)
    state = set(_stored_in_loops(nodes))
    roots = [keys[0] for keys, _, _ in entries]
    found = {}
    for keys, value, annotation in entries:
        root = keys[0]
        if bound[root] > 1 or roots.count(root) > MOST_SETTINGS or {keys, keys[:-1]} & state:
            continue
        constant = as_constant(keys, value, annotation)
        if constant is None:
            continue
        flag = constant.flag
        class_name = aliases.get(root, root)
        if class_name != root:
            flag = flag._replace(aliases=(dotted((class_name, *keys[1:])),))
        found[flag.name] = constant._replace(flag=flag)
    return found


def _of_value(node: ast.expr, keys: Keys, classes: Iterable[str]) -> Iterator[_Entry]:
    pairs: list[tuple[Any, ast.expr]] = []
    if isinstance(node, ast.Dict):
        pairs = [
            (getattr(k, "value", None), v) for k, v in zip(node.keys, node.values, strict=True)
        ]
    elif isinstance(node, ast.Call) and (
        last_name(node.func) in classes or _CONTAINERS.fullmatch(last_name(node.func))
    ):
        pairs = [(each.arg, each.value) for each in node.keywords]
        for argument in node.args:
            if isinstance(argument, ast.Dict):
                yield from _of_value(argument, keys, classes)
    elif keys[1:]:
        yield keys, node, None
    # What comes before `**others` may be replaced by them.
    start = max((at + 1 for at, (key, _) in enumerate(pairs) if key is None), default=0)
    if not all(isinstance(key, str) and re.fullmatch(r"[\w-]+", key) for key, _ in pairs[start:]):
        return
    if isinstance(node, ast.Dict):  # in a call, a keyword cannot be given twice
        pairs = pairs[start:]
    for key, value in pairs:
        if key is not None:
            yield from _of_value(value, (*keys, key), classes)


def _of_class(
    node: ast.ClassDef,
    root: str,
    calls: list[ast.Call],
    classes: dict[str, ast.ClassDef],
    nodes: list[ast.AST],
) -> Iterator[_Entry]:
    """Its defaults, less those that a call or a subclass replaces."""
    replaced = {each.arg for call in calls for each in call.keywords}
    heirs = [
        each
        for each in nodes
        if isinstance(each, ast.ClassDef) and node.name in map(last_name, each.bases)
    ]
    is_used = any(last_name(each) == node.name for each in nodes)
    if not is_used or not _holds_settings(node, classes):
        return
    if None in replaced or any(call.args for call in calls):
        return
    replaced |= {keys[0] for heir in heirs for keys, _, _ in _attributes(heir)}
    for keys, value, annotation in _attributes(node):
        if keys[0] in replaced:
            continue
        for inner_keys, inner, _ in _of_value(value, (root, *keys), classes):
            if inner is value:
                yield inner_keys, inner, annotation
            else:
                yield inner_keys, inner, None


def _holds_settings(node: ast.ClassDef, classes: dict[str, ast.ClassDef]) -> bool:
    """A model or a data set has a base class, or else methods and no name that says otherwise."""
    others = {name: each for name, each in classes.items() if each is not node}
    for base in map(last_name, node.bases):
        if base not in _BASES and not (base in others and _holds_settings(others[base], others)):
            return False
    methods = (each.name for each in node.body if isinstance(each, ast.FunctionDef))
    is_named = re.search(r"(?i)conf|cfg|param|setting|arg|opt(ion)?s?$|hyper", node.name)
    return bool(is_named) or set(methods) <= {"__post_init__"}


def _attributes(node: ast.ClassDef) -> Iterator[_Entry]:
    found: dict[str, _Entry] = {}
    for name, value, annotation in assignments(node.body):
        if isinstance(value, ast.Call) and last_name(value.func).lower() == "field":
            defaults = (k.value for k in value.keywords if str(k.arg).startswith("default"))
            value = next(defaults, value)
            if isinstance(value, ast.Lambda):
                value = value.body
        found[name] = (name,), value, annotation
    for method in node.body:
        if isinstance(method, ast.FunctionDef) and method.name == "__init__":
            for statement in method.body:
                match statement:
                    case ast.Assign(targets=[ast.Attribute(ast.Name("self"), name)], value=value):
                        found[name] = (name,), value, None
    yield from found.values()
    for inner in node.body:
        if isinstance(inner, ast.ClassDef) and not inner.bases:
            for keys, value, annotation in _attributes(inner):
                yield (inner.name, *keys), value, annotation


def _stored_in_loops(nodes: list[ast.AST]) -> Iterator[Keys]:
    """Results, such as `best["loss"]`. For `totals[name] += x`, the keys of the dict itself."""
    for loop in (node for node in nodes if isinstance(node, _LOOPS)):
        for node in ast.walk(loop):
            if isinstance(node, ast.Assign):
                for target in node.targets:
                    keys = _keys_of(target)
                    if len(keys) > 1 and None not in keys:
                        yield keys
            elif isinstance(node, ast.AugAssign):
                keys = _keys_of(node.target)
                if None in keys:
                    yield keys[: keys.index(None)]


def _keys_of(node: ast.expr) -> Keys:
    match node:
        case ast.Attribute(value=owner, attr=key) | ast.Subscript(owner, ast.Constant(key)):
            return *_keys_of(owner), key
        case ast.Subscript(value=owner):
            return *_keys_of(owner), None
    return (getattr(node, "id", None),)
