"""Publishing to the project the files that a trial creates under a shared path."""

import filecmp
import os
from contextlib import suppress

from trialrun._exec.workdir.links import entries, is_stand_in, put


class Adoption:
    """One trial's new shared files. While it runs, the project gets hard links to them."""

    def __init__(self) -> None:
        self._given: dict[str, tuple[str, int]] = {}  # each private file, and the project's inode

    def adopt(self, private: str, real: str) -> None:
        if os.path.isdir(private) and not os.path.islink(private):
            os.makedirs(real, exist_ok=True)
            for entry in entries(private):
                if entry.name != "__pycache__":
                    self.adopt(entry.path, f"{real}/{entry.name}")
        elif not (os.path.lexists(real) or is_stand_in(private)) and os.path.lexists(private):
            put(private, real)
            self._given[real] = private, os.lstat(real).st_ino

    def withdraw(self) -> None:
        """Remove from the project what the trial has since deleted, such as a lock or temp file."""
        for real, (private, _) in list(self._given.items()):
            if self._is_as_given(real) and not os.path.lexists(private):
                os.unlink(real)
                del self._given[real]

    def publish(self, private: str, real: str, replaces: bool) -> bool:
        """Publish a final file. False if a different one is at `real` and `replaces` is not set."""
        if replaces or self._is_as_given(real) or not os.path.lexists(real):
            put(private, os.path.realpath(real))
            return True
        with suppress(OSError):
            return filecmp.cmp(private, real, shallow=False)
        return False

    def _is_as_given(self, real: str) -> bool:
        with suppress(OSError, KeyError):
            return self._given[real][1] == os.lstat(real).st_ino
        return False
