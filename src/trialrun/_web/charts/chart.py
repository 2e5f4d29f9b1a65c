"""A chart: Plotly's traces and layout, and the few keys of our own that a page acts on.

A trace may carry `columns` in place of `x` and `y` (the user picks the axis and the smoothing),
a `link` or a `links` for each point, the `group` or the `set` that a legend hides, `when` it is
shown, and the `members` of a mean.
"""

import colorsys
import html
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Trace = dict[str, Any]

# Mid tones, which stand out from both a light and a dark background.
PALETTE = (
    *("#4c7bf0", "#f08434", "#22a876", "#a86ce0", "#e85570"),
    *("#1fa9c4", "#c4a01e", "#dd6fb8", "#a07c5c", "#7d8cab"),
)
BLUE, ORANGE, GREEN, PURPLE, RED, _, YELLOW = PALETTE[:7]
GREY = "#8d95a5"
_DASHES = ((7, 3), (2, 2), (8, 3, 2, 3), (14, 7), (2, 6), (12, 3, 2, 3, 2, 3), (4, 2, 4, 8))
OWN_KEYS = ("columns", "link", "links", "group", "set", "members", "when", "role")


class Swatch(NamedTuple):
    """An entry of a legend."""

    group: str
    label: str
    colour: str
    dash: str = ""  # as SVG writes it


@dataclass
class Chart:
    title: str
    traces: list[Trace]
    layout: dict[str, Any] = field(default_factory=dict)
    legend: Sequence[Swatch] = ()
    note: str = ""
    axes: list[str] = field(default_factory=list)  # the x axes available for its `columns`
    ends: dict[str, float] = field(default_factory=dict)  # each axis's final value, if known
    scales: bool = True  # whether its values can go on a log scale
    caveat: str = ""  # what to keep in mind when reading its means
    key: str = ""  # what its id is made from, if its title may change as a run goes on
    others: Sequence[str] = ()  # the metrics that may be its x axis
    brushes: list[Any] = field(default_factory=list)  # each parallel axis: see `columns.py`

    @property
    def id(self) -> str:
        return chart_id(self.key or self.title)

    def data(self) -> dict[str, Any]:
        parts = "layout", "axes", "ends", "scales", "brushes", "traces"
        return {name: getattr(self, name) for name in parts}


def chart_id(title: str) -> str:
    return f"c{zlib.crc32(title.encode()):08x}"


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def distinct_colour(index: int) -> str:
    """A colour of its own for each index. Past the palette, hues are a golden angle apart."""
    if index < len(PALETTE):
        return PALETTE[index]
    parts = colorsys.hls_to_rgb(index * 0.381966 % 1, (0.42, 0.6, 0.5)[index % 3], 0.62)
    return "#" + bytes(round(255 * each) for each in parts).hex()


def dash(index: int) -> str:
    """Lengths of strokes and gaps, in pixels. The first is solid, and none comes twice."""
    if index == 0:
        return ""
    rounds, at = divmod(index - 1, len(_DASHES))
    stroke, *rest = _DASHES[at]
    return ",".join(map(str, (stroke + 3 * rounds, *rest)))


def faded(solid: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(solid[1:])
    return f"rgba({red},{green},{blue},{opacity:.2f})"


def label(text: str, longest: int = 60) -> str:
    """Shorten and escape text, since Plotly interprets HTML tags in labels."""
    if len(text) > longest:
        text = f"{text[: longest - 1]}…"
    return html.escape(text, quote=False)


def axis(title: str, **more: Any) -> dict[str, Any]:
    return {"title": {"text": label(title)}, **more}
