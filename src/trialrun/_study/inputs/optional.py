"""The files that source code can do without, for the tests that no trial is seen to make."""

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

_TESTS = ("exists", "lexists", "isfile", "isdir", "is_file", "is_dir", "glob", "iglob")
_JOINS = ("join", "joinpath", "Path", "str", "expanduser")
_TESTED_IN_TEXT = re.compile(
    r"""(?:(?:\[|\btest)(?: +!)? +-[defrs] +["']?"""
    r"""|\b(?:file.exists|dir.exists|isfile|isdir)\(["'])"""
    r"""([\w./~+@-]+)["'\s;\]]"""
)


def tested_in(tree: ast.AST, values: Mapping[str, Any]) -> Iterator[str]:
    """The paths and patterns that Python code tests for, or passes to a call under `try`."""
    known = dict(values)
    if isinstance(tree, ast.Module):
        for statement in tree.body:
            if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
                known[statement.targets[0].id] = _path_of(statement.value, known)
    for node in ast.walk(tree):
        paths = []
        if isinstance(node, ast.Call) and _name_of(node) in _TESTS:
            owner = _path_of(getattr(node.func, "value", None), known)
            parts = [owner or "."]
            if node.args:
                parts.append(_path_of(node.args[0], known))
            paths = [_joined(parts)]
        elif isinstance(node, ast.Try) and _catches(node, "FileNotFound|OSError|IOError|Exception"):
            calls = (n for each in node.body for n in ast.walk(each) if isinstance(n, ast.Call))
            readers = (call for call in calls if re.search("open|read|load", _name_of(call)))
            paths = [_path_of(call.args[0], known) for call in readers if call.args]
        yield from (path for path in paths if path and path != "." and "\0" not in path)


def optional_in(tree: ast.AST) -> Iterator[str]:
    """The modules that Python code imports under `try`, and `.env` if it loads that."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and _name_of(node) == "load_dotenv" and not node.args:
            yield ".env"
        if not (isinstance(node, ast.Try) and _catches(node, "Import|ModuleNotFound|Exception")):
            continue
        for statement in node.body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                module = getattr(statement, "module", None) or statement.names[0].name
                yield f"{module.replace('.', '/')}.py"


def tested_in_text(text: str) -> list[str]:
    """In a shell script, R or Julia."""
    return _TESTED_IN_TEXT.findall(text)


def _path_of(node: ast.AST | None, values: Mapping[str, Any]) -> str:
    """Empty if it is not plain from the source and the `values`."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        return _joined([_path_of(node.left, values), _path_of(node.right, values)])
    if isinstance(node, ast.Call) and _name_of(node) in _JOINS and node.args:
        return _joined([_path_of(each, values) for each in node.args])
    value = None
    if isinstance(node, ast.Constant):
        value = node.value
    elif isinstance(node, ast.Name):
        value = values.get(node.id)
    if isinstance(value, str | PurePath):
        return str(value)
    return ""


def _joined(parts: list[str]) -> str:
    if not all(parts):
        return ""
    return str(PurePath(*parts))


def _name_of(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def _catches(node: ast.Try, errors: str) -> bool:
    return any(not each.type or re.search(errors, ast.unparse(each.type)) for each in node.handlers)
