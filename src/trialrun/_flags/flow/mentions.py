"""The names that a project's code mentions, whatever its statements do with them."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from trialrun._flags.flow.carriers import LOOKS, constant_key, key_of, position, variable_name
from trialrun._flags.scan.constants import is_main_guard, last_name
from trialrun._flags.scan.modules import project_modules

# With these, a flag may reach code that the project's imports do not show.
_INDIRECT = {
    *("argv", "subprocess", "system", "runpy", "import_module", "__import__", "exec", "eval"),
    *("globals", "locals", "inspect", "__main__", "pass_context", "get_current_context"),
}
_OF_SETTINGS = (".json", ".yaml", ".yml", ".toml", ".pkl")
_DECLARING = ("add_argument", "option", "argument")
_PLAIN_TYPES = ("int", "float", "str", "bool")
_PLAIN_OPTIONS = {"default", "help", "metavar", "choices", "nargs", "required", "dest", "const"}


class Mentions:
    def __init__(self, script: Path) -> None:
        self.read: set[str] = set()  # as a variable, an attribute, or a word of a text
        self.declared: set[str] = set()
        self.in_other_modules: set[str] = set()
        self.given_literals: set[str] = set()  # in lower case, from `f(lr=0.1)` or `Dropout(0.5)`
        #: By an attribute or a key: the places that assign it a literal, outside a constructor.
        self.assigned: dict[str, list[str]] = {}
        #: Whether a value that seems only to be saved may come back, from an object or a file.
        self.reads_back = False
        self._imported: set[str] = set()
        self._texts: Counter[str] = Counter()
        self._written: set[str] = set()
        trees = self._trees = project_modules(script, [script.parent])
        for path, tree in trees.items():
            if tree is None:
                continue
            names = self._scan(tree)
            self.read |= names
            for key, line in _assigned_literals(tree):
                self.assigned.setdefault(key, []).append(f"{path.name} line {line}")
            if path != script:
                self.in_other_modules |= names
        self.reads_back |= any(self._texts[name] > 1 for name in self._written)
        is_indirect = script.stem in self._imported or not _INDIRECT.isdisjoint(self.read)
        #: Whether all the code that may read a flag is among these modules.
        self.is_complete = all(trees.values()) and not is_indirect

    def is_read_only_at(self, key: str, followed: Collection[tuple[Path, int, int]]) -> bool:
        """Whether every expression that may give this setting is among the `followed`."""
        places = {(path.resolve(), *place) for path, *place in followed}
        for path, tree in self._trees.items():
            if tree is None:
                continue
            for node in _looking_up(key, tree):
                if (path.resolve(), *position(node)) not in places:
                    return False
        return True

    def _scan(self, tree: ast.Module) -> set[str]:
        names: set[str] = set()
        declaring: set[ast.AST | None] = set()
        for node in ast.walk(tree):
            self._note_saving(node)
            match node:
                case ast.Name(name, ast.Load()) | ast.Attribute(_, name, ast.Load()):
                    names.add(name)
                case ast.alias(name, asname):
                    names.update((*name.split("."), asname or name))
                    self._imported.add(name.rpartition(".")[2])
                case ast.ImportFrom(str(module)):
                    names.add(module)
                    self._imported.add(module.rpartition(".")[2])
                case ast.Constant(str(text)) if node not in declaring:
                    names.update(re.findall(r"\w+", text))
                case ast.Constant(str(text)) | ast.Name(text) | ast.arg(text):
                    self.declared.add(text.lstrip("-").replace("-", "_"))
                case ast.Dict(keys):
                    declaring.update(keys)
                case ast.If(test) if is_main_guard(node):
                    declaring.update(ast.walk(test))
                case ast.Call(called) if last_name(called) in _DECLARING and _only_stores(node):
                    declaring.update(ast.walk(node))
                case ast.Call(called, [ast.Constant()]):
                    self.given_literals.add(last_name(called).lower())
                case ast.keyword(str(name), ast.Constant()):
                    self.given_literals.add(name.lower())
                case ast.FunctionDef():
                    self.given_literals.update(name.lower() for name in _set_locally(node))
        return names

    def _note_saving(self, node: ast.AST) -> None:
        match node:
            case ast.Constant(str(text)):
                self._texts[text.rpartition("/")[2]] += 1
            case ast.Call(ast.Name("open"), [file, ast.Constant("w" | "wb"), *_]):
                texts = (constant_key(each) for each in ast.walk(file))
                names = (each.rpartition("/")[2] for each in texts if isinstance(each, str))
                self._written.update(each for each in names if each.endswith(_OF_SETTINGS))
            case ast.FunctionDef(name, arguments) if name in LOOKS:
                given = {each.arg for each in arguments.args}
                stores = (each for each in ast.walk(node) if isinstance(each, ast.Assign))
                kept = (each.value for each in stores if not isinstance(each.targets[0], ast.Name))
                self.reads_back |= not given.isdisjoint(map(variable_name, kept))


def _looking_up(key: str, node: ast.AST) -> Iterator[ast.AST]:
    """The expressions that may read the setting `key`. A function's own parameter is not one."""
    is_read = isinstance(getattr(node, "ctx", None), ast.Load)
    children: list[Any] = list(ast.iter_child_nodes(node))
    match node:
        case ast.Attribute() | ast.Subscript() if key_of(node) == key:
            children = [node.value]
            if is_read:
                yield node
        case ast.Name(word) if word == key and is_read:
            yield node
        case ast.Constant(str(text)) if text == key or f"{{{key}" in text or f"%({key})" in text:
            yield node
        case ast.Dict(_, values):
            children = list(values)
        case ast.Call(called) if last_name(called) in _DECLARING and _only_stores(node):
            children = []
    found = [each for child in children for each in _looking_up(key, child)]
    if isinstance(node, ast.FunctionDef) and key in _parameters(node):
        found = [each for each in found if not isinstance(each, ast.Name)]
    yield from found


def _parameters(function: ast.FunctionDef) -> list[str]:
    return [each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)]


def _assigned_literals(node: ast.AST) -> Iterator[tuple[str, int]]:
    match node:
        case ast.Assign([ast.Attribute() | ast.Subscript() as target], ast.Constant(value)):
            if value is not None:
                yield str(key_of(target)), node.lineno
        case ast.FunctionDef("__init__") | ast.expr():
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _assigned_literals(child)


def _only_stores(declaration: ast.Call) -> bool:
    """Whether the option has no action, type or callback that may act, as by loading a file."""
    options = {each.arg: each.value for each in declaration.keywords}
    action = options.pop("action", ast.Constant(""))
    kind = options.pop("type", ast.Name("str"))
    is_plain = isinstance(action, ast.Constant) and last_name(kind) in _PLAIN_TYPES
    return is_plain and _PLAIN_OPTIONS.issuperset(options)


def _set_locally(function: ast.FunctionDef) -> Iterator[str]:
    """Its parameters that have defaults, and its variables that are assigned literals."""
    parameters = [*function.args.posonlyargs, *function.args.args]
    yield from (each.arg for each in parameters[len(parameters) - len(function.args.defaults) :])
    for statement in function.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant()):
                yield name
