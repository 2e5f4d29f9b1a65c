"""A console log as a terminal would have left it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

CHUNK = 1 << 16
LONGEST_LINE = 1 << 20  # a longer one is broken, so that memory stays flat

_ESCAPE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[@-Z\\-_])"


def strip_escapes(text: str) -> str:
    if "\x1b" not in text:
        return text
    return re.sub(_ESCAPE, "", text)


def printable(text: str) -> str:
    """A user's text on one line, with nothing that a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " for c in text)


def last_state(line: bytes) -> bytes:
    """A line's final text after its redraws: the last redraw that is not blank."""
    if b"\r" in line or b"\b" in line:
        for part in reversed(re.split(rb"\r|\x08{2,}", line)):
            if part.strip():
                return re.sub(rb"[^\x08]?\x08", b"", part)
        return b""
    return line


class LineBuffer:
    """Splits a stream of bytes into complete lines, buffering only the unfinished one."""

    def __init__(self) -> None:
        self._open = b""

    def feed(self, data: bytes) -> bytes:
        """The lines that `data` finishes, each with its newline, and with their redraws folded."""
        finished, newline, rest = (self._open + data).rpartition(b"\n")
        if len(rest) > CHUNK:  # a progress bar may be redrawn for ever without a newline
            cut = rest.rfind(b"\r")
            if cut > 0:
                rest = last_state(rest[:cut]) + rest[cut:]
        if b"\r" in finished or b"\b" in finished:
            finished = b"\n".join(map(last_state, finished.split(b"\n")))
        finished += newline
        if len(rest) > LONGEST_LINE:
            finished += rest + b"\n"
            rest = b""
        self._open = rest
        return finished

    def close(self) -> bytes:
        rest = last_state(self._open)
        self._open = b""
        return rest


def console_logs(folder: Path) -> list[Path]:
    return sorted(folder.glob("console-*.log"), key=lambda path: (len(path.name), path.name))


def raw_output(folder: Path) -> Iterator[bytes]:
    return chunks_of(console_logs(folder))


def chunks_of(logs: Iterable[Path]) -> Iterator[bytes]:
    for path in logs:
        with open(path, "rb") as file:
            while chunk := file.read(CHUNK):
                yield chunk


def _only_colour(escape: re.Match[str]) -> str:
    if re.fullmatch(r".\[[\d;]*m", escape[0]):
        return escape[0]
    return ""


def folded(chunks: Iterable[bytes], colours: bool = False) -> Iterator[str]:
    """Text with redraws folded and escape codes removed. With `colours`, colour codes stay."""

    def text(data: bytes) -> str:
        decoded = data.decode(errors="replace")
        if not colours:
            return strip_escapes(decoded)
        return re.sub(_ESCAPE, _only_colour, decoded)

    lines = LineBuffer()
    for chunk in chunks:
        yield text(lines.feed(chunk))
    yield text(lines.close())
