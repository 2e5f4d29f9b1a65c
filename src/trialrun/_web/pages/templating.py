"""The templates, and how they write values."""

from datetime import datetime
from functools import cache
from typing import Any

import jinja2
import orjson
from markupsafe import Markup

from trialrun._values.conversion import format_value, is_number
from trialrun._values.formatting import format_duration, format_short, format_size, headline, plural
from trialrun._web.charts.chart import colour
from trialrun._web.charts.overlay import title_of
from trialrun._web.data.series import SMOOTHINGS


def render(template: str, /, **context: Any) -> Markup:
    text = _environment().get_template(template).render(context)
    return Markup(text.encode(errors="replace").decode())  # file names can be undecodable


def value(it: Any) -> Markup:
    """A short value, with the full one as a tooltip. Not a macro: a table has thousands."""
    if it is None:
        return Markup()
    short, whole = format_short(it), format_value(it)
    if is_number(it):
        if short == whole:
            return Markup(short)
        return Markup(f'<span title="{whole}">{short}</span>')
    if len(short) > 200:
        short = short[:200] + "…"
    return Markup('<span title="{}">{}</span>').format(whole[:2000], short)


def moment(when: datetime | None) -> Markup:
    """A `<time>` element, which the page's script converts to the user's time zone."""
    if when is None:
        return Markup()
    return Markup(f'<time datetime="{when.isoformat()}">{when:%Y-%m-%d %H:%M} UTC</time>')


def _json(value: Any) -> Markup:
    """JSON for a `<script>` element, with `<` escaped so that it cannot end the element."""
    return Markup(orjson.dumps(value, default=float).decode().replace("<", "\\u003c"))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trialrun._web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters = {
        "brief": format_short,
        "span": format_duration,
        "spell": format_value,
        "size": format_size,
        "headline": headline,
        "plural": plural,
    }
    environment.filters |= filters | {"json": _json, "title_of": title_of}
    environment.tests["numeric"] = is_number
    environment.globals.update(colour=colour, value=value, moment=moment, smoothings=SMOOTHINGS)
    return environment
