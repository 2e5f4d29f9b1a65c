"""Questions about Python statements: which names they use, and which they set."""

import ast
import linecache
import re
from collections.abc import Iterator
from functools import lru_cache

from trialrun._flags.scan.parsing import parse_code
from trialrun._study.inputs.meaning import strip

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_LONGEST_PATH = 500
# Calls that show or store a value, and leave it as it is.
_SHOWING = re.compile(
    r"p?print\w*|\w*plot\w*|(im)?show\w*|display\w*|visuali[sz]e\w*|draw\w*|log(_\w+)?|save\w*"
    r"|dump|to_\w+|head|tail|info|describe|hist|scatter|summary|debug|warning|error|assert\w*"
)


def tree_of(path: str, with_prints: bool = True) -> ast.Module:
    """A notebook's cell is in `linecache` too."""
    return parsed("".join(linecache.getlines(path)), with_prints)


@lru_cache(maxsize=256)
def parsed(text: str, with_prints: bool) -> ast.Module:
    tree = strip(parse_code(text) or ast.Module([], []))
    if with_prints:
        return tree
    for node in ast.walk(tree):
        for part in ("body", "orelse"):
            block = getattr(node, part, None)
            if isinstance(block, list):
                block[:] = [each for each in block if not _only_prints(each)]
    return tree


def texts_in(tree: ast.AST) -> list[str]:
    """The strings that may be paths, or commands that hold one. Docstrings are not."""
    bare = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    constants = (n for n in ast.walk(tree) if isinstance(n, ast.Constant) and n not in bare)
    texts = [node.value for node in constants if isinstance(node.value, str)]
    return [text for text in texts if len(text) <= _LONGEST_PATH]


def statements_around(body: list[ast.stmt], line: int) -> Iterator[ast.stmt]:
    """Those of the module, and of each function or block that holds `line`."""
    for statement in body:
        inner = [each for each in ast.iter_child_nodes(statement) if isinstance(each, ast.stmt)]
        if inner and spans(statement, line):
            yield from statements_around(inner, line)
        else:
            yield statement


def lines_after(tree: ast.Module, line: int) -> range:
    """The lines of its function, or of the module, that run only once `line` has."""
    last = line
    end = max((each.end_lineno or 0 for each in tree.body), default=0)
    for node in ast.walk(tree):  # the outer come first
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and spans(node, line):
            last, end = line, node.end_lineno or line
        elif isinstance(node, ast.For | ast.While) and spans(node, line):
            last = max(last, node.end_lineno or line)
    return range(last + 1, end + 1)


def spans(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def called(node: ast.AST) -> str:
    function = getattr(node, "func", None)
    return str(getattr(function, "attr", getattr(function, "id", "")))


def calls_in(tree: ast.AST, *names: str) -> list[ast.Call]:
    return [n for n in ast.walk(tree) if isinstance(n, ast.Call) and called(n) in names]


def names_used(node: ast.AST) -> set[str]:
    """The names that it takes from outside."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        return {node.id}
    used = {name for child in ast.iter_child_nodes(node) for name in names_used(child)}
    if not isinstance(node, SCOPES):
        return used
    inside = list(ast.walk(node))
    own = {each.arg for each in inside if isinstance(each, ast.arg)}
    own |= {n.id for n in inside if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    outer = {name for n in inside if isinstance(n, ast.Global | ast.Nonlocal) for name in n.names}
    return (used - own) | outer | names_used(node.args)


def sets(node: ast.AST, name: str, may_change: bool) -> bool:
    """Whether it binds `name`; or changes its value, as `rows.sort()` and `clean(rows)` may."""
    if isinstance(node, DEFINITIONS):
        return node.name == name
    if isinstance(node, ast.alias):
        return bound_by(node) in (name, "*")
    if isinstance(node, ast.comprehension | ast.Lambda):
        return False
    if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del) and base_of(node) == name:
        return True
    if may_change and isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        call = node.value
        if only_shows(node):
            return False
        if isinstance(call.func, ast.Attribute):
            return base_of(call.func) == name
        return any(isinstance(each, ast.Name) and each.id == name for each in call.args)
    return any(sets(child, name, may_change) for child in ast.iter_child_nodes(node))


def tallies_in(node: ast.AST) -> set[str]:
    """The outer variables that it adds to or assigns anew, as a history, a counter or a best."""
    names, stored, outer = set(), set(), set()
    for each in ast.walk(node):
        match each:
            case ast.Call(ast.Attribute(ast.Name(name), "append" | "extend" | "insert" | "add")):
                names.add(name)
            case ast.AugAssign(ast.Subscript(ast.Name(name))):
                names.add(name)
            case ast.Name(name, ast.Store()):
                stored.add(name)
            case ast.Global(declared) | ast.Nonlocal(declared):
                outer.update(declared)
    return (names & names_used(node)) | (stored & outer)


def only_shows(statement: ast.AST) -> bool:
    if not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)):
        return False
    call = statement.value
    return bool(_SHOWING.fullmatch(called(call))) or base_of(call.func) in ("plt", "sns", "fig")


def base_of(node: ast.AST) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    if isinstance(node, ast.Name):
        return node.id
    return None


def bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _only_prints(statement: ast.AST) -> bool:
    if not (isinstance(statement, ast.Expr) and called(statement.value) == "print"):
        return False
    return not any(re.search("fit|train|step|learn", called(n)) for n in ast.walk(statement))
