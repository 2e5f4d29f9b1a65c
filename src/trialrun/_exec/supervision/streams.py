"""Forwarding a script's stdout and stderr to the user and to the record."""

import codecs
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any


class OutputStream:
    """A pipe, or a pseudo-terminal if the user has a terminal, so that colours and bars work."""

    def __init__(self, echo: Any = None) -> None:
        self._echo = echo
        self._descriptor = _descriptor(echo)
        self._terminal = self._descriptor is not None and os.isatty(self._descriptor)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        if self._terminal:
            self.reader, self.writer = os.openpty()
        else:
            self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.read_with: Callable[[int, int], bytes] = os.read
        if self._terminal:
            import termios

            modes = termios.tcgetattr(self.writer)
            modes[1] &= ~termios.OPOST  # the real terminal does that
            termios.tcsetattr(self.writer, termios.TCSANOW, modes)
            self.fit()

    def fit(self) -> None:
        """Follow the size of the user's window."""
        if self._terminal and self._descriptor is not None:
            import termios

            with suppress(OSError, termios.error):
                termios.tcsetwinsize(self.reader, termios.tcgetwinsize(self._descriptor))

    def read(self) -> bytes | None:
        """Read and echo the available output. Returns `None` at the end of the stream."""
        try:
            data = self.read_with(self.reader, 1 << 16)
        except BlockingIOError:
            return b""
        except OSError:  # how a pseudo-terminal ends
            return None
        if data and self._echo is not None:
            try:
                self._show(data)
            except (OSError, ValueError):  # as in `| head`: keep recording
                self._echo = None
        return data or None

    def _show(self, data: bytes) -> None:
        if self._descriptor is None:
            self._echo.write(self._decoder.decode(data))
            self._echo.flush()
            return
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                import select

                select.select([], [self._descriptor], [])


def _descriptor(stream: Any) -> int | None:
    """The descriptor of the real stdout or stderr; `None` for a notebook's or test's substitute."""
    with suppress(OSError, ValueError, AttributeError):
        if stream in (sys.__stdout__, sys.__stderr__):
            stream.flush()
            return int(stream.fileno())
    return None


def open_streams(echo: bool) -> list[OutputStream]:
    """Open streams for stdout and stderr. If both go to one place, one stream keeps their order."""
    if not echo:
        return [OutputStream()]
    out, err = _descriptor(sys.stdout), _descriptor(sys.stderr)
    if out is not None and err is not None and os.path.samestat(os.fstat(out), os.fstat(err)):
        return [OutputStream(sys.stdout)]
    return [OutputStream(sys.stdout), OutputStream(sys.stderr)]
