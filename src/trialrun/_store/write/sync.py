"""Syncing a run's folder from one machine to its copy on another."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trialrun._store import layout
from trialrun._store.read.media import ITEM_PATH
from trialrun._store.read.side_logs import entries_of, side_logs

CHUNK_BYTES = 8 * 2**20
FILES_EVERY = 5.0  # seconds between file syncs, so that a checkpoint survives a lost node


class Chunk(NamedTuple):
    path: str
    data: bytes
    # A "log" is appended to. A whole file comes as "first" and "more", and is then "done", or
    # "torn" if it changed meanwhile. One that was deleted is "gone". An "item" of media is whole.
    part: str


class FolderSync:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._offsets = {path.name: path.stat().st_size for path in self._logs()}
        self._sent = dict(self._files())
        self._pending: Iterator[Chunk] | None = None
        self._next_look = time.monotonic() + FILES_EVERY
        self._looked_last = False
        self.behind = False

    def changes(self, last: bool) -> list[Chunk]:
        """The next changes, up to a bounded size. Call again while `behind` is set."""
        growths = [self._growth(path) for path in self._logs()]
        chunks = [chunk for chunk in growths if chunk.data]
        media, has_more = self._new_media()
        if (
            self._pending is None
            and not self._looked_last
            and (last or time.monotonic() > self._next_look)
        ):
            self._pending = self._file_changes()
            self._looked_last = last
        if self._pending is not None:
            size = 0
            for chunk in self._pending:
                chunks.append(chunk)
                size += len(chunk.data)
                if size >= CHUNK_BYTES:
                    break
            else:
                self._pending = None
                self._next_look = time.monotonic() + FILES_EVERY
        full = any(len(chunk.data) == CHUNK_BYTES for chunk in chunks)
        is_unfinished = self._pending is not None or (last and not self._looked_last)
        self.behind = full or has_more or is_unfinished
        return chunks + media

    def _new_media(self) -> tuple[list[Chunk], bool]:
        """Each item's file comes before the line that lists it. Also, whether there are more."""
        chunks = []
        size = 0
        for _, log in side_logs(self._folder, layout.MEDIA_LOG):
            with open(log, "rb") as file:
                file.seek(self._offsets.get(log.name, 0))
                while (line := file.readline()).endswith(b"\n"):
                    for entry in entries_of(line):
                        path = str(entry.get("path"))
                        if ITEM_PATH.fullmatch(path):
                            data = (self._folder / path).read_bytes()
                            chunks += [Chunk(path, data, "item"), Chunk(log.name, line, "log")]
                            size += len(data) + 1000
                    self._offsets[log.name] = file.tell()
                    if size >= CHUNK_BYTES:
                        return chunks, True
        return chunks, False

    def _logs(self) -> list[Path]:
        patterns = "events-*.jsonl", "console-*.log", "system-*.jsonl"
        return [path for pattern in patterns for path in self._folder.glob(pattern)]

    def _growth(self, path: Path) -> Chunk:
        with open(path, "rb") as file:
            file.seek(self._offsets.get(path.name, 0))
            data = file.read(CHUNK_BYTES)
            self._offsets[path.name] = file.tell()
        match = layout.LOG.fullmatch(path.name)
        # Every file has one writer. The coordinator writes the owner's log, so this one is renamed.
        if match and not match[2]:
            return Chunk(f"{path.stem}-node.jsonl", data, "log")
        return Chunk(path.name, data, "log")

    def _files(self) -> Iterator[tuple[str, tuple[int, int]]]:
        tops = [self._folder / name for name in (layout.LABELS, layout.ENVIRONMENT, layout.OUTPUTS)]
        tops += self._folder.glob("cut-*")
        for part in (layout.FILES, layout.PLOTS):
            tops += (self._folder / part).rglob("*")
        for path in tops:
            with suppress(OSError):
                if path.is_file():
                    stat = path.stat()
                    name = path.relative_to(self._folder).as_posix()
                    yield name, (stat.st_size, stat.st_mtime_ns)

    def _file_changes(self) -> Iterator[Chunk]:
        now = dict(self._files())
        for name in self._sent.keys() - now.keys():
            del self._sent[name]
            yield Chunk(name, b"", "gone")
        for name, stamp in now.items():
            if self._sent.get(name) != stamp:
                with suppress(OSError), open(self._folder / name, "rb") as file:
                    yield Chunk(name, file.read(CHUNK_BYTES), "first")
                    while data := file.read(CHUNK_BYTES):
                        yield Chunk(name, data, "more")
                    stat = os.fstat(file.fileno())
                    self._sent[name] = stamp
                    if (stat.st_size, stat.st_mtime_ns) == stamp:
                        yield Chunk(name, b"", "done")
                    else:  # it is being written
                        yield Chunk(name, b"", "torn")


def receive(folder: Path, chunks: list[Chunk]) -> None:
    draft = folder / ".incoming"
    for name, data, part in chunks:
        target = folder / name
        if not os.path.normpath(target).startswith(f"{os.path.normpath(folder)}/"):
            raise ValueError(f"{name!r} lies outside the run")
        if part == "done":
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(target)
        elif part == "item":
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(data)
        elif part == "gone":
            target.unlink(missing_ok=True)
        elif part == "torn":
            draft.unlink(missing_ok=True)
        elif part == "first":
            draft.write_bytes(data)
        else:
            growing = target if part == "log" else draft
            with open(growing, "ab") as file:
                file.write(data)
