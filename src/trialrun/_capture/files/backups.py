"""The files that a trial has opened only to copy them. Each is an input once its copy is read."""

import os

from trialrun._capture.files import native
from trialrun._capture.snapshot.source import CODE, CONFIG
from trialrun._run.protocol import FileRead

_MOST = 1_000
_FOR_PEOPLE = (*CODE, *CONFIG, ".md", ".rst", ".log")


class Backups:
    def __init__(self) -> None:
        self._reads: dict[str, FileRead] = {}  # by the path that was opened
        self._sources: dict[str, str] = {}  # the path of the first file behind each copy

    def note_copy(self, source: str, target: str) -> None:
        source = os.path.normpath(source)
        self._sources[os.path.normpath(target)] = self._sources.get(source, source)

    def add(self, read: FileRead) -> bool:
        """Returns whether there is room to follow it."""
        if len(self._reads) >= _MOST:
            return False
        self._reads[os.path.normpath(read.opened)] = read
        return True

    def has_copy_at(self, path: str) -> bool:
        return bool(self._reads) and os.path.normpath(path) in self._sources

    def take(self, place: str) -> list[FileRead]:
        """The files whose copies are at or under `place`. For `/`, also those in archives."""
        place = os.path.normpath(place)
        if not self._reads or place == "/":
            return self._take(list(self._reads))
        if place in self._sources:
            return self._take([self._sources[place]])
        if not os.path.isdir(place):
            return []
        copies = [copy for copy in self._sources if copy.startswith(f"{place}/")]
        return self._take([self._sources[copy] for copy in copies])

    def take_natively_read(self) -> list[FileRead]:
        """At the run's end: those whose copies may have been read where no hook sees it."""
        data = (path for path in self._reads if not path.lower().endswith(_FOR_PEOPLE))
        return self._take(list(filter(native.may_have_read, data)))

    def _take(self, sources: list[str]) -> list[FileRead]:
        return [self._reads.pop(each) for each in dict.fromkeys(sources) if each in self._reads]
