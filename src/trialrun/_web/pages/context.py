"""A page's context: the view settings in its URL, and whether it is served or saved."""

import base64
import mimetypes
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, urlencode

from markupsafe import Markup

from trialrun._store.record import Record
from trialrun._web.charts.curves import ChartOptions
from trialrun._web.data.series import AXES, SMOOTHINGS, Zoom

UNDECODABLE = "surrogateescape"  # a file's name need not be UTF-8


class Page(NamedTuple):
    title: str
    body: Markup
    live: bool = False  # something on it is running


def run_path(id: str) -> str:
    return f"/runs/{quote(id, safe='')}"


def study_path(name: str) -> str:
    return f"/studies/{quote(name, safe='')}"


def compare_path(ids: Sequence[str]) -> str:
    return f"/compare?{urlencode({'run': ids}, doseq=True)}"


def media_type(name: str) -> str:
    kind, packing = mimetypes.guess_type(f"/{name}")
    if kind and not packing:
        return kind
    return "application/octet-stream"


class PageContext:
    """The context of a served page. `room` is the byte budget for source and previews."""

    saved = False

    def __init__(self, query: str = "") -> None:
        self.query = parse_qsl(query, errors=UNDECODABLE)
        self.room = 700_000
        self.left_out: list[str] = []
        chosen = [each for each in SMOOTHINGS if str(each) == self.get("smooth")]
        self.options = ChartOptions(smoothings=chosen, windows=self._windows())
        self.options.against = self.prefixed("x")
        self.options.means = self.get("band") == "1"

    def get(self, name: str, default: str = "") -> str:
        values = self.all(name)
        return values[-1] if values else default

    def all(self, name: str) -> list[str]:
        return [value for key, value in self.query if key == name]

    def prefixed(self, prefix: str) -> dict[str, str]:
        """The settings such as `PREFIX.NAME=VALUE`, by name."""
        settings = {}
        for key, value in self.query:
            head, _, name = key.partition(".")
            if head == prefix and name:
                settings[name] = value
        return settings

    def count(self, name: str) -> int | None:
        text = self.get(name)
        if text.isascii() and text.isdigit() and len(text) < 19:
            return int(text)
        return None

    def url(self, **changes: object) -> str:
        """This view, with some settings changed. `None` removes one."""
        kept = [pair for pair in self.query if pair[0] not in changes]
        given = [pair for pair in changes.items() if pair[1] is not None]
        return "?" + urlencode([*kept, *given], errors=UNDECODABLE)

    def run_link(self, record: Record) -> str | None:
        return run_path(record.id)

    def study_link(self, name: str) -> str | None:
        return study_path(name)

    def file_link(self, record: Record, path: str, file: Path) -> str | None:
        """A link that includes the file's mtime, so that a redrawn plot is fetched again."""
        with suppress(OSError):
            name = quote(path, errors=UNDECODABLE)
            return f"{run_path(record.id)}/raw/{name}?at={file.stat().st_mtime_ns}"
        return None

    def afford(self, size: int) -> bool:
        if size > self.room:
            return False
        self.room -= size
        return True

    def _windows(self) -> dict[str, Zoom]:
        """The zoom of each chart, from settings such as `zoom.CHART=step,100,200`."""
        windows = {}
        for chart, value in self.prefixed("zoom").items():
            with suppress(ValueError):
                axis, low, high, *_ = value.split(",")
                if axis in AXES:
                    windows[chart] = (axis, float(low), float(high))
        return windows


class ExportContext(PageContext):
    """The context of a saved page, which embeds everything. Plotly takes half of its 10 MB."""

    saved = True

    def __init__(self, query: str = "") -> None:
        super().__init__(query)
        self.room = 2_400_000
        self.options = replace(self.options, budget=18_000, smoothings=SMOOTHINGS, means=True)

    def run_link(self, record: Record) -> str | None:
        return f"#run-{quote(record.id, safe='')}"

    def study_link(self, name: str) -> str | None:
        return None

    def file_link(self, record: Record, path: str, file: Path) -> str | None:
        """A `data:` URL. Browsers do not open one as a page, so a file's script cannot run."""
        with suppress(OSError):
            if self.afford(file.stat().st_size * 4 // 3):
                data = base64.b64encode(file.read_bytes()).decode()
                return f"data:{media_type(path)};base64,{data}"
        self.left_out.append(path)
        return None
