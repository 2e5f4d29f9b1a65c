"""Where the progress bar is drawn: a terminal, a notebook, or a plain log."""

import html
import os
import sys
from contextlib import suppress
from itertools import cycle
from typing import Any

from rich.cells import cell_len

from trialrun._flags.notebook import ipython_shell
from trialrun._log import logger
from trialrun._run.active import INHERITED, is_further_rank
from trialrun._run.streams import watch_streams

_WIDTH = 20  # of the bar
_ERASE = "\r\x1b[K"


class Renderer:
    """Shows nothing. `share` is the part of the work that is done, or `None` if that is unknown."""

    @property
    def shares_the_search(self) -> bool:
        """Whether a search in this process writes here too. A subprocess has its own console."""
        return INHERITED not in os.environ

    def pause(self, elapsed: float) -> float:
        """Seconds until the next drawing."""
        return float("inf")

    def draw(self, share: float | None, text: str) -> None: ...

    def close(self, share: float | None, text: str | None) -> None:
        """Remove the bar, and leave `text` as the final line if there is one."""


def choose_renderer() -> Renderer:
    if is_further_rank() or sys.stderr is None:
        return Renderer()
    if hasattr(ipython_shell(), "kernel"):
        return Notebook()
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        return Terminal()
    return Log()


class Log(Renderer):
    def pause(self, elapsed: float) -> float:
        return min(max(elapsed / 4, 10), 300)  # a day's training makes some 300 lines

    def draw(self, share: float | None, text: str) -> None:
        if share is not None:
            text = f"{int(share * 100):3}%  {text}"
        logger.info(text)

    def close(self, share: float | None, text: str | None) -> None:
        if text is not None:
            logger.info(text)


class Notebook(Renderer):
    """One output that is updated in place. It needs no widgets, so it is saved with the file."""

    def __init__(self) -> None:
        self._handle: Any = None

    def pause(self, elapsed: float) -> float:
        return 0.25

    def draw(self, share: float | None, text: str) -> None:
        value = ""  # which gives an indeterminate bar
        if share is not None:
            value = f' value="{share:.4f}"'
        words = (
            f'<span style="font-family:monospace;white-space:pre-wrap">{html.escape(text)}</span>'
        )
        self._show({"text/html": f"<progress{value}></progress> {words}", "text/plain": text})

    def close(self, share: float | None, text: str | None) -> None:
        if text is not None:
            self.draw(1.0 if share is None else share, text)
        elif self._handle is not None:
            self._show({"text/plain": ""})

    def _show(self, data: dict[str, str]) -> None:
        from IPython.display import display

        if self._handle is None:
            self._handle = display(data, raw=True, display_id=True)
        else:
            self._handle.update(data, raw=True)


class Terminal(Renderer):
    """One line that is redrawn, and erased whenever the program prints.

    It avoids rich's live display, which sends stdout to stderr and breaks `input` and debuggers.
    """

    def __init__(self) -> None:
        self._stream = sys.stderr
        if "utf" in str(getattr(self._stream, "encoding", "")).lower():
            self._marks, self._spinner = "━─", cycle("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
        else:
            self._marks, self._spinner = "|.", cycle("|/-\\")
        self._drawn = self._mid_line = False
        self._unwatch = watch_streams(self._make_way, terminals_only=True)

    def pause(self, elapsed: float) -> float:
        return 0.1

    def draw(self, share: float | None, text: str) -> None:
        if not self._mid_line:
            columns = 80
            with suppress(OSError, ValueError):
                columns = os.get_terminal_size(self._stream.fileno()).columns or columns
            if share is None:
                line = f"{next(self._spinner)}  {text}"
            else:
                line = f"{self._bar(share, min(_WIDTH, columns // 6))}  {text}"
            while cell_len(line) >= columns:  # a line that wrapped could not be redrawn
                line = line.rpartition("  ")[0]
            self._write(f"\r{line}\x1b[K")
            self._drawn = True

    def close(self, share: float | None, text: str | None) -> None:
        self._make_way("")
        self._unwatch()
        if text is not None:
            bar = self._bar(1.0 if share is None else share, _WIDTH)
            line = f"{bar}  {text}\n"
            if self._mid_line:
                line = "\n" + line
            self._write(line)

    def _make_way(self, text: str) -> None:
        if self._drawn:
            self._write(_ERASE)
        self._drawn = False
        if text:
            self._mid_line = not text.endswith("\n")

    def _bar(self, share: float, width: int) -> str:
        done = max(round(share * width), 1)
        return self._marks[0] * done + self._marks[1] * (width - done)

    def _write(self, text: str) -> None:
        with suppress(OSError, ValueError):  # the terminal may have gone
            self._stream.write(text)
            self._stream.flush()
