"""What is known before any trial of the code that trials run.

A function lies in the same file as the search that calls it, whose `trials=` is edited to go on.
So of that file only the statements that the function depends on count, found by their names.
"""

from __future__ import annotations

import ast
import copy
import inspect
import linecache
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from trialrun._capture.snapshot import Snapshot
from trialrun._exec.target import ScriptTarget
from trialrun._flags.modules import imported_files, is_installed, parse_code, project_modules
from trialrun._store.secrets import Secrets
from trialrun._study.inputs.contents import digest_of
from trialrun._study.inputs.meaning import code_text, strip
from trialrun._study.inputs.optional import tested_in

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_SEARCHES = ("tune", "Study", "ask")
_LONGEST_PATH = 500


class TrialProgram(NamedTuple):
    cwd: Path
    files: tuple[str, ...] = ()  # that every trial runs or reads
    words: tuple[str, ...] = ()  # its arguments, which may name files
    is_opaque: bool = False  # what it reads is not seen
    digests: Mapping[str, str] = {}  # of what is no file, by its description
    sliced: tuple[str, ...] = ()  # files of which the `digests` cover all that counts
    texts: tuple[str, ...] = ()  # the strings in that part of them
    tested: tuple[str, ...] = ()  # the paths that it tests for, perhaps before any trial


class Work(NamedTuple):
    """A command's trials: what they run, and how they meet the project's files."""

    program: TrialProgram
    held: Mapping[str, bytes]  # files that they get as they were when the command began
    is_private: Callable[[str], bool] = lambda path: False  # their writes do not reach this path
    is_shared: Callable[[str], bool] = lambda path: False  # they are meant to write there
    is_hidden: Callable[[str], bool] = lambda path: False  # an earlier run's, which they lack


def in_process(program: TrialProgram, snapshot: Snapshot) -> Work:
    """Modules are imported once, so a later edit reaches no trial."""
    root = os.path.realpath(snapshot.root)
    source = snapshot.originals.items()
    return Work(program, {f"{root}/{path}": data for path, data in source if path.endswith(".py")})


def of_script(script: ScriptTarget) -> TrialProgram:
    cwd = os.path.realpath(script.cwd)
    files = [os.path.normpath(os.path.join(cwd, path)) for path in script.config_files]
    if script.entry:
        files.insert(0, f"{os.path.realpath(script.root)}/{script.entry}")
    words = [word.rpartition("=")[2] for word in script.arguments]
    return TrialProgram(script.cwd, tuple(files), tuple(words), is_opaque=script.kind == "command")


def of_calling_file() -> TrialProgram:
    """All of the file that began the search."""
    path = os.path.realpath(_caller().f_code.co_filename)
    return TrialProgram(
        Path.cwd(), (path,) if os.path.isfile(path) and not is_installed(path) else ()
    )


def of_function(function: Any, patterns: Mapping[str, str], secrets: Secrets) -> TrialProgram:
    """The function, and whatever the expression that was given to `tune` depends on."""
    frame = _caller()
    part = _Slice(frame)
    for node in ast.walk(part.tree):
        if isinstance(node, ast.Call) and _called(node) == "tune" and _spans(node, frame.f_lineno):
            given = [*node.args, *(each.value for each in node.keywords if each.arg == "train")]
            for expression in given[:1]:
                part.add_given(expression)
    part.add_object(function)
    program = part.program("the function's code", secrets)
    digests = dict(program.digests)
    for name, pattern in patterns.items():
        digests[f"the pattern for {name!r}"] = digest_of(ascii(pattern).encode())
    return program._replace(digests=digests)


def of_ask_blocks(secrets: Secrets) -> TrialProgram:
    """The bodies of the calling file's `with study.ask()` blocks."""
    part = _Slice(_caller())
    for node in ast.walk(part.tree):
        items = node.items if isinstance(node, ast.With) else ()
        if isinstance(node, ast.With) and any(_called(i.context_expr) == "ask" for i in items):
            for statement in node.body:
                part.add(statement)
    if not os.path.isfile(part.path):
        return part.program("the code of the ask block", secrets)
    return part.program(f"the code that trials run in {os.path.basename(part.path)}", secrets)


