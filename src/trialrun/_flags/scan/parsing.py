"""Parsing Python code that may be invalid."""

import ast
import warnings


def parse_code(code: str | bytes, path: str = "<code>") -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code, path)
    except (SyntaxError, ValueError, RecursionError):
        return None
