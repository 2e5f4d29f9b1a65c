"""Finding whether a script merges other settings over its parser's."""

import ast

from trialrun._flags.scan.constants import last_name


def merges_over_arguments(tree: ast.Module) -> bool:
    """Whether other settings replace a parser's in a new dict, as in `{**vars(args), **loaded}`."""
    copies, updated = set(), set()
    for node in ast.walk(tree):
        match node:
            case ast.Dict(names, values):
                parts = [value for name, value in zip(names, values, strict=True) if name is None]
                if any(map(_holds_arguments, parts[:-1])):
                    return True
            case ast.BinOp(left, ast.BitOr()) if _holds_arguments(left):
                return True
            case ast.Assign([target], ast.Call(called) | (ast.Dict() as called) as value):
                if last_name(called) != "vars" and _holds_arguments(value):
                    copies.add(last_name(target))
            case ast.Call(ast.Attribute(owner, "update"), [_]):
                updated.add(last_name(owner))
    return bool(copies & updated)


def _holds_arguments(node: ast.AST) -> bool:
    return any(last_name(each) in ("vars", "__dict__") for each in ast.walk(node))
