"""The part of the calling program that some of its code depends on, found by names."""

from __future__ import annotations

import ast
import copy
import inspect
import os
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trialrun._capture import stack
from trialrun._flags.notebook import ipython_shell
from trialrun._flags.scan.modules import imported_files, is_installed, project_modules
from trialrun._study.inputs import statements as source
from trialrun._study.inputs.statements import DEFINITIONS, SCOPES

_SEARCHES = ("tune", "Study", "ask", "create_study", "load_study")
_SEARCHERS = ("Study", "Tuner", "_Oracle")  # trialrun's classes
_UNCHANGING = (str, int, float, tuple, Path, Namespace)  # by a call that gets them
_IN_A_RESET = {"float", "list", "set", "math", "np"}
_FROM_OUTSIDE = re.compile(r"\bargv\b")
# Values that say where trials run, or how many, and so may differ between commands.
_NO_SETTING = re.compile(
    r"(?i)((n|num|max|local|use|no)_)?(gpus?|devices?|cuda|rank|workers?|jobs?|threads|trials"
    r"|verbose|quiet|port|storage|timeout|study)(_ids?|_name|_url)?"
    r"|(out|output|logs?|save|results?|tmp)_?(dir|path|folder|file)"
)

# By its id: a parser's result, with the values that it had before any trial could change them.
_first_seen: dict[int, tuple[Namespace, dict[str, Any]]] = {}


