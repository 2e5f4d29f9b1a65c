"""The names that a project's code mentions, whatever its statements do with them."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from trialrun._flags.constants import is_main_guard, last_name
from trialrun._flags.modules import project_modules

# With these, a flag may reach code that the project's imports do not show.
_INDIRECT = {
    *("argv", "subprocess", "system", "runpy", "import_module", "__import__", "exec", "eval"),
    *("globals", "locals", "inspect", "__main__", "pass_context", "get_current_context"),
}
_DECLARING = ("add_argument", "option", "argument")
_PLAIN_OPTIONS = {"default", "help", "metavar", "choices", "nargs", "required", "dest", "const"}


class Mentions:
    def __init__(self, script: Path) -> None:
        self.read: set[str] = set()  # as a variable, an attribute, or a word of a text
        self.declared: set[str] = set()
        self.in_other_modules: set[str] = set()
        self.given_literals: set[str] = set()  # in lower case, from `f(lr=0.1)` or `Dropout(0.5)`
        self._imported: set[str] = set()
        trees = project_modules(script, [script.parent])
        for path, tree in trees.items():
            names = self._scan(tree) if tree else set()
            self.read |= names
            if path != script:
                self.in_other_modules |= names
        is_indirect = script.stem in self._imported or not _INDIRECT.isdisjoint(self.read)
        #: Whether all the code that may read a flag is among these modules.
        self.is_complete = all(trees.values()) and not is_indirect

    def _scan(self, tree: ast.Module) -> set[str]:
        names: set[str] = set()
        declaring: set[ast.AST | None] = set()
        for node in ast.walk(tree):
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


def _only_stores(declaration: ast.Call) -> bool:
    """Unlike an option whose action, type or callback may act, as by loading a file."""
    options = {each.arg: each.value for each in declaration.keywords}
    action, kind = options.pop("action", ast.Constant("")), options.pop("type", ast.Name("str"))
    is_plain = isinstance(action, ast.Constant) and last_name(kind) in (
        "int",
        "float",
        "str",
        "bool",
    )
    return is_plain and _PLAIN_OPTIONS.issuperset(options)


def _set_locally(function: ast.FunctionDef) -> Iterator[str]:
    """Its parameters that have defaults, and its variables that are assigned literals."""
    parameters = [*function.args.posonlyargs, *function.args.args]
    yield from (each.arg for each in parameters[len(parameters) - len(function.args.defaults) :])
    for statement in function.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant()):
                yield name
