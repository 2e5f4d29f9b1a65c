"""Giving a job the private counterpart of each path that its flags name.

The script gets that path. The record and the messages keep the one that the user knows.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from trialrun._flags.nested import Keys, get_at
from trialrun._run.protocol import TrialClient

MOST_PATHS = 64  # past these, the settings are a list of data files


class PrivatePaths:
    def __init__(self, client: TrialClient) -> None:
        self._client = client
        self._private: dict[str, str] = {}  # by the text that was asked about
        self._users: dict[str, str] = {}  # by the private text

    def placed(self, name: str, value: Any) -> Any:
        """The value that the script gets for flag `name`. Most often it is `value` itself."""
        if type(value) in (list, tuple):
            items = [self.placed(name, each) for each in value]
            is_same = all(new is old for new, old in zip(items, value, strict=True))
            if is_same:
                return value
            return type(value)(items)
        if not (type(value) is str or isinstance(value, os.PathLike)):
            return value
        text = os.fsdecode(value)
        private = self._ask(name, text)
        if private != text:
            with suppress(Exception):  # a library's kind of path may need more than its text
                return type(value)(private)  # type: ignore[call-arg]
        return value

    def placed_word(self, word: str, before: str) -> str:
        """For a raw argument, which may be `--out=PATH`, or follow its option."""
        option, equals, value = word.partition("=")
        if equals and "/" not in option:
            return f"{option}={self.placed(option, value)}"
        name = before if before.startswith("-") else ""
        return str(self.placed(name, word))

    def place_in(self, holder: Any, paths: Mapping[str, Keys]) -> None:
        """Change a parser's result, where each flag lies at its keys."""
        for name, keys in paths.items():
            # Each library has its own error for a setting that is missing or read-only.
            with suppress(Exception):
                value = get_at(holder, keys)
                private = self.placed(name, value)
                if private is not value:
                    _assign(get_at(holder, keys[:-1]), keys[-1], private)

    def as_given(self, value: Any) -> Any:
        """A plain value, with the user's path for each private one in it."""
        if self._users and isinstance(value, list):
            return [self.as_given(each) for each in value]
        if self._users and isinstance(value, str):
            for private in sorted(self._users, key=len, reverse=True):
                value = value.replace(private, self._users[private])
        return value

    def _ask(self, name: str, text: str) -> str:
        if text not in self._private:
            if not text.startswith(("/", "~/", "../")) or len(self._private) >= MOST_PATHS:
                return text
            private, users = self._client.private_path(name, text)
            self._private[text] = private
            if private != users:
                self._users[private] = users
        return self._private[text]


def _assign(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, Mapping | list):
        holder[key] = value  # type: ignore[index]
    elif hasattr(holder, "__dataclass_fields__"):  # it may be frozen
        object.__setattr__(holder, key, value)
    else:
        setattr(holder, key, value)