class Slice:
    """Statements of the file that called trialrun, and the modules among those."""

    def __init__(self, with_prints: bool = True) -> None:
        """Calls of `print` count only `with_prints`, which is where they may give a score."""
        frame = next(stack.callers())
        self.path, self.line = frame.f_code.co_filename, frame.f_lineno
        self._with_prints = with_prints
        self.tree = source.tree_of(self.path, with_prints)
        self.values = {**frame.f_globals, **frame.f_locals}
        self.statements = list(source.statements_around(self.tree.body, self.line))
        self.is_in_a_cell = not os.path.isfile(self.path) or "ipykernel" in self.path
        self._nodes: dict[ast.AST, bool] = {}  # and whether its text counts
        self._preparing: dict[ast.AST, set[str]] = {}  # those before any trial, and what they set
        self._names: set[str] = set()
        self._modules: set[Path] = set()
        self._from_outside = set(inspect.getargs(frame.f_code).args)  # names that no code here sets

    def end_at(self, line: int) -> None:
        """Leave out what runs only after the search, which is at this line."""
        later = source.lines_after(self.tree, line)
        self.statements = [each for each in self.statements if each.lineno not in later]

    def calls(self, name: str) -> list[ast.Call]:
        """Those of this name at the calling line."""
        return [each for each in source.calls_in(self.tree, name) if source.spans(each, self.line)]

    def add(self, node: ast.AST, is_kept: bool = True) -> None:
        if node in self._nodes:
            return
        self._nodes[node] = is_kept
        for name in sorted(source.names_used(node)):
            if name not in self._names:
                self._names.add(name)
                self._add_name(name)

    def add_given(self, expression: ast.expr) -> None:
        """In `make(data, choices)`, an argument that only gives a range does not count."""
        makers = (each for each in self.statements if isinstance(each, ast.FunctionDef))
        maker = next((each for each in makers if each.name == source.called(expression)), None)
        if maker and isinstance(expression, ast.Call):
            used = {node.id for node in ast.walk(maker) if isinstance(node, ast.Name)}
            names = [each.arg for each in maker.args.args]
            unused = {at for at, name in enumerate(names) if name not in used}
            expression = copy.copy(expression)
            expression.args = [each for at, each in enumerate(expression.args) if at not in unused]
        self.add(expression, is_kept=not isinstance(expression, ast.Name))

    def add_object(self, value: Any) -> None:
        """The code of a function or of an object's class, wherever it is defined."""
        value = inspect.unwrap(getattr(value, "func", value))
        if inspect.isroutine(value):
            self._add_function(value)
            return
        for kind in type(value).__mro__:
            for method in filter(inspect.isfunction, vars(kind).values()):
                self._add_function(inspect.unwrap(method))

    def setting(self, name: str, may_change: bool = True) -> list[ast.stmt]:
        """The statements that give the name its value; in a notebook, also in earlier cells."""
        found = [each for each in self.statements if source.sets(each, name, may_change)]
        for cell in self._earlier_cells():
            if any(_defines(each, name) for each in found):
                break
            found += [each for each in cell.body if source.sets(each, name, may_change)]
        return found

    def kept(self) -> list[ast.AST]:
        tallies = self._tallies()
        resets = {  # such as `best = 0` and `history.clear()`
            node
            for node, names in self._preparing.items()
            if names <= tallies and source.names_used(node) <= tallies | _IN_A_RESET
        }
        nodes = [node for node, is_kept in self._nodes.items() if is_kept and node not in resets]
        if self.is_in_a_cell:  # the lines of different cells have no order
            by_text = {ast.dump(node): node for node in nodes}
            return [by_text[text] for text in sorted(by_text)]
        return sorted(nodes, key=lambda node: getattr(node, "lineno", 0))

    def files(self) -> set[str]:
        folders = [Path(self.path).parent, Path.cwd()]
        modules = {each for first in self._modules for each in project_modules(first, folders)}
        paths = {os.path.realpath(each) for each in modules if not is_installed(each)}
        return paths - {os.path.realpath(self.path)}

    def arguments(self, code: str) -> Iterator[tuple[str, Any]]:
        """The values from outside that it uses. `code` is its text, with that of its modules."""
        for name in sorted(self._names & self.values.keys()):
            value = self.values[name]
            given = {}
            if isinstance(value, Namespace):
                _, first = _first_seen.setdefault(id(value), (value, _values_of(value)))
                owner = r"\w" if self._passes_whole(name) else rf"\b{name}"
                used = set(re.findall(rf"{owner}\.(\w+)", code))
                given = {f"{name}.{part}": first[part] for part in first if part in used}
            elif name in self._from_outside and not self._is_changed(name):
                given = {name: value}
            for label, each in given.items():
                if not _is_plain(each) or _NO_SETTING.fullmatch(label.rpartition(".")[2]):
                    continue
                if isinstance(each, Path):
                    each = str(each)
                yield label, each

    def _passes_whole(self, name: str) -> bool:
        nodes = [node for top in self._nodes for node in ast.walk(top)]
        owners = {node.value for node in nodes if isinstance(node, ast.Attribute)}
        names = (node for node in nodes if isinstance(node, ast.Name) and node not in owners)
        return any(node.id == name and isinstance(node.ctx, ast.Load) for node in names)

    def _in_trials(self) -> list[ast.AST]:
        return [node for node in self._nodes if node not in self._preparing]

    def _tallies(self) -> set[str]:
        return {name for node in self._in_trials() for name in source.tallies_in(node)}

    def _is_changed(self, name: str) -> bool:
        """By the trials' own code, so that its value is no input."""
        users = (top for top in self._in_trials() if name in source.names_used(top))
        items = (node for top in users for node in ast.walk(top) if isinstance(node, ast.Subscript))
        stored = {source.base_of(each) for each in items if isinstance(each.ctx, ast.Store)}
        return name in stored or name in self._tallies()

    def _add_function(self, function: Any) -> None:
        code = getattr(function, "__code__", None)
        if code is None or getattr(function, "__module__", "") in sys.stdlib_module_names:
            return
        path = code.co_filename
        if os.path.isfile(path) and is_installed(path):
            return
        if os.path.isfile(path) and path != self.path and "ipykernel" not in path:
            self._modules.add(Path(path))
            return
        tree = source.tree_of(path, self._with_prints)
        scopes = [node for node in ast.walk(tree) if isinstance(node, SCOPES)]
        named = [node for node in scopes if getattr(node, "name", "<lambda>") == code.co_name]
        if named:
            self.add(min(named, key=lambda node: abs(node.lineno - code.co_firstlineno)))

    def _add_name(self, name: str) -> None:
        value = self.values.get(name)
        if isinstance(value, ArgumentParser) or _is_a_searcher(value):
            return
        is_code = inspect.ismodule(value) or inspect.isroutine(value)
        statements = self.setting(name, may_change=not (is_code or isinstance(value, _UNCHANGING)))
        for statement in statements:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self._add_import(statement, name)
            elif isinstance(statement, DEFINITIONS):
                self.add(statement)
            elif not self.searches(statement):
                if _FROM_OUTSIDE.search(ast.unparse(statement)):
                    self._from_outside.add(name)
                self._preparing.setdefault(statement, set()).add(name)
                self.add(statement)
        if not statements and inspect.isfunction(value):
            self.add_object(value)

    def searches(self, statement: ast.stmt) -> bool:
        """Whether it begins or drives the search, or calls the function in which that happens."""
        around = (n for n in ast.walk(self.tree) if isinstance(n, ast.FunctionDef))
        drivers = [each.name for each in around if source.spans(each, self.line)]
        return bool(source.calls_in(statement, *_SEARCHES, *drivers))

    def _add_import(self, statement: ast.Import | ast.ImportFrom, name: str) -> None:
        alone = copy.copy(statement)
        alone.names = [each for each in statement.names if source.bound_by(each) in (name, "*")]
        self._nodes[alone] = True
        path = Path(self.path).absolute()
        folders = [Path(each or ".").absolute() for each in sys.path if not is_installed(each)]
        self._modules.update(filter(None, imported_files(alone, path, [path.parent, *folders])))

    def _earlier_cells(self) -> Iterator[ast.Module]:
        """The latest first."""
        if not self.is_in_a_cell:
            return
        shell = ipython_shell()
        if not shell:
            return
        for text in reversed(shell.history_manager.input_hist_parsed[:-1]):
            yield source.parsed(text, self._with_prints)


def _defines(statement: ast.stmt, name: str) -> bool:
    """Whether the name's earlier value no longer matters after it."""
    if isinstance(statement, DEFINITIONS):
        return True
    is_update = name in source.names_used(statement) or isinstance(statement, ast.AugAssign)
    return not (is_update or isinstance(statement, ast.Expr))


def _values_of(settings: Namespace) -> dict[str, Any]:
    values = dict(vars(settings))
    for name, value in values.items():
        if type(value) is list:  # a trial may change it in place
            values[name] = value.copy()
    return values


def _is_a_searcher(value: Any) -> bool:
    kinds = (kind for kind in type(value).__mro__ if kind.__module__.startswith("trialrun."))
    return any(kind.__name__ in _SEARCHERS for kind in kinds)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) <= 100 and all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float | Path)
