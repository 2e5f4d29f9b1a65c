"""One attempt's event logs, read on from where the last look ended."""

from __future__ import annotations

import heapq
import math
import zlib
from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO

from trialrun._store.encoding import loads
from trialrun._store.reader import rank_of

Key = tuple[str, int, Any]  # a metric's name, the rank of its source, and its fold

# A point is this many numbers: value, step, epoch, time, and the place at which a later attempt
# that logs the same place takes over.
WIDTH = 5
_NUMBERS = (int, float)
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")


class Rewritten(Exception):
    """A log is not the one that was read before."""


@dataclass
class Logs:
    places: dict[str, list[int]] = field(default_factory=dict)  # an offset, and a checksum there
    fields: dict[str, Any] = field(default_factory=dict)
    points: dict[Key, array[float]] = field(default_factory=dict)
    last_time: float | None = None

    @property
    def size(self) -> int:
        return sum(offset for offset, _ in self.places.values())

    def read_on(self, files: Mapping[str, Path]) -> None:
        if self.places.keys() - files.keys():
            raise Rewritten
        streams = [self._events(name, path) for name, path in files.items()]
        for event in (
            streams[0] if len(streams) == 1 else heapq.merge(*streams, key=itemgetter("t"))
        ):
            self.last_time = event["t"]
            if "m" in event:
                try:
                    self._add(event)
                except TypeError:  # its step, epoch or fold is nothing that we write
                    continue
            elif isinstance(event.get("set"), dict):
                self._set(event["set"], event["t"])

    def _events(self, name: str, path: Path) -> Iterator[dict[str, Any]]:
        offset, checksum = self.places.get(name, (0, 0))
        with open(path, "rb") as file:
            if _checksum(file, offset) != checksum:
                raise Rewritten
            for line in file:
                try:
                    event = loads(line)
                    sound = type(event["t"]) in _NUMBERS and type(event.get("m", event)) is dict
                except (ValueError, TypeError, KeyError):
                    if not line.endswith(b"\n"):  # it is being written
                        break
                    sound = False
                offset += len(line)
                if sound:
                    yield event
            self.places[name] = [offset, _checksum(file, offset)]

    def _add(self, event: dict[str, Any]) -> None:
        time, given, epoch = event["t"], event.get("step"), event.get("epoch")
        rank, fold = rank_of(event["via"]) if "via" in event else 0, event.get("fold")
        for name, value in event["m"].items():
            if type(value) not in _NUMBERS:
                if value not in _NOT_FINITE:
                    continue
                value = float(value)
            held = self.points.get((name, rank, fold))
            if held is None:
                held = self.points[name, rank, fold] = array("d")
            step = given if given is not None else held[1 - WIDTH] + 1 if held else 1
            place = step if epoch is None or given is not None else epoch
            held.fromlist([value, step, math.nan if epoch is None else epoch, time, place])

    def _set(self, changes: dict[str, Any], time: float) -> None:
        for name, value in changes.items():
            was = self.fields.get(name)
            both = isinstance(was, dict) and isinstance(value, dict)
            self.fields[name] = was | value if both else value
        if "status" in changes:
            self.fields["end"] = time


def _checksum(file: BinaryIO, offset: int) -> int:
    """Of the bytes just before `offset`, where it leaves the file."""
    start = file.seek(max(offset - 256, 0))
    return zlib.crc32(file.read(offset - start))
