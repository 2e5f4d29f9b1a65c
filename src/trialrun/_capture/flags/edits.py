"""The files into which a job's given values are written: scripts, modules and configuration.

In a private folder the job's own copy is rewritten, so every process and language reads the
values. A file of the user's is left alone, and `Redirect` has Python open a copy in its place.
"""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from trialrun._capture.flags import edit_notes
from trialrun._capture.flags.redirect import COPIES, OPENED, ORIGINALS, Redirect, touch
from trialrun._capture.pausing import unwatched
from trialrun._log import logger
from trialrun._run import active
from trialrun._store import layout

if TYPE_CHECKING:
    from trialrun._store.write.attempt import Attempt

FOLDER = "edits"  # in the job's temporary folder, since they may hold secrets
_CLAIMED = "claimed"  # an empty file for each flag that the script took when it was run again
_BESIDE = "beside"

# Takes the copy's path, the user's path, and the content with its mode and its time.
SecretWriter = Callable[[str, str, tuple[bytes, int, int]], None]


class Edits:
    def __init__(
        self,
        folder: str,
        tree: str,
        leader: int,
        is_private: Callable[[str], bool],
        write_secret: SecretWriter | None = None,
    ) -> None:
        """`is_private` tells if a write to a path changes only the job's own copy.

        `write_secret` writes such a copy if it holds a secret, which must not reach the disk there.
        """
        self._write_secret = write_secret
        self.folder, self._tree, self._is_private = folder, tree, is_private
        self.redirect = Redirect(folder, tree, leader)

    def real(self, path: str | Path) -> str:
        """The path of the user's file."""
        return os.path.realpath(path).removeprefix(self._tree)

    def original(self, path: str | Path) -> bytes:
        """The file's content before any process of the job edited it."""
        saved = Path(f"{self.folder}/{ORIGINALS}{self.real(path)}")
        with self._alone():
            source = saved if saved.exists() else Path(path)
            return source.read_bytes()

    def is_edited(self, path: str | Path) -> bool:
        return os.path.exists(f"{self.folder}/{ORIGINALS}{self.real(path)}")

    def was_opened_by_a_child(self, path: str | Path) -> bool:
        return os.path.exists(f"{self.folder}/{OPENED}{self.real(path)}")

    def note_claim(self, flag: str) -> None:
        with unwatched():
            touch(f"{self.folder}/{_CLAIMED}/{flag.encode().hex()}")

    def is_claimed(self, flag: str) -> bool:
        return os.path.exists(f"{self.folder}/{_CLAIMED}/{flag.encode().hex()}")

    def put(self, path: str | Path, data: bytes) -> None:
        """From now on the job reads `data` at `path`. Of a job's processes, the first one wins."""
        real = self.real(path)
        original = self.original(path)
        with self._alone(), unwatched():
            if not self.is_edited(path):
                now = time.time_ns()  # a copy with any other time has been written to by the job
                if not self._rewrite_private_copy(real, data, os.stat(path)):
                    _write(f"{self.folder}/{COPIES}{real}", data, 0o600, now)
                _write(f"{self.folder}/{ORIGINALS}{real}", original, 0o600, now)
        if self.redirect.copy_of(real):
            self.redirect.install()

    def withdraw(self, path: str | Path) -> None:
        """Let the job write to the user's file after all."""
        copy = self.redirect.copy_of(path)
        if copy is not None:
            os.unlink(copy)

    def copies(self) -> dict[str, str]:
        """Those that stand in for a file of the user's, by that file's real path."""
        top = f"{self.folder}/{COPIES}"
        return {copy.removeprefix(top): copy for copy in _files(top)}

    def mend_duplicates(self, folders: Iterable[str]) -> None:
        """A program may have copied or unpacked the user's files into one of these folders."""
        folders = [".", *folders]
        with unwatched():
            for real, copy in self.copies().items():
                parts = real.split("/")
                endings = ["/".join(parts[at:]) for at in range(1, len(parts))]
                paths = {os.path.realpath(f"{f}/{ending}") for f in folders for ending in endings}
                for path in paths - {real}:
                    if self._is_new_duplicate(path, real):
                        _write(path, Path(copy).read_bytes(), os.stat(path).st_mode & 0o777, None)

    def _is_new_duplicate(self, path: str, real: str) -> bool:
        saved = Path(f"{self.folder}/{ORIGINALS}{real}")
        with suppress(OSError):
            is_new = os.stat(path).st_ctime_ns >= saved.stat().st_ctime_ns
            return is_new and Path(path).read_bytes() == saved.read_bytes()
        return False

    def among_its_neighbours(self, path: str) -> str:
        """A path of the copy, in a folder that has links to all that lies beside the file."""
        real = os.path.realpath(path)
        source = os.path.dirname(real)
        folder = f"{self.folder}/{_BESIDE}/{os.urandom(4).hex()}"
        os.makedirs(folder)
        for name in os.listdir(source):
            neighbour = f"{source}/{name}"
            os.symlink(self.redirect.copy_of(neighbour) or neighbour, f"{folder}/{name}")
        return f"{folder}/{os.path.basename(real)}"

    def _rewrite_private_copy(self, real: str, data: bytes, status: os.stat_result) -> bool:
        """Returns whether the file's real path leads to that copy too."""
        place = next(filter(self._is_private, (self._tree + real, real)), None)
        if place is None:
            return False
        edit_notes.note(self._tree, real, data)
        mode = status.st_mode & 0o777
        modified = time.time_ns()
        if real.endswith(".py"):
            # Cached bytecode is checked by whole seconds and size, so each text gets its own time.
            modified = max(status.st_mtime_ns - (60 + zlib.crc32(data) % 10**6) * 10**9, 0)
        try:
            if self._write_secret is not None and _holds_secret(data):
                self._write_secret(place, real, (data, mode, modified))
            else:
                _write(place, data, mode, modified)
        except PermissionError:  # its folder is read-only
            return False
        return os.path.exists(real) and os.path.samefile(place, real)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Ranks start at the same time, and each of them edits the script."""
        import fcntl  # Windows lacks it, and imports this module

        descriptor = os.open(os.path.dirname(self.folder), os.O_RDONLY)
        try:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def _holds_secret(data: bytes) -> bool:
    run = active.current()
    return run is not None and bool(run.log.secrets.find(data))


def _write(path: str, data: bytes, mode: int, modified: int | None) -> None:
    """Replace the file, so that no reader sees half of it."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = f"{path}.draft"
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(data)
    if modified is not None:
        os.utime(draft, ns=(modified, modified))
    os.replace(draft, path)


