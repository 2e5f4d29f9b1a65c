"""A folder for what a command keeps between its trials. It lies beside their private folders."""

import os
import subprocess
import threading
from contextlib import suppress
from itertools import islice
from pathlib import Path

from trialrun._exec.workdir import links
from trialrun._exec.workdir.guard import replaced
from trialrun._log import logger
from trialrun._store import layout, liveness
from trialrun._store.files.written import stamp_at
from trialrun._store.write.attempt import delete_folder, open_up
from trialrun._values.formatting import some

_SUFFIX = ".scratch"
_ORIGINALS = "originals"
_AWAITED_ENTRIES = 5_000  # a larger folder is deleted by another process
_AWAITED_SECONDS = 0.5


class Scratch:
    def __init__(self, runs: str) -> None:
        self._views = Path(runs, layout.VIEWS)
        self._name = f".{layout.new_id()}-{liveness.machine()}{_SUFFIX}"
        self.path = self._views / self._name
        self.originals = f"{self.path}/{_ORIGINALS}"  # under it, each copy lies at its real path
        self._lock: int | None = None
        self._making = threading.Lock()

    def make(self) -> None:
        """Make the folder, and delete those that this machine's dead commands left."""
        with self._making:
            if self._lock is None:
                self._make()

    def _make(self) -> None:
        import fcntl  # Windows lacks it, and imports this module

        with layout.draft_in(self._views) as draft:
            draft.mkdir(parents=True)
            self._lock = os.open(draft, os.O_RDONLY)
            with suppress(OSError):
                fcntl.flock(self._lock, fcntl.LOCK_EX)
            draft.rename(self.path)
        for folder in self._views.glob(f".*-{liveness.machine()}{_SUFFIX}"):
            if folder != self.path and _is_abandoned(folder):
                _save_originals(folder)
                discard(folder)

    def close(self) -> None:
        if self._lock is not None:
            with suppress(OSError):  # so that no later command takes them for a dead one's
                os.rename(self.originals, f"{self.originals}.done")
            discard(self.path)
            os.close(self._lock)


def discard(folder: Path) -> None:
    """Delete a folder. Some disks take a millisecond a file, so it may go on in the background."""
    names = (name for _, folders, files in os.walk(folder) for name in (*folders, *files))
    if next(islice(names, _AWAITED_ENTRIES, None), None) is None:
        delete_folder(folder)
        return
    doomed = folder.with_name(f".{layout.new_id()}-{liveness.machine()}{_SUFFIX}")
    with suppress(OSError, subprocess.TimeoutExpired):
        folder.rename(doomed)
        open_up(doomed)
        subprocess.run(
            ["/bin/sh", "-c", 'rm -rf -- "$0" &', doomed],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # which closes when `rm` ends
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            timeout=_AWAITED_SECONDS,
        )


def _save_originals(scratch: Path) -> None:
    """A dead command's trial may have overwritten a file, of which this has the only copy."""
    top = str(scratch / _ORIGINALS)
    store = f"{scratch.parent.parent}/{replaced.FOLDER}/{layout.new_id()}"
    saved = []
    for folder, _, names in os.walk(top):
        for copy in (f"{folder}/{name}" for name in names):
            real = copy.removeprefix(top)
            if stamp_at(real) != stamp_at(copy):
                with suppress(OSError):
                    links.put(copy, store + real)
                    saved.append(real)
    if saved:
        logger.info(
            f"{some(saved)} changed since a command that was killed. What it held is in {store}."
        )


def _is_abandoned(folder: Path) -> bool:
    import fcntl

    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return True
        finally:
            os.close(descriptor)
    return False
