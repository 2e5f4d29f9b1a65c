"""Which flags the user's code may have used by now, for any purpose.

Following a file's content back to its flags misses side effects, such as a seed or a variable of
the environment. A flag that no statement has used yet cannot have had one.
"""

import ast
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType

from trialrun._capture import stack, steps
from trialrun._flags.modules import DEFINITIONS

_known: dict[tuple[tuple[CodeType, int], ...], set[str]] = {}


def flags_used(flags: Iterable[str]) -> set[str]:
    frames = stack.users_frames()
    key = tuple((each.f_code, each.f_lineno) for each in frames)
    if key not in _known:
        _known[key] = _words_used(frames)
    return {name for name in flags if name.rpartition(".")[2] in _known[key]}


def _words_used(frames: list[FrameType]) -> set[str]:
    """In the statements that the frames have reached, and in the definitions that those name."""
    pending: list[ast.AST] = []
    unread: list[ast.AST] = []
    running: set[ast.AST] = set()
    for frame in frames:
        tree = steps.tree_of(frame) or ast.Module([], [])
        around = steps.statements_at(tree, frame.f_lineno)
        functions = [each for each in around if isinstance(each, steps.FUNCTIONS)]
        running.update(functions)
        pending += _reached(functions[-1].body if functions else tree.body, frame.f_lineno)
        unread += [each for each in ast.walk(tree) if isinstance(each, DEFINITIONS)]
    words: set[str] = set()
    unread = [each for each in unread if each not in running]
    while pending:
        words.update(word for node in pending for word in _words(node))
        pending = [each for each in unread if getattr(each, "name", "") in words]
        unread = [each for each in unread if each not in pending]
    return words


def _reached(body: list[ast.stmt], line: int) -> Iterator[ast.AST]:
    for statement in body:
        if statement.lineno > line or isinstance(statement, DEFINITIONS):
            continue
        if isinstance(statement, ast.If) and (statement.end_lineno or 0) >= line:
            yield statement.test
            yield from _reached([*statement.body, *statement.orelse], line)
        else:
            yield statement


def _words(node: ast.AST) -> Iterator[str]:
    if steps.is_print(node):
        return
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.Attribute):
        yield node.attr
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    for child in ast.iter_child_nodes(node):
        yield from _words(child)