def keep_what_was_written(folder: str, attempt: Attempt) -> None:
    """Move into the record what the job saved to a copy, or beside one."""
    for name, path in _written(folder):
        import shutil

        target = attempt.dir / layout.FILES / name
        while target.exists():
            target = target.parent / "captured" / target.name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)
        logger.warning(
            f"run {attempt.dir.name} wrote {name} where it had a copy with the given flags. Your "
            "file is unchanged, and what it wrote is in the run's files.",
            topic="wrote to an edited file",
            scope=attempt.log,
        )


def _written(folder: str) -> list[tuple[str, str]]:
    """The name that the job used for each file, and its place. Two may have one name."""
    written = []
    for copy in _files(f"{folder}/{COPIES}"):
        real = copy.removeprefix(f"{folder}/{COPIES}")
        with suppress(OSError):
            if os.stat(copy).st_mtime_ns != os.stat(f"{folder}/{ORIGINALS}{real}").st_mtime_ns:
                written.append((os.path.basename(real), copy))
    for path in _files(f"{folder}/{_BESIDE}"):
        written.append((path.removeprefix(f"{folder}/{_BESIDE}/").partition("/")[2], path))
    return written


def _files(top: str) -> Iterator[str]:
    for folder, _, names in os.walk(top):
        paths = (f"{folder}/{name}" for name in names)
        yield from (path for path in paths if not os.path.islink(path))
