"""A runs folder as the server knows it, kept fresh without reading it all for each request."""

import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from trialrun._errors import TrialrunError, UsageError
from trialrun._status import Status
from trialrun._store.catalog.catalog import Catalog, newest_first
from trialrun._store.layout import is_run
from trialrun._store.record import Record, stored
from trialrun._web.data.tail import RunCache, RunData

QUICK_SECONDS = 0.05  # a full scan that takes longer than this runs in the background
REST = 10  # pause between background scans, as a multiple of the last one's duration


class NotFound(UsageError):
    """No such run, study or file."""


class CatalogSnapshot(Catalog):
    """The runs at one moment. It is reused until a run changes, so its queries are cached."""

    def __init__(self, root: Path, records: Iterable[Record]) -> None:
        super().__init__(root)
        self.everything = newest_first(records)
        self.matching = lru_cache(maxsize=8)(self.select)


class LiveCatalog:
    """New, running and edited runs are always current. Others update at the next full scan."""

    def __init__(self, root: Path, external_runs: Iterable[Record] = ()) -> None:
        """`external_runs` are runs that the user named, which may lie in other folders."""
        self.root, self.run_cache = root, RunCache()
        self._external_runs = {record.id: record.dir for record in external_runs}
        self._lock = threading.Lock()
        self._records: dict[str, Record] = {}
        self._names: set[str] = set()
        self._edited: dict[str, float] = {}
        self._took, self._due = 0.0, 0.0
        self._latest: CatalogSnapshot | None = None
        self._listed: tuple[int, set[str]] = 0, set()

    def catalog(self) -> CatalogSnapshot:
        with self._lock:
            if self._took < QUICK_SECONDS:
                self._adopt(*self._look())
            else:
                self._follow()
                if time.monotonic() > self._due:
                    self._due = float("inf")
                    threading.Thread(target=self._look_aside, daemon=True).start()
            if self._latest is None:
                self._latest = CatalogSnapshot(self.root, self._records.values())
            return self._latest

    def find(self, ref: str) -> Path:
        """The folder of a run in this catalog, by any reference that the command line accepts."""
        if ref in self._external_runs:
            return self._external_runs[ref]
        folder = self.root / ref
        if "/" in ref or "\\" in ref or ref[:1] in "._" or not self._holds(folder):
            try:
                folder = self.catalog().get(ref).dir
            except UsageError as error:
                raise NotFound(str(error)) from None
        if folder.parent != self.root or not self._holds(folder):
            raise NotFound(f"there is no run {ref!r} in {self.root}.")
        return folder

    def read(self, ref: str) -> RunData:
        return self.run_cache.read(self.find(ref))

    def record(self, folder: Path) -> Record:
        """As the last page had it, which needs no look at the whole runs folder."""
        known = self._records.get(folder.name)
        if known and known.dir == folder:
            return known
        return self.run_cache.read(folder).record

    def edited(self, folder: Path) -> None:
        if folder.parent == self.root:
            with self._lock:
                self._edited[folder.name] = time.monotonic()
                self._reread(folder.name)

    def _holds(self, folder: Path) -> bool:
        with suppress(OSError, ValueError, RuntimeError):
            return folder.resolve().parent == self.root.resolve() and is_run(folder)
        return False

    def _entries(self) -> set[str]:
        """The names in the runs folder, except links, whose targets must not be served."""
        with suppress(OSError):
            changed, (listed, names) = os.stat(self.root).st_mtime_ns, self._listed
            if changed != listed:
                entries = os.scandir(self.root)
                names = {e.name for e in entries if e.name[0] not in "._" and not e.is_symlink()}
                settled = time.time_ns() - changed > 2 * 10**9  # some disks' clocks tick slowly
                if not settled:
                    changed = 0  # so that it is listed again
                self._listed = changed, names
            return names
        return set()

    def _look(self) -> tuple[float, set[str], list[Record]]:
        return time.monotonic(), self._entries(), Catalog(self.root).everything

    def _look_aside(self) -> None:
        try:
            found = self._look()
        except TrialrunError:
            self._took = 0.0  # the next request scans in the foreground, and reports the error
        else:
            with self._lock:
                self._adopt(*found)

    def _adopt(self, began: float, names: set[str], records: list[Record]) -> None:
        found = {record.dir.name: record for record in records if record.dir.name in names}
        self._edited = {name: when for name, when in self._edited.items() if when > began}
        newer = {name: self._records[name] for name in self._edited if name in self._records}
        self._records, self._names, self._latest = found | newer, names, None
        self._took = time.monotonic() - began
        self._due = time.monotonic() + REST * self._took

    def _follow(self) -> None:
        names = self._entries()
        for name in self._names - names:
            self._records.pop(name, None)
            self._latest = None
        running = {name for name, each in self._records.items() if each.status == Status.RUNNING}
        for name in running | (names - self._names):
            if self._holds(self.root / name):
                self._reread(name)
        self._names = names

    def _reread(self, name: str) -> None:
        record = self.run_cache.read(self.root / name).record
        if name not in self._records or stored(record) is not stored(self._records[name]):
            self._records[name], self._latest = record, None
