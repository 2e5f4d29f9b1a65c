"""Parsing YAML into nodes, which keep their text and their place. No tag is ever run."""

import warnings
from typing import Any

from trialrun._errors import UsageError

MAX_VALUES = 20_000  # counted after aliases are expanded
MAX_DEPTH = 20


class Alias:
    """A node that reads like its anchor's, and has a place of its own in the text."""

    anchor = None
    flow_style = True

    def __init__(self, target: Any, event: Any) -> None:
        self.target = target
        self.start_mark = event.start_mark
        self.end_mark = event.end_mark

    def __getattr__(self, name: str) -> Any:
        return getattr(self.target, name)


def compose(text: str, file: str) -> Any:
    from ruamel.yaml import YAML
    from ruamel.yaml.composer import Composer
    from ruamel.yaml.error import YAMLError
    from ruamel.yaml.events import AliasEvent

    class PlacingComposer(Composer):
        def compose_node(self, parent: Any, index: Any) -> Any:
            event = self.parser.peek_event()
            node = super().compose_node(parent, index)
            if isinstance(event, AliasEvent):
                return Alias(node, event)
            return node

    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = PlacingComposer
    try:
        with warnings.catch_warnings(action="ignore"):  # it warns of valid YAML: a reused anchor
            return yaml.compose(text)
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or getattr(error, "reason", "it nests too deep")
        where = f" at line {mark.line + 1}" if mark else ""
        message = (
            f"{file} is not valid YAML{where}: {problem}. Write one `name: value` on each line."
        )
        if "\\t" in problem:
            message += " Indent with spaces, not tabs."
        raise UsageError(message) from None


def is_null(node: Any) -> bool:
    return node is None or (node.id == "scalar" and str(node.tag).endswith(":null"))


def is_plain(node: Any) -> bool:
    """Whether the node is a value, and not a request to a loader, as `!include` is."""
    return str(node.tag).startswith("tag:yaml.org,2002:") and "python/" not in str(node.tag)


def merged_nodes(node: Any) -> list[Any]:
    """The mappings that the value of a `<<` key names."""
    if node.id == "sequence":
        return list(node.value)
    return [node]


class NodeReader:
    def __init__(self, file: str, allows_repeats: bool = False) -> None:
        self.file = file
        self._allows_repeats = allows_repeats
        self._seen = 0

    def place(self, node: Any) -> str:
        return f"{self.file} line {node.start_mark.line + 1}"

    def entries(self, node: Any, depth: int) -> dict[str, Any]:
        """A mapping's nodes by key, with those that it merges."""
        if is_null(node):
            return {}
        self.count(depth)
        if node.id != "mapping":
            raise UsageError(
                f"{self.place(node)}: expected `name: value` lines, with a space after the colon."
            )
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if key.id != "scalar" or (key.value in own and not self._allows_repeats):
                what = f"{key.value!r} is given twice" if key.id == "scalar" else "a name is text"
                raise UsageError(f"{self.place(key)}: {what}. Keep one `name: value` for each.")
            if key.value == "<<":
                for each in reversed(merged_nodes(value)):
                    merged |= self.entries(each, depth + 1)
            else:
                own[key.value] = value
        return merged | own

    def count(self, depth: int) -> None:
        self._seen += 1
        if self._seen > MAX_VALUES or depth > MAX_DEPTH:
            raise UsageError(
                f"a YAML file holds at most {MAX_VALUES} values, nested {MAX_DEPTH} deep, with "
                f"its aliases expanded; {self.file} has more. Simplify it."
            )
