"""Logged media, for one run or side by side. Only the step that is shown is loaded."""

import csv
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from trialrun._store import layout
from trialrun._store.catalog.tables import as_given
from trialrun._store.read.media import MediaItem, read_media
from trialrun._store.read.side_logs import side_logs
from trialrun._store.record import Record
from trialrun._web.charts import histograms
from trialrun._web.charts.chart import Chart, chart_id
from trialrun._web.data.confine import confined
from trialrun._web.pages.context import PageContext

T = TypeVar("T")
MOST_NAMES = 24
MOST_ITEMS = 32  # of one run at one step
SAVED_STEPS = 8
TEXT_LENGTH, TABLE_ROWS, TABLE_COLUMNS = 20_000, 100, 50
_step = attrgetter("step")


class Shown(NamedTuple):
    item: MediaItem
    link: str | None
    content: Any = None  # a text, or a table's rows
    is_clipped: bool = False


class Frame(NamedTuple):
    step: float
    cells: list[list[Shown]]  # for each run, its items at this step or the latest before
    chart: Chart | None


class Gallery(NamedTuple):
    name: str
    id: str
    places: int  # how many positions the slider has
    place: int
    frames: dict[int, Frame]  # by place
    overview: Chart | None


def galleries(
    records: Sequence[Record], titles: Sequence[str], context: PageContext
) -> tuple[list[Gallery], int]:
    """Those that are shown, and the number of names in all."""
    media = [_media_of(record.dir) for record in records]
    names = list({name: None for each in media for name in each})
    matching = [name for name in names if context.get("media").lower() in name.lower()]
    context.left_out += [f"the media {name}" for name in matching[MOST_NAMES:]]
    shown = []
    for name in matching[:MOST_NAMES]:
        items = [each.get(name, []) for each in media]
        shown.append(_gallery(name, list(zip(records, titles, items, strict=True)), context))
    return shown, len(names)


def _media_of(folder: Path) -> dict[str, list[MediaItem]]:
    with suppress(OSError):
        sizes = [log.stat().st_size for _, log in side_logs(folder, layout.MEDIA_LOG)]
        return _read(folder, *sizes)
    return {}


@lru_cache(maxsize=64)
def _read(folder: Path, *sizes: int) -> dict[str, list[MediaItem]]:
    return read_media(folder)


def _gallery(
    name: str, runs: list[tuple[Record, str, list[MediaItem]]], context: PageContext
) -> Gallery:
    steps = sorted({item.step for *_, items in runs for item in items})
    id = chart_id(f"media {name}")
    if context.saved and len(steps) > SAVED_STEPS:
        context.options.thinned.append(f"{name}: {SAVED_STEPS} of {len(steps):,} steps")
        steps = _spread(steps, SAVED_STEPS)
    place = len(steps) - 1
    asked = context.count(f"step.{id}")
    if asked is not None and not context.saved:
        place = min(asked, place)
    is_binned = all(item.kind == "histogram" for *_, items in runs for item in items[-1:])

    def binned(chosen: list[list[MediaItem]]) -> list[tuple[str, list[tuple[MediaItem, Any]]]]:
        return [
            (title, [(item, histograms.bins_of(_file(record, item))) for item in items])
            for (record, title, _), items in zip(runs, chosen, strict=True)
        ]

    places = [place]
    if context.saved:  # it holds every step, and the last has the first claim on its room
        places = list(reversed(range(len(steps))))
    frames = {}
    for at in places:
        chosen = [_at(items, steps[at]) for *_, items in runs]
        if is_binned:
            chart_number = at if context.saved else 0  # a served page redraws a single chart
            key = f"bins {name} {chart_number}"
            frames[at] = Frame(steps[at], [], histograms.bins_chart(name, binned(chosen), key))
        else:
            pairs = zip(runs, chosen, strict=True)
            cells = [[_shown(run[0], item, context) for item in items] for run, items in pairs]
            frames[at] = Frame(steps[at], cells, None)
    overview = None
    if is_binned and len(steps) > 1:
        spread = [_spread(items, histograms.MOST_STEPS) for *_, items in runs]
        overview = histograms.quantiles_chart(name, binned(spread))
    return Gallery(name, id, len(steps), place, frames, overview)


def _spread(items: list[T], most: int) -> list[T]:
    if len(items) <= most:
        return items
    return [items[at * (len(items) - 1) // (most - 1)] for at in range(most)]


def _at(items: list[MediaItem], step: float) -> list[MediaItem]:
    end = bisect_right(items, step, key=_step)
    if end == 0:
        return []
    start = bisect_left(items, items[end - 1].step, key=_step)
    return items[start : min(end, start + MOST_ITEMS)]


def _file(record: Record, item: MediaItem) -> Path | None:
    return confined(record.dir, item.path.relative_to(record.dir).as_posix())


def _shown(record: Record, item: MediaItem, context: PageContext) -> Shown:
    file = _file(record, item)
    if file is None:
        return Shown(item, None)
    is_text = item.kind not in ("image", "audio")
    path = item.path.relative_to(record.dir).as_posix()
    link = None
    if not (is_text and context.saved):
        link = context.file_link(record, path, file)
    if not is_text:
        return Shown(item, link)
    with suppress(OSError), open(file, encoding="utf-8", errors="replace", newline="") as opened:
        text = opened.read(TEXT_LENGTH + 1)
        if context.saved and not context.afford(2 * len(text)):
            context.left_out.append(path)
        elif item.kind == "text":
            return Shown(item, link, text[:TEXT_LENGTH], len(text) > TEXT_LENGTH)
        else:
            rows = list(islice(csv.reader(text.splitlines(keepends=True)), TABLE_ROWS + 2))
            is_cut = len(text) > TEXT_LENGTH or len(rows) > TABLE_ROWS + 1
            is_wide = any(len(row) > TABLE_COLUMNS for row in rows)
            if is_cut and len(rows) > 1:
                rows.pop()
            rows = [list(map(as_given, row[:TABLE_COLUMNS])) for row in rows]
            return Shown(item, link, rows, is_cut or is_wide)
    return Shown(item, link)
