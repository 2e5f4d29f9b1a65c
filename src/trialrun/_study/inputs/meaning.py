"""Code and configuration without what cannot change a score: comments, layout, and ranges."""

import ast
import json
import re
from contextlib import suppress

from trialrun._flags.scan.parsing import parse_code

_RANGES = ("Int", "Float", "Choice")
_HASH_COMMENTS = (".yaml", ".yml", ".toml", ".gin", ".sh", ".sbatch", ".slurm", ".r", ".jl")
# Where a text can span lines, a line that starts with # may be a part of it.
_LONG_TEXT = re.compile(rb"""(?m)'''|\"\"\"|<<-?\s*['"]?\w|(^|\s)[|>][-+\d]*\s*(#.*)?$|#=""")
_COMMENT = re.compile(rb"""(?m)^[ \t]*#(?!!).*|^([^'"#\n]*?)[ \t]+#.*""")


def meaning_of(name: str, data: bytes) -> bytes:
    """`data` itself, unless its language is known."""
    name = name.lower()
    if name.endswith(".py"):
        tree = parse_code(data)
        if tree is None:
            return data
        return code_text(strip(tree))
    if name.endswith((".json", ".ipynb")):
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            document = json.loads(data)
            if name.endswith(".json"):
                return json.dumps(document).encode()
            cells = [cell["source"] for cell in document["cells"] if cell["cell_type"] == "code"]
            return b"\n".join(meaning_of(".py", "".join(cell).encode()) for cell in cells)
    if name.endswith(_HASH_COMMENTS) and not _LONG_TEXT.search(data):
        lines = _COMMENT.sub(rb"\1", data).splitlines()
        return b"\n".join(line.rstrip() for line in lines if line.strip())
    return data


def strip(tree: ast.Module) -> ast.Module:
    """Remove docstrings from `tree`, and the searched ranges, which may change between commands."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            node.body = [each for each in node.body if not _is_bare_text(each)]
        elif isinstance(node, ast.Call) and _declares_a_range(node):
            node.args = node.args[:1]
            kept = ("name", "default", "parent_name", "parent_values")
            node.keywords = [each for each in node.keywords if each.arg in kept]
    return tree


def code_text(tree: ast.AST) -> bytes:
    try:
        return ast.unparse(tree).encode(errors="backslashreplace")
    except RecursionError:  # a very long expression
        values = (getattr(node, "value", getattr(node, "id", "")) for node in ast.walk(tree))
        return ascii([each for each in values if not isinstance(each, ast.AST)]).encode()


def _is_bare_text(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Expr) or not isinstance(statement.value, ast.Constant):
        return False
    return isinstance(statement.value.value, str)


def _declares_a_range(call: ast.Call) -> bool:
    if not isinstance(call.func, ast.Attribute):
        return False
    if call.func.attr not in _RANGES:
        return call.func.attr.startswith("suggest_")  # Optuna's
    owner = call.func.value
    return getattr(owner, "attr", getattr(owner, "id", "")) == "hp"
