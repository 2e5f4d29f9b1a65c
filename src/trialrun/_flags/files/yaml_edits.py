"""Writing new values into a YAML text. Its comments, anchors, tags and line numbers all stay."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from trialrun._flags.files.yaml_nodes import (
    Alias,
    NodeReader,
    compose,
    is_null,
    is_plain,
    merged_nodes,
)
from trialrun._flags.nested import Keys


def with_values(text: str, file: str, values: Mapping[Keys, Any]) -> str:
    """Setting an anchor moves its aliases. Setting an alias, or a key under one, moves no other."""
    writer = _YamlWriter(file, values)
    top = compose(text, file)
    for keys in values:
        writer.find_site(top, keys, ())
    for node in sorted(writer.sites, key=lambda node: -node.start_mark.index):
        start, end = node.start_mark.index, node.end_mark.index
        if node in writer.empty:  # it is marked where the next key starts
            start = end = text.find(":", writer.empty[node]) + 1
        old = text[start:end].rstrip()  # a block ends where the next key starts
        new = writer.text_of(node, writer.sites[node])
        if node.anchor:
            new = f"&{node.anchor} {new}"
        if not old or (node.id == "sequence" and not node.flow_style):  # a block may be unindented
            new = f" {new}"
        text = text[:start] + new + "\n" * old.count("\n") + text[start + len(old) :]
    return text


class _YamlWriter:
    def __init__(self, file: str, values: Mapping[Keys, Any]) -> None:
        self._reader = NodeReader(file, allows_repeats=True)
        self._values = values
        self.sites: dict[Any, Keys] = {}  # the nodes whose text is replaced
        self.empty: dict[Any, int] = {}  # those with no text, and where their key ends

    def find_site(self, node: Any, keys: Keys, above: Keys) -> None:
        """Note the node to rewrite: the value's own, or else the first alias on the way to it."""
        if isinstance(node, Alias) or not keys:
            self.sites[node] = above
            return
        if node.id == "sequence":
            self.find_site(node.value[keys[0]], keys[1:], (*above, keys[0]))
            return
        for key, value in reversed(node.value):
            if key.value == keys[0]:
                if value.start_mark.index == value.end_mark.index:
                    self.empty[value] = key.end_mark.index
                self.find_site(value, keys[1:], (*above, keys[0]))
                return
        merges = [value for key, value in reversed(node.value) if key.value == "<<"]
        for merge in merges:
            for merged in merged_nodes(merge):
                if keys[0] in self._reader.entries(merged, len(above)):
                    self.find_site(merged, keys, above)
                    return

    def text_of(self, node: Any, keys: Keys) -> str:
        """The node's text on one line, with the new values in it."""
        if keys in self._values:
            return _replacement(node, self._values[keys])
        if not any(given[: len(keys)] == keys for given in self._values):
            # What an alias stands for may have been given under its anchor.
            for source in (node, getattr(node, "target", None)):
                if self.sites.get(source, keys) != keys:
                    return self.text_of(source, self.sites[source])
        if node.id == "mapping":
            entries = self._reader.entries(node, len(keys)).items()
            pairs = (f"{_scalar(k)}: {self.text_of(v, (*keys, k))}" for k, v in entries)
            return f"{_tag(node)}{{{', '.join(pairs)}}}"
        if node.id == "sequence":
            items = (self.text_of(item, (*keys, at)) for at, item in enumerate(node.value))
            return f"{_tag(node)}[{', '.join(items)}]"
        if is_null(node):
            return "null"
        if node.style:
            return _tag(node) + _spelt(node.value)
        return _tag(node) + _scalar(node.value)


def _replacement(node: Any, value: Any) -> str:
    """A list keeps its tag. Another value has one only if it is given with it: `!include b`."""
    if node.id == "sequence" and isinstance(value, list):
        return _tag(node) + _spelt(value)
    if not is_plain(node) and isinstance(value, str) and value.startswith(f"{node.tag} "):
        return _tag(node) + _spelt(value.removeprefix(f"{node.tag} "))
    return _spelt(value)


def _tag(node: Any) -> str:
    if is_plain(node):
        return ""
    if str(node.tag).startswith("!"):
        return f"{node.tag} "
    return f"!<{node.tag}> "


def _scalar(text: str) -> str:
    """Text that had no quotes gets them only if it needs them between brackets."""
    if re.fullmatch(r"[-+]?[\w.][\w.+-]*", text):
        return text
    return _spelt(text)


def _spelt(value: Any) -> str:
    """The value as text that YAML 1.1 and 1.2 read alike: PyYAML takes `1e-05` for a string."""
    if isinstance(value, list):
        return f"[{', '.join(map(_spelt, value))}]"
    if isinstance(value, dict):
        pairs = (f"{_spelt(key)}: {_spelt(each)}" for key, each in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, float) and not math.isfinite(value):
        return re.sub("(?=inf|nan)", ".", str(value))
    text = json.dumps(value, ensure_ascii=False)
    if isinstance(value, float):
        return re.sub(r"^(-?\d+)e", r"\1.0e", text)
    return text
