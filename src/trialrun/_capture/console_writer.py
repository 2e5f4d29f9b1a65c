"""Writing a run's console log."""

import os
from io import FileIO

from trialrun._store import layout
from trialrun._store.masking.search import Span
from trialrun._store.masking.secrets import SAMPLE, evident_in, with_masks
from trialrun._store.write.attempt import Attempt

_CONTEXT = 100  # bytes of the previous write, which may hold a secret's name
_LONGEST = 4000  # of a secret that is held back until it is complete
_SEQUEL = f"{SAMPLE}@".encode()  # completes a secret that has begun, also in a URL


class ConsoleLog:
    """Writes one attempt's console as raw bytes, with secrets masked."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._secrets = attempt, attempt.log.secrets
        self._file: FileIO | None = None
        self._held = self._before = b""
        self._path = attempt.dir / layout.console_log(attempt.number)
        self._size = 0

    def state(self) -> tuple[int, bytes, bytes]:
        """The bytes written, the last of them in clear, and those that are held back."""
        return self._size, self._before, self._held

    def go_back(self, state: tuple[int, bytes, bytes]) -> None:
        """Go on from a state of another process's writer."""
        self._size, self._before, self._held = state
        os.truncate(self._path, self._size)

    def write(self, data: bytes) -> None:
        skip = len(self._before)
        data = self._before + self._held + data
        spans = self._spans(data)
        cut = max(self._unfinished(data), skip)
        for start, end in sorted(spans, reverse=True):
            if start < cut < end:
                cut = max(start, skip)
        self._before, self._held = data[max(cut - _CONTEXT, 0) : cut], data[cut:]
        self._before = self._before.rpartition(b"\n")[2]
        self._append(with_masks(data[:cut], (span for span in spans if span[1] <= cut), skip)[0])

    def close(self) -> None:
        data = self._before + self._held
        self._append(with_masks(data, self._spans(data), len(self._before))[0])
        self._held = b""
        if self._file is not None:
            self._file.close()

    def _spans(self, data: bytes) -> list[Span]:
        """What is only evident is not learnt, as a download may print a signed URL per file."""
        return self._secrets.find(data) + evident_in(data)

    def _unfinished(self, data: bytes) -> int:
        """Where a secret may start that the next write ends; the length of `data` if nowhere."""
        if data.endswith(b"\n"):
            return len(data)
        line = data[-_LONGEST:].rpartition(b"\n")[2].rpartition(b"\r")[2]
        sizes = [len(line) - start for start, end in evident_in(line + _SEQUEL) if end > len(line)]
        for secret in map(os.fsencode, self._secrets.known):
            size = secret.rfind(data[-1:]) + 1
            while size and not data.endswith(secret[:size]):
                size = secret.rfind(data[-1:], 0, size - 1) + 1
            sizes.append(size)
        return len(data) - max([0, *sizes])

    def _append(self, data: bytes) -> None:
        try:
            while data and not self._attempt.log.is_superseded():
                if self._file is None:
                    self._file = FileIO(self._path, "a")
                written = self._file.write(data)
                self._size, data = self._size + written, data[written:]
        except OSError as error:
            self._attempt.log.note_cut("the console", error)
        except ValueError:  # closed: a thread is still printing
            pass
