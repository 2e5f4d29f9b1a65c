"""Rules of the source's style that the linter cannot state."""

import ast
from pathlib import Path

import pytest

import trialrun as tr

SOURCE = Path(tr.__file__).parent


def is_literal_sequence(node):
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str | bytes)
    return isinstance(node, ast.List | ast.ListComp | ast.Tuple | ast.JoinedStr)


def is_condition(node):
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    if isinstance(node, ast.Call):
        function = ast.unparse(node.func)
        if function == "int":
            return any(map(is_condition, node.args))
        return function in ("bool", "any", "all", "isinstance")
    if isinstance(node, ast.BoolOp):
        is_count_with_default = isinstance(node.values[-1], ast.Constant)
        return not is_count_with_default
    return isinstance(node, ast.Compare)


def multiplies_by_a_condition(node):
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, ast.Mult):
        return False
    sides = node.left, node.right
    return any(map(is_literal_sequence, sides)) and any(map(is_condition, sides))


def nests_conditional_expressions(node):
    if not isinstance(node, ast.IfExp):
        return False
    return any(isinstance(inner, ast.IfExp) for inner in ast.walk(node) if inner is not node)


def places_where(is_broken):
    return [
        f"{path.relative_to(SOURCE)}:{node.lineno}"
        for path in sorted(SOURCE.rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_bytes()))
        if is_broken(node)
    ]


def test_no_sequence_is_multiplied_by_a_condition():
    assert not places_where(multiplies_by_a_condition), "Write an `if` statement."


def test_no_conditional_expression_is_inside_another():
    assert not places_where(nests_conditional_expressions), "Write `if`, `elif` and `else`."


@pytest.mark.parametrize(
    ("code", "is_refused"),
    [
        ("[a] * (b > 1)", True),
        ("(not b) * (a,)", True),
        ("'s' * bool(b)", True),
        ("f'{a}' * (b and c)", True),
        ("[a] * int(b < c)", True),
        ("a if b else c if d else e", True),
        ("f(a if b else c) if d else e", True),
        ("[a] * int(b)", False),
        ("[a] * (count or 1)", False),
        ("' ' * (width - len(a))", False),
        ("a if b else c", False),
    ],
)
def test_the_rules_refuse_puzzles_only(code, is_refused):
    node = ast.parse(code, mode="eval").body
    assert (multiplies_by_a_condition(node) or nests_conditional_expressions(node)) == is_refused
