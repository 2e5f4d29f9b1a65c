"""A folder of checkpoints. Each is a folder too, which appears whole or not at all."""

import json
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._store import layout

STATE = "state.json"
_NAME = re.compile(r"(\d+)-step-(\d+)")
_DRAFT = ".checkpoint-draft"


class SavedCheckpoint(NamedTuple):
    number: int
    step: int
    path: Path

    def state(self) -> dict[str, Any]:
        """Read the saved state with the standard `json`, which keeps NaN as a number."""
        return layout.checked(json.loads((self.path / STATE).read_bytes()), self.path)

    def hook_states(self, state: dict[str, Any]) -> dict[str, dict[str, Any]]:
        hooks: dict[str, dict[str, Any]] = state["hooks"]
        for at, (hook, name) in enumerate(state["blobs"]):
            hooks[hook][name] = (self.path / f"hook-{at}.bin").read_bytes()
        return hooks


class CheckpointFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def saved(self) -> list[SavedCheckpoint]:
        """The saved checkpoints, oldest first."""
        if not self.folder.is_dir():
            return []
        matches = filter(None, map(_NAME.fullmatch, os.listdir(self.folder)))
        return sorted(SavedCheckpoint(int(m[1]), int(m[2]), self.folder / m[0]) for m in matches)

    def add(
        self, state: dict[str, Any], hooks: dict[str, dict[str, Any]], write: Callable[[Path], None]
    ) -> SavedCheckpoint:
        draft = self.folder / _DRAFT
        shutil.rmtree(draft, ignore_errors=True)  # left by an attempt that was killed as it saved
        try:
            draft.mkdir(parents=True)
            write(draft)
            _write_state(draft, state, hooks)
            for path in filter(Path.is_file, draft.rglob("*")):
                with open(path, "rb") as file:  # sync, or a power cut could leave empty files
                    os.fsync(file.fileno())
            number = max((each.number for each in self.saved()), default=0) + 1
            path = draft.rename(self.folder / f"{number:04}-step-{state['step']}")
        except BaseException:
            shutil.rmtree(draft, ignore_errors=True)
            raise
        return SavedCheckpoint(number, state["step"], path)

    def remove(self, saved: SavedCheckpoint) -> None:
        with suppress(OSError):
            shutil.rmtree(saved.path.rename(self.folder / _DRAFT))


def _write_state(folder: Path, state: dict[str, Any], hooks: dict[str, dict[str, Any]]) -> None:
    blobs: list[tuple[str, str]] = []
    data: dict[str, dict[str, Any]] = {hook: {} for hook in hooks}
    for hook, values in hooks.items():
        for name, value in values.items():
            if isinstance(value, bytes):
                (folder / f"hook-{len(blobs)}.bin").write_bytes(value)
                blobs.append((hook, name))
            else:
                data[hook][name] = value
    whole = {"format": layout.FORMAT, **state, "hooks": data, "blobs": blobs}
    (folder / STATE).write_text(json.dumps(whole, default=_plain))


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a hook's state is JSON data or bytes, and one holds {value!r:.60}.")
    return value.tolist()
