"""Writing new values into a YAML text. Its comments, anchors, tags and line numbers all stay."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from trialrun._flags.files.yaml_nodes import Alias, NodeReader, compose, is_null, is_plain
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
        anchor = f"&{node.anchor} " if node.anchor else ""
        new = anchor + writer.text_of(node, writer.sites[node])
        if not old or (node.id == "sequence" and not node.flow_style):  # a block may be unindented
            new = f" {new}"
        text = text[:start] + new + "\n" * old.count("\n") + text[start + len(old) :]
    return text


class _YamlWriter:
    def __init__(self, file: str, values: Mapping[Keys, Any]) -> None:
        self._reader, self._values = NodeReader(file, allows_repeats=True), values
        self.sites: dict[Any, Keys] = {}  # the nodes whose text is replaced
        self.empty: dict[Any, int] = {}  # those with no text, and where their key ends

    def find_site(self, node: Any, keys: Keys, above: Keys) -> None:
        """It is the value's own node, or else the first alias on the way to it."""
        if isinstance(node, Alias) or not keys:
            self.sites[node] = above
            return
        if node.id == "sequence":
            return self.find_site(node.value[keys[0]], keys[1:], (*above, keys[0]))
        for key, value in reversed(node.value):
            if key.value == keys[0]:
                if value.start_mark.index == value.end_mark.index:
                    self.empty[value] = key.end_mark.index
                return self.find_site(value, keys[1:], (*above, keys[0]))
        merges = [value for key, value in reversed(node.value) if key.value == "<<"]
        for merge in merges:
            for merged in merge.value if merge.id == "sequence" else [merge]:
                if keys[0] in self._reader.entries(merged, len(above)):
                    return self.find_site(merged, keys, above)

    def text_of(self, node: Any, keys: Keys) -> str:
        """On one line, with the new values in it."""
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
        return _tag(node) + (_spelt(node.value) if node.style else _scalar(node.value))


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
    return f"{node.tag} " if str(node.tag).startswith("!") else f"!<{node.tag}> "


def _scalar(text: str) -> str:
    """Text that had no quotes gets them only if it needs them between brackets."""
    return text if re.fullmatch(r"[-+]?[\w.][\w.+-]*", text) else _spelt(text)


def _spelt(value: Any) -> str:
    """So that YAML 1.1 and 1.2 agree: PyYAML reads `1e-05` as text."""
    if isinstance(value, list):
        return f"[{', '.join(map(_spelt, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_spelt(k)}: {_spelt(v)}' for k, v in value.items())}}}"
    if isinstance(value, float) and not math.isfinite(value):
        return re.sub("(?=inf|nan)", ".", str(value))
    text = json.dumps(value, ensure_ascii=False)
    return re.sub(r"^(-?\d+)e", r"\1.0e", text) if isinstance(value, float) else text
