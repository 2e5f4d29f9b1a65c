"""Taking back all that an attempt has recorded since some moment."""

import os

from trialrun._store import layout
from trialrun._store.write.attempt import Attempt, delete_folder


def can_rewind(attempt: Attempt) -> bool:
    """The files of earlier attempts cannot be put back."""
    return attempt.number == 1 or not (attempt.dir / layout.OUTPUTS).exists()


def forget_files(attempt: Attempt) -> None:
    """Delete the run's outputs, so that the next attempt starts afresh."""
    delete_folder(attempt.dir / layout.FILES)
    (attempt.dir / layout.OUTPUTS).unlink(missing_ok=True)


class Bookmark:
    """A run's folder as it is now. Readers notice a log that was cut, and read it anew."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._names = set(os.listdir(attempt.dir))
        self._size = os.path.getsize(attempt.dir / layout.owner_log(attempt.number))

    def rewind(self) -> None:
        """No process of the job may be left. What a user has added meanwhile stays."""
        attempt = self._attempt
        attempt.log.truncate(self._size)
        for name in set(os.listdir(attempt.dir)) - self._names:
            path = attempt.dir / name
            if name == layout.LABELS or name.startswith("stop-"):
                continue
            if path.is_dir():
                delete_folder(path)
            else:
                path.unlink(missing_ok=True)