class _Slice:
    """The statements of the calling file that some code depends on, and the modules among those."""

    def __init__(self, frame: FrameType) -> None:
        self.path = frame.f_code.co_filename
        self.tree = _tree_of(self.path)
        self._values = {**frame.f_globals, **frame.f_locals}
        self._statements = list(_statements_around(self.tree.body, frame.f_lineno))
        self._nodes: dict[ast.AST, bool] = {}  # and whether its text counts
        self._names: set[str] = set()
        self._modules: set[Path] = set()

    def add(self, node: ast.AST, is_kept: bool = True) -> None:
        if node in self._nodes:
            return
        self._nodes[node] = is_kept
        for name in sorted(_names_used(node) - self._names):
            self._names.add(name)
            self._add_name(name)

    def add_given(self, expression: ast.expr) -> None:
        """In `make(data, choices)`, an argument that only gives a range does not count."""
        makers = (each for each in self._statements if isinstance(each, ast.FunctionDef))
        maker = next((each for each in makers if each.name == _called(expression)), None)
        if maker and isinstance(expression, ast.Call):
            used = {node.id for node in ast.walk(maker) if isinstance(node, ast.Name)}
            names = [each.arg for each in maker.args.args]
            unused = {at for at, name in enumerate(names) if name not in used}
            expression = copy.copy(expression)
            expression.args = [each for at, each in enumerate(expression.args) if at not in unused]
        self.add(expression, is_kept=not isinstance(expression, ast.Name))

    def add_object(self, value: Any) -> None:
        """The definition of a function, which may lie in a module or in a notebook's other cell."""
        value = inspect.unwrap(getattr(value, "func", value))
        if not inspect.isroutine(value):
            value = inspect.getattr_static(type(value), "__call__", None)
        code = getattr(value, "__code__", None)
        if code is None or (is_installed(code.co_filename) and os.path.isfile(code.co_filename)):
            return
        if code.co_filename != self.path and os.path.isfile(code.co_filename):
            self._modules.add(Path(code.co_filename))
            return
        nodes = [n for n in ast.walk(_tree_of(code.co_filename)) if isinstance(n, _SCOPES)]
        named = [node for node in nodes if getattr(node, "name", "<lambda>") == code.co_name]
        if named:
            self.add(min(named, key=lambda node: abs(node.lineno - code.co_firstlineno)))

    def program(self, label: str, secrets: Secrets) -> TrialProgram:
        kept = [node for node, is_kept in self._nodes.items() if is_kept]
        kept.sort(key=lambda node: getattr(node, "lineno", 0))
        if not os.path.isfile(self.path):  # lines of different cells have no order
            kept.sort(key=ast.dump)
        code = b"\n".join(code_text(node) for node in kept)
        digests = {label: digest_of(secrets.mask(code, "code")[0])} if kept else {}
        texts = [text for node in kept for text in texts_in(node)]
        for name, value in self._arguments(kept):
            digests[name] = digest_of(ascii(secrets.hide_fields(value, name)).encode())
            if isinstance(value, str):
                texts.append(value)
        own, folders = os.path.realpath(self.path), [Path(self.path).parent, Path.cwd()]
        modules = {each for first in self._modules for each in project_modules(first, folders)}
        files = {os.path.realpath(each) for each in modules if not is_installed(each)} - {own}
        tested = [name for node in kept for name in tested_in(node, self._values)]
        return TrialProgram(
            Path.cwd(),
            tuple(sorted(files)),
            digests=digests,
            sliced=(own,),
            texts=tuple(texts),
            tested=tuple(tested),
        )

    def _add_name(self, name: str) -> None:
        value = self._values.get(name)
        may_change = not inspect.ismodule(value)
        statements = [each for each in self._statements if _sets(each, name, may_change)]
        for statement in statements:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self._add_import(statement, name)
            elif isinstance(statement, _DEFINITIONS) or not _searches(statement):
                self.add(statement)
        if not statements and inspect.isfunction(value):
            self.add_object(value)

    def _add_import(self, statement: ast.Import | ast.ImportFrom, name: str) -> None:
        alone = copy.copy(statement)
        alone.names = [each for each in statement.names if _bound_by(each) in (name, "*")]
        self._nodes[alone] = True
        path = Path(self.path).absolute()
        folders = [Path(each or ".").absolute() for each in sys.path if not is_installed(each)]
        self._modules.update(filter(None, imported_files(alone, path, [path.parent, *folders])))

    def _arguments(self, nodes: Iterable[ast.AST]) -> Iterator[tuple[str, Any]]:
        """The parsed command-line arguments that the code reads, as in `args.data`."""
        for node in (each for top in nodes for each in ast.walk(top)):
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                parsed = self._values.get(node.value.id)
                if isinstance(parsed, Namespace) and node.value.id in self._names:
                    value = getattr(parsed, node.attr, None)
                    if isinstance(value, str | int | float | Path):
                        plain = str(value) if isinstance(value, Path) else value
                        yield f"{node.value.id}.{node.attr}", plain


