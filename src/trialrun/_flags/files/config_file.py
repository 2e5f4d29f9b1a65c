"""A script's own YAML, JSON or TOML file: its settings as flags, and its text with new values."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from trialrun._errors import FlagError, UsageError
from trialrun._flags.files import text_edits, yaml_edits
from trialrun._flags.files.textfile import encode_like, read_text
from trialrun._flags.files.yaml_nodes import NodeReader, compose, is_null, is_plain
from trialrun._flags.flag import Flag
from trialrun._flags.nested import (
    SUFFIXES,
    Keys,
    config_flag,
    dotted,
    file_names,
    leaves,
)
from trialrun._values.conversion import format_value, identity, infer, to_jsonable

# A file that is only named may hold data, such as a vocabulary. Past these limits it is data.
MOST_BYTES = 256 * 2**10
MOST_SETTINGS = 500
MOST_FILES = 20

_KEY = re.compile(r"\d+|[^\W\d][\w./-]*")
_TRUTHS = {"yes": True, "on": True, "no": False, "off": False}  # as PyYAML reads them


class ConfigFile:
    """Raises `UsageError` if the file cannot be read."""

    def __init__(self, path: Path, text: str | None = None) -> None:
        self.path, self.name = path, path.name
        self._format = path.suffix.lower()
        if self._format not in SUFFIXES:
            raise UsageError(
                f"a configuration file ends in {', '.join(SUFFIXES)}; got {path.name}."
            )
        if text is None:
            text = read_text(path, "configuration file", megabytes=1)
        self.text = text
        self._tagged: set[str] = set()  # a loader computes these, so they may be of any type
        tree = self._load()
        if not isinstance(tree, dict):
            raise UsageError(f"a configuration file maps names to values, and {path} does not.")
        found = list(leaves(tree))
        self.keys = {dotted(keys): keys for keys, _ in found}
        self.values = {dotted(keys): to_jsonable(value) for keys, value in found}

    def flags(self) -> list[Flag]:
        flags = []
        for name, value in self.values.items():
            flag = config_flag(name, value, self.name)
            if name in self._tagged:
                flag = flag._replace(kind="any")
            flags.append(flag)
        return flags

    def holds_data(self) -> bool:
        words = (str(key) for keys in self.keys.values() for key in keys)
        is_table = all(keys[0].isdigit() for keys in self.keys.values())
        is_odd = self._format == ".json" and not all(map(_KEY.fullmatch, words))
        return is_table or is_odd or len(self.values) > MOST_SETTINGS

    def changed(self, values: Mapping[str, Any]) -> ConfigFile:
        """A copy in memory with these values, each checked by reading it back."""
        by_keys = {self.keys[name]: value for name, value in values.items()}
        copy = ConfigFile(self.path, self._with_values(by_keys))
        for name, value in values.items():
            is_there = name in copy.values and identity(copy.values[name]) == identity(value)
            if not (is_there or any(each.startswith(f"{name}.") for each in copy.values)):
                raise FlagError(
                    f"flag {name!r} cannot be {format_value(value)!r} in {self.name}, where it "
                    "would read as another value. Give a number, a text or a list of them."
                )
        return copy

    def encoded(self) -> bytes:
        return encode_like(self.path, self.text)

    def _load(self) -> Any:
        try:
            if self._format == ".json":
                return json.loads(self.text)
            if self._format == ".toml":
                import tomllib

                return tomllib.loads(self.text)
        except (ValueError, RecursionError) as error:
            kind = self._format[1:].upper()
            raise UsageError(f"{self.name} is not valid {kind}: {error}.") from None
        reader = NodeReader(self.name, allows_repeats=True)
        return self._yaml_value(reader, compose(self.text, self.name), ())

    def _yaml_value(self, reader: NodeReader, node: Any, keys: Keys) -> Any:
        reader.count(len(keys))
        if is_null(node):
            return None
        if node.id == "mapping":
            entries = reader.entries(node, len(keys)).items()
            return {key: self._yaml_value(reader, each, (*keys, key)) for key, each in entries}
        if node.id == "sequence":
            return [self._yaml_value(reader, v, (*keys, k)) for k, v in enumerate(node.value)]
        if not is_plain(node):
            self._tagged.add(dotted(keys))
            return f"{node.tag} {node.value}"
        if node.style and str(node.tag).endswith(":str"):
            return node.value
        return _scalar(node.value, str(node.tag))

    def _with_values(self, values: Mapping[Keys, Any]) -> str:
        if self._format in (".yaml", ".yml"):
            return yaml_edits.with_values(self.text, self.name, values)
        text = self.text
        for keys, value in values.items():
            if self._format == ".json":
                text = text_edits.in_json(text, keys, value)
            elif value is None or (isinstance(value, list) and None in value):
                raise FlagError(f"flag {dotted(keys)!r} cannot be null: TOML has no such value.")
            else:
                text = text_edits.in_toml(text, keys, value)
        return text


def _scalar(text: str, tag: str) -> Any:
    if tag.endswith(":str"):
        return _TRUTHS.get(text.lower(), text)
    if tag.endswith(":float"):
        return float(re.sub(r"_|\.(?=inf|nan)", "", text.lower()))
    return infer(text.replace("_", ""))


def named_files(names: Iterable[str], folders: Sequence[Path]) -> Iterator[ConfigFile]:
    """The configuration files of these names, also as in `--config=NAME`, and those they name."""
    queue = list(names)
    seen: set[str] = set()
    while queue and len(seen) < MOST_FILES:
        path = find_file(queue.pop(0), folders)
        if path is None:
            continue
        real = os.path.realpath(path)
        if real in seen:
            continue
        seen.add(real)
        with suppress(UsageError, OSError):  # the script may not take it for settings
            if path.stat().st_size > MOST_BYTES:
                continue
            file = ConfigFile(path)
            if not file.holds_data():
                queue += file_names(file.values.values())
                yield file


def find_file(word: str, folders: Sequence[Path]) -> Path | None:
    for name in (word, word.partition("=")[2]):
        for folder in folders:
            if os.path.isfile(folder / name):
                return folder / name
    return None
