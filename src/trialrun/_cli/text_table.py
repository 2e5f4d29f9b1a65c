"""Plain aligned tables. Not rich's, which takes seconds over ten thousand rows."""

import shutil
import sys
from collections.abc import Sequence
from typing import Any

import click

from trialrun._store.read.terminal_text import printable

GAP = "  "
COLOURS = {
    "completed": "green",
    "running": "cyan",
    "failed": "red",
    "damaged": "red",
    "lost": "yellow",
    "interrupted": "yellow",
}


def terminal_width() -> int | None:
    if not sys.stdout.isatty():
        return None
    return shutil.get_terminal_size().columns


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def clip(text: str, longest: int) -> str:
    text = printable(text)
    if len(text) <= longest:
        return text
    return f"{text[: longest - 1]}…"


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]], longest: int = 40) -> None:
    cells = [[printable(name) for name in header]]
    cells += [[clip(str(cell), longest) for cell in row] for row in rows]
    widths = [max(map(width_of, column)) for column in zip(*cells, strict=True)]
    status = None  # the column to colour
    if "status" in header and sys.stdout.isatty():
        status = header.index("status")
    lines = []
    for row in cells:
        padded = [
            cell + " " * (width - width_of(cell)) for cell, width in zip(row, widths, strict=True)
        ]
        if status is not None and row[status] in COLOURS:
            padded[status] = click.style(padded[status], fg=COLOURS[row[status]])
        lines.append(GAP.join(padded).rstrip())
    click.echo("\n".join([click.style(lines[0], bold=True), *lines[1:]]))
