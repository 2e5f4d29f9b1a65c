"""A window of a run's console, read backwards, so that the log's size does not matter."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup, escape
from rich.ansi import AnsiDecoder
from rich.color import Color
from rich.style import Style

from trialrun._store.read import terminal_text
from trialrun._store.read.terminal_text import strip_escapes
from trialrun._web.data.confine import confined

LINES = 1000
LONGEST = 2**13  # bytes at the end of a line, where a bar's last state is
MOST_TEXT = 2**18
MOST_SCANNED = 2**27
_CHUNK = 2**20

Sizes = tuple[tuple[Path, int], ...]


class ConsoleLine(NamedTuple):
    offset: int  # where it starts, counting through the logs of all attempts
    text: str
    html: Markup


class ConsoleWindow(NamedTuple):
    lines: list[ConsoleLine]
    start: int
    end: int
    size: int


def log_sizes(folder: Path) -> Sizes:
    with suppress(OSError):
        paths = (confined(folder, path.name) for path in terminal_text.console_logs(folder))
        return tuple((path, path.stat().st_size) for path in paths if path)
    return ()


def read_window(folder: Path, end: int | None = None, find: str = "") -> ConsoleWindow:
    """The lines up to the offset `end`, or the last ones, that hold `find` in any case."""
    sizes = log_sizes(folder)
    size = sum(size for _, size in sizes)
    if end is None or end > size:
        end = size
    return _read_window(sizes, end, size, find.casefold())


@lru_cache(maxsize=16)
def _read_window(sizes: Sizes, end: int, size: int, find: str) -> ConsoleWindow:
    found: list[tuple[int, str]] = []
    room, start = MOST_TEXT, end
    with suppress(OSError):
        for start, line in _backwards(sizes, end):
            if not find or find in strip_escapes(line.decode(errors="replace")).casefold():
                text = "".join(terminal_text.folded([line], colours=True))
                found.append((start, text))
                room -= len(text) + 40 * text.count("\x1b")
            if len(found) == LINES or room < 0 or end - start > MOST_SCANNED:
                break
    decoder = AnsiDecoder()
    lines = [ConsoleLine(at, strip_escapes(text), _html(decoder, text)) for at, text in found[::-1]]
    return ConsoleWindow(lines, start, end, size)


def _backwards(sizes: Sizes, end: int) -> Iterator[tuple[int, bytes]]:
    base = sum(size for _, size in sizes)
    for path, size in reversed(sizes):
        base -= size
        if end > base:
            yield from ((base + at, line) for at, line in _lines(path, min(end - base, size)))


def _lines(path: Path, end: int) -> Iterator[tuple[int, bytes]]:
    with open(path, "rb") as file:
        file.seek(max(end - 1, 0))
        line_end = end
        if file.read(1) == b"\n":
            line_end -= 1
        at = line_end
        held = b""  # the end of the line whose start is being looked for
        while at > 0 and line_end - at < MOST_SCANNED:
            first = file.seek(max(at - _CHUNK, 0))
            chunk = file.read(at - first)
            stop = len(chunk)
            while (newline := chunk.rfind(b"\n", 0, stop)) >= 0:
                yield first + newline + 1, _clipped(chunk[newline + 1 : stop] + held)
                stop, held, line_end = newline, b"", first + newline
            at, held = first, (chunk[:stop] + held)[-LONGEST - 1 :]
        if end:
            yield at, _clipped(held)


def _clipped(line: bytes) -> bytes:
    if len(line) <= LONGEST:
        return line
    return "…".encode() + line[-LONGEST:]


def _html(decoder: AnsiDecoder, text: str) -> Markup:
    """Convert a line's ANSI styles to HTML. `decoder` carries colours from line to line."""
    if "\x1b" not in text and not decoder.style:
        return escape(text)
    decoded = decoder.decode_line(text)
    parts, at = [], 0
    for start, end, style in decoded.spans:
        parts += [escape(decoded.plain[at:start]), _span(decoded.plain[start:end], style)]
        at = end
    return Markup("").join([*parts, decoded.plain[at:]])


def _span(text: str, style: Style | str) -> Markup:
    assert isinstance(style, Style)
    rules = {
        "color": _colour(style.color),
        "background": _colour(style.bgcolor),
        "font-weight": style.bold and "700",
        "opacity": style.dim and ".65",
        "font-style": style.italic and "italic",
        "text-decoration": style.underline and "underline",
    }
    css = ";".join(f"{name}:{value}" for name, value in rules.items() if value)
    return Markup('<span style="{}">{}</span>').format(css, text)


def _colour(colour: Color | None) -> str | None:
    """A CSS colour. The 16 basic colours come from the theme, to be legible on its background."""
    if colour is None or colour.is_default:
        return None
    if colour.number is not None and colour.number < 16:
        return f"var(--ansi-{colour.number % 8})"
    return colour.get_truecolor().hex


def raw_output(folder: Path) -> Iterator[bytes]:
    return terminal_text.chunks_of(path for path, _ in log_sizes(folder))
