"""How studies are told apart. Each has an id, so merged runs folders may hold two of one name.

A study goes by its name while no other has that name, and otherwise by `NAME@ID`.
"""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from trialrun._errors import UsageError
from trialrun._store import layout

NO_ID = "old"  # stands for the id of a study that began before studies had one


class StudyKey(NamedTuple):
    name: str
    id: str

    @classmethod
    def of_run(cls, summary: dict[str, Any]) -> "StudyKey":
        id = summary.get("study_id")
        if not (isinstance(id, str) and layout.RUN_ID.fullmatch(id)):
            id = NO_ID
        return cls(summary.get("study_name") or summary["study"], id)

    @property
    def folder_name(self) -> str:
        if self.id == NO_ID:
            return encoded(self.name)
        return f"{encoded(self.name)}.{self.id}"

    def header(self) -> dict[str, str]:
        """The fields by which a run belongs to the study."""
        if self.id == NO_ID:
            return {"study": self.name}
        return {"study": self.name, "study_id": self.id}

    def __str__(self) -> str:
        return f"{self.name}@{self.id}"


class StudyNames:
    """A snapshot of the studies' folders in a runs folder."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._ids: dict[str, list[str]] = {}

    @cached_property
    def _entries(self) -> list[str]:
        with suppress(OSError):
            return os.listdir(self._root / layout.STUDIES)
        return []

    def all(self) -> list[StudyKey]:
        keys = (_key_of_folder(folder) for folder in self._entries)
        return sorted(key for key in keys if key)

    def ids(self, name: str) -> list[str]:
        if name not in self._ids:
            start = encoded(name)
            keys = (_key_of_folder(each) for each in self._entries if each.startswith(start))
            self._ids[name] = sorted(key.id for key in keys if key and encoded(key.name) == start)
        return self._ids[name]

    def label(self, key: StudyKey) -> str:
        """What the study is called in listings and commands."""
        if self.ids(key.name) in ([], [key.id]):
            return key.name
        return str(key)

    def labelled(self, summary: dict[str, Any]) -> dict[str, Any]:
        """A run's summary, with its study's label in place of the name."""
        if not isinstance(summary.get("study"), str):
            return summary
        key = StudyKey.of_run(summary)
        label = self.label(key)
        if label == summary["study"]:
            return summary
        return summary | {"study": label, "study_name": key.name}

    def find(self, text: str) -> StudyKey | None:
        """The study that `text` names, if it has a folder. Raises if several have that name."""
        keys = [StudyKey(text, id) for id in self.ids(text)]
        if len(keys) > 1:
            choices = " or ".join(f"{key}{self._described(key)}" for key in keys)
            raise UsageError(
                f"{len(keys)} studies in {self._root} are named {text!r}, as after a merge of runs "
                f"folders. Name one in full: {choices}."
            )
        if keys:
            return keys[0]
        name, _, id = text.rpartition("@")
        if name and id in self.ids(name):
            return StudyKey(name, id)
        return None

    def _described(self, key: StudyKey) -> str:
        import time

        path = self._root / layout.STUDIES / key.folder_name / layout.STUDY_SETTINGS
        with suppress(OSError, ValueError, KeyError, TypeError, layout.NewerFormat):
            settings = layout.read_document(path)
            began = time.strftime("%Y-%m-%d %H:%M", time.localtime(settings["start"]))
            if settings["objective"]:
                return f" (begun {began}, to {settings['direction']} {settings['objective']})"
            return f" (begun {began})"
        return ""


def encoded(name: str) -> str:
    """A name as part of a file's name. It holds no dot, so an id can follow one."""
    return quote(name, safe="", errors="backslashreplace").replace(".", "%2E")


def _key_of_folder(folder: str) -> StudyKey | None:
    name, dot, id = folder.partition(".")
    if not name or (dot and not layout.RUN_ID.fullmatch(id)):
        return None
    return StudyKey(unquote(name), id or NO_ID)
