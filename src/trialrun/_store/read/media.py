"""Media by step: a file for each item, and a log that lists it once it is whole."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from trialrun._store import layout
from trialrun._store.read.history import read_history
from trialrun._store.read.side_logs import entries_of, side_logs
from trialrun._store.write.events import rank_of

KINDS = ("image", "text", "histogram", "table", "audio")
ITEM_PATH = re.compile(rf"{layout.MEDIA}/\w[\w-]*/\w[\w.-]*", re.ASCII)


class MediaItem:
    """A picture, a text, a histogram, a table or a sound that a run logged."""

    __slots__ = ("_entry", "_folder", "step")

    def __init__(self, folder: Path, entry: dict[str, Any], step: float) -> None:
        self._folder = folder
        self._entry = entry
        self.step = step

    @property
    def path(self) -> Path:
        """An ordinary file, such as a PNG."""
        return self._folder / str(self._entry["path"])

    @property
    def kind(self) -> str:
        """`image`, `text`, `histogram`, `table` or `audio`."""
        return str(self._entry["kind"])

    @property
    def caption(self) -> str | None:
        caption = self._entry.get("caption")
        return str(caption) if caption else None

    def __repr__(self) -> str:
        return f"<MediaItem {self.kind} at step {self.step}: {self.path}>"


def read_media(folder: Path) -> dict[str, list[MediaItem]]:
    """By name. As with metrics, the most reliable source counts, and a later attempt's steps."""
    entries: dict[str, list[tuple[int, float, dict[str, Any]]]] = {}
    for attempt, log in side_logs(folder, layout.MEDIA_LOG):
        with suppress(OSError):
            for entry in filter(_is_sound, entries_of(log.read_bytes())):
                entries.setdefault(entry["name"], []).append((attempt, entry["t"], entry))
    _place_beside_metrics(folder, [entry for each in entries.values() for *_, entry in each])
    return {name: _items(folder, each) for name, each in entries.items()}


def _place_beside_metrics(folder: Path, entries: list[dict[str, Any]]) -> None:
    """An item that was logged with no step has that of a metric in the same call."""
    history_of = cache(lambda name: read_history(folder, name, keep=False))
    for entry in entries:
        name = entry.get("beside")
        if not isinstance(name, str):
            continue
        history = history_of(name)
        if not history:
            continue
        at = history.times.searchsorted(entry["t"])
        if at < len(history):
            entry["step"] = history.steps[at].item()


def _is_sound(entry: dict[str, Any]) -> bool:
    path, name, step = entry.get("path"), entry.get("name"), entry.get("step")
    is_typed = isinstance(name, str) and isinstance(step, int | float | None)
    return is_typed and entry.get("kind") in KINDS and bool(ITEM_PATH.fullmatch(str(path)))


def _items(folder: Path, entries: list[tuple[int, float, dict[str, Any]]]) -> list[MediaItem]:
    best = min({entry.get("via", "log") for *_, entry in entries}, key=rank_of)
    entries.sort(key=lambda each: each[:2])
    items: list[MediaItem] = []
    for _, attempt in groupby(entries, lambda each: each[0]):
        own: list[MediaItem] = []
        step = items[-1].step if items else 0
        last_time = None
        for _, time, entry in attempt:
            if entry.get("via", "log") != best:
                continue
            given = entry.get("step", entry.get("epoch"))
            if isinstance(given, int | float):
                step = given
            elif time != last_time:  # the items of one call share a step
                step += 1
            own.append(MediaItem(folder, entry, step))
            last_time = time
        if own:  # they replace the earlier attempts' items, from their first step on
            items = [item for item in items if item.step < own[0].step] + own
    return sorted(items, key=lambda item: item.step)