def texts_in(tree: ast.AST) -> list[str]:
    """The strings that may be paths, or commands that hold one. Docstrings are not."""
    bare = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    constants = (n for n in ast.walk(tree) if isinstance(n, ast.Constant) and n not in bare)
    texts = [node.value for node in constants if isinstance(node.value, str)]
    return [text for text in texts if len(text) <= _LONGEST_PATH]


def _caller() -> FrameType:
    """The innermost frame that is not trialrun's."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "trialrun":
        frame = frame.f_back
    return frame


def _tree_of(path: str) -> ast.Module:
    """A notebook's cell is in `linecache` too."""
    return _parsed("".join(linecache.getlines(path)))


@lru_cache(maxsize=64)
def _parsed(text: str) -> ast.Module:
    return strip(parse_code(text) or ast.Module([], []))


def _statements_around(body: list[ast.stmt], line: int) -> Iterator[ast.stmt]:
    """Those of the module, and of each function or block that holds `line`."""
    for statement in body:
        inner = [each for each in ast.iter_child_nodes(statement) if isinstance(each, ast.stmt)]
        if inner and _spans(statement, line):
            yield from _statements_around(inner, line)
        else:
            yield statement


def _spans(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def _called(node: ast.AST) -> str:
    function = getattr(node, "func", None)
    return str(getattr(function, "attr", getattr(function, "id", "")))


def _searches(statement: ast.stmt) -> bool:
    return any(_called(node) in _SEARCHES for node in ast.walk(statement))


def _names_used(node: ast.AST) -> set[str]:
    """The names that it takes from outside."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    used = {name for child in ast.iter_child_nodes(node) for name in _names_used(child)}
    if not isinstance(node, _SCOPES):
        return used
    inside = list(ast.walk(node))
    own = {each.arg for each in inside if isinstance(each, ast.arg)}
    own |= {n.id for n in inside if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    outer = {name for n in inside if isinstance(n, ast.Global | ast.Nonlocal) for name in n.names}
    return (used - own) | outer | _names_used(node.args)


def _sets(node: ast.AST, name: str, may_change: bool) -> bool:
    """Whether it binds `name`; or, as `frame.dropna(inplace=True)` does, changes its value."""
    if isinstance(node, _DEFINITIONS):
        return node.name == name
    if isinstance(node, ast.alias):
        return _bound_by(node) in (name, "*")
    if isinstance(node, ast.comprehension | ast.Lambda):
        return False
    if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del) and _base_of(node) == name:
        return True
    if may_change and isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        method = node.value.func
        return isinstance(method, ast.Attribute) and _base_of(method) == name
    return any(_sets(child, name, may_change) for child in ast.iter_child_nodes(node))


def _base_of(node: ast.AST) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]
