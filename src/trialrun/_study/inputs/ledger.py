"""A study's inputs, as numbered documents in its folder. A later entry replaces an earlier one.

Like a trial, a document is claimed only by a command that has read every lower one.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from trialrun._store.studies import StudyFolder
from trialrun._study.inputs.contents import place_of


class Input(NamedTuple):
    path: str = ""  # absolute, where it was first seen; empty for a function's code or argument
    stamp: list[int] | None = None  # `None` if it is no longer followed
    digests: tuple[str, ...] = ()  # of every content that counts as the same
    suffixes: tuple[str, ...] = ()  # of the names that count, in a folder
    made: bool = False  # it appeared while trials ran, so it may be their own
    guessed: bool = False  # it is only named, and may be an output
    ignored: bool = False  # trials write it


class InputLedger:
    def __init__(self, folder: StudyFolder, project: str) -> None:
        self._folder, self.project = folder, project
        #: By path from the project, which may move; or by a description in angle brackets.
        self.entries: dict[str, Input] = {}
        self.documents = 0

    def sync(self) -> list[str]:
        """Read what other commands have added, and return its keys."""
        keys: list[str] = []
        while True:
            document = self._folder.inputs(self.documents + 1)
            if document is None:
                return keys
            self.documents += 1
            with suppress(TypeError, AttributeError):
                for key, fields in document.get("inputs", {}).items():
                    self.entries[key] = _read_entry(fields)
                    keys.append(key)

    def add(self, entries: Mapping[str, Input]) -> bool:
        """False if another command has added some since the last `sync`."""
        written = {
            key: {name: value for name, value in entry._asdict().items() if value}
            for key, entry in entries.items()
        }
        if not self._folder.claim_inputs(self.documents + 1, written):
            return False
        self.documents += 1
        self.entries |= entries
        return True

    def key_of(self, path: str) -> str:
        return key_in(self.project, path)

    def locate(self, key: str) -> str:
        """Its path now: beside the project, wherever that is, or else where it was first seen."""
        beside = os.path.normpath(f"{self.project}/{key}")
        if key.endswith("/"):
            beside += "/"
        first = self.entries[key].path
        if beside == first or os.path.exists(place_of(beside)):
            return beside
        if os.path.exists(place_of(first)):
            return first
        return beside


def key_in(project: str, path: str) -> str:
    key = os.path.relpath(path, project)
    if path.endswith("/"):
        key += "/"
    return key


def _read_entry(fields: dict[str, Any]) -> Input:
    entry = Input(**{name: fields[name] for name in Input._fields if name in fields})
    return entry._replace(digests=tuple(entry.digests), suffixes=tuple(entry.suffixes))
