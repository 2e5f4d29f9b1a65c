"""Owning one attempt at a run: making its folder, keeping it alive, and ending it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from io import FileIO
from pathlib import Path
from time import monotonic, sleep, time
from typing import Any

from trialrun._log import logger
from trialrun._store import layout, liveness
from trialrun._store.files.outputs import files_with_secrets, renew_files
from trialrun._store.json import dumps, loads
from trialrun._store.masking.secrets import Secrets
from trialrun._store.write.events import EventLog
from trialrun._store.write.stop_requests import StopRequest, read_request

_RESERVE_BYTES = bytes(8192)
_RESCUE_SECONDS = 120.0


class Attempt:
    def __init__(self, folder: Path, number: int, file: FileIO, secrets: Secrets) -> None:
        self.dir = folder
        self.number = number
        self.log = EventLog(str(folder), number, secrets, file)
        self._beat = f"{folder}/{layout.owner_log(number)}"
        self._pid = os.getpid()
        self.ended = False
        self.on_stop: Callable[[], None] | None = None  # acts as a first Ctrl-C; from any thread
        self.stop_request: StopRequest | None = None  # once that has been called
        self.has_rival = False  # the previous owner's heartbeat stopped, but it may be suspended
        self.log.set(pid=self._pid, host=liveness.host_name(), locked_on=liveness.hold(file))

    @classmethod
    def create(
        cls, root: Path, header: Mapping[str, Any], secrets: Secrets, id: str | None = None
    ) -> Attempt:
        """Create a run. Its folder is built under a temporary name, so it appears atomically."""
        id = id or layout.new_id()
        draft = f"{root}/.{id}.new"
        header = {"format": layout.FORMAT, "id": id, "start": time(), **secrets.hide_record(header)}
        attempt = None
        try:
            layout.prepare_root(root)
            os.mkdir(draft)
            layout.write_new(f"{draft}/{layout.HEADER}", dumps(header))
            log = FileIO(f"{draft}/{layout.owner_log(1)}", "a")
            attempt = cls(root / id, 1, log, secrets)
            if sys.platform == "win32":  # Windows cannot rename a folder with an open file
                log.close()
            os.rename(draft, attempt.dir)
            if log.closed:
                attempt.log.file = FileIO(attempt._beat, "a")
        except OSError as error:
            if attempt is not None:
                attempt._release()
            delete_folder(Path(draft))
            raise layout.unwritable(root, error) from None
        attempt._begin()
        return attempt

    @classmethod
    def claim(cls, folder: Path, number: int, secrets: Secrets) -> Attempt | None:
        """Start a new attempt at a stopped run. `None` if another process claimed it first."""
        log = folder / layout.owner_log(number)
        _wait_for_rescue(folder, number - 1)
        try:
            attempt = cls._claim_by_link(log, number, secrets)
            if attempt is None:  # still exclusive, but empty for a moment
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
                attempt = cls(folder, number, FileIO(os.open(log, flags, 0o666), "a"), secrets)
        except FileExistsError:
            return None
        except OSError as error:
            raise layout.unwritable(folder, error) from None
        attempt._begin()
        with attempt.log.guard("the earlier attempts' steps"):
            from trialrun._store.read.resuming import read_earlier

            attempt.log.earlier = read_earlier(folder, before=number)
        attempt.has_rival = _may_wake(folder / layout.owner_log(number - 1))
        if attempt.has_rival:
            with logger.guard("files", attempt.log):
                renew_files(folder)
        return attempt

    @classmethod
    def _claim_by_link(cls, log: Path, number: int, secrets: Secrets) -> Attempt | None:
        """Link the log into place already locked and started, so that a crash now is detected.

        `None` where there are no hard links, or an open file cannot be unlinked (Windows).
        """
        if sys.platform == "win32":
            return None
        with layout.draft_in(log.parent) as draft:
            attempt = cls(log.parent, number, FileIO(draft, "a"), secrets)
            with suppress(OSError):  # if the log exists, the fallback in `claim` finds that too
                os.link(draft, log)
                return attempt
        attempt.log.close()
        return None

    def note_sizes(self) -> None:
        """Record the sizes of other processes' logs, so that a reader can detect truncation."""
        others = self.dir.glob(f"events-{self.number}-*.jsonl")
        self.log.set(sizes={path.name: path.stat().st_size for path in others})

    def end(self, status: str, **fields: Any) -> None:
        if self.ended or self._pid != os.getpid():  # a forked child does not end its parent's run
            return
        if not self.log.is_superseded():
            with suppress(OSError):
                os.unlink(f"{self.dir}/{layout.RESERVE}")
            if self.log.secrets.known:
                found = files_with_secrets(self.dir, self.log.secrets)
                if found:
                    self.log.set(files_with_secrets=found)
        self.log.set(status=status, **{k: v for k, v in fields.items() if v is not None})
        self._release()

    def discard(self) -> None:
        """Remove a run that never trained."""
        self._release()
        delete_folder(self.dir)

    def _begin(self) -> None:
        liveness.start_beating(self._beat, self._look_for_stop)
        with suppress(OSError), open(f"{self.dir}/{layout.RESERVE}", "wb", buffering=0) as file:
            file.write(_RESERVE_BYTES)

    def _look_for_stop(self) -> None:
        stop = self.on_stop  # read once, as another thread may clear it
        if stop and not self.stop_request:
            self.stop_request = read_request(self.dir, self.number)
            if self.stop_request:
                with logger.guard("a request to stop", self.log):
                    stop()

    def _release(self) -> None:
        self.ended = True
        liveness.stop_beating(self._beat)
        self.log.close()


def _wait_for_rescue(folder: Path, number: int) -> None:
    """A killed attempt's console stays locked until its last output has been recorded."""
    if sys.platform == "win32" or _may_wake(folder / layout.owner_log(number)):
        return
    console = folder / layout.console_log(number)
    deadline = monotonic() + _RESCUE_SECONDS
    while liveness.is_alive(console, liveness.machine()) and monotonic() < deadline:
        sleep(0.02)


def _may_wake(log: Path) -> bool:
    """Whether the owner may still be alive: it never ended, and its lock is not visible here."""
    with suppress(OSError, ValueError, KeyError), open(log, "rb") as file:
        elsewhere = loads(file.readline())["set"]["locked_on"] != liveness.machine()
        return elsewhere and not liveness.has_ended(log)
    return False


def delete_folder(folder: Path) -> None:
    import shutil

    doomed = folder.with_name(f".{layout.new_id()}.gone")  # renamed first, to hide it from readers
    with suppress(FileNotFoundError, NotADirectoryError):
        folder.rename(doomed)
        if not doomed.is_symlink():
            open_up(doomed)
        shutil.rmtree(doomed, ignore_errors=True)


def open_up(folder: layout.StrPath) -> None:
    """Make a tree of our own listable and changeable, whatever modes its folders were given."""
    with suppress(OSError):
        if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            os.chmod(folder, 0o700)
        for entry in os.scandir(folder):
            if entry.is_dir(follow_symlinks=False):
                open_up(entry)
