"""Adding an audit event after each top-level statement of a script, at which flags are checked."""

import ast

from trialrun._flags.scan.modules import DEFINITIONS, blocks_of

STATEMENT = "trialrun.statement"


def add_checks(block: list[ast.stmt]) -> None:
    """Add a check after each statement that runs once, outside definitions."""
    checked: list[ast.stmt] = []
    for statement in block:
        checked.append(statement)
        if isinstance(statement, ast.If | ast.With | ast.Try | ast.Match):
            for inner in blocks_of(statement):
                add_checks(inner)
        elif _may_change_flags(statement):
            check = ast.parse(f"__import__('sys').audit({STATEMENT!r})").body[0]
            for node in ast.walk(check):
                vars(node).update(lineno=statement.lineno, end_lineno=statement.lineno)
                vars(node).update(col_offset=0, end_col_offset=0)
            checked.append(check)
    block[:] = checked


def _may_change_flags(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ImportFrom):
        return statement.module != "__future__"
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return not (is_text or isinstance(statement, (*DEFINITIONS, ast.Import)))
