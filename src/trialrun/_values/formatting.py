"""Values, durations, sizes and counts, short enough for a table or a message."""

import math
from collections.abc import Iterable
from typing import Any

from trialrun._values.conversion import format_value


def format_short(value: Any) -> str:
    """`value` as text, with floats to four significant digits."""
    if not isinstance(value, float) or not math.isfinite(value):
        return format_value(value)
    if 1e4 <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value:.4g}"


def format_duration(seconds: float) -> str:
    """A duration, to two units."""
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m{rest:02}s"
    return f"{minutes // 60}h{minutes % 60:02}m"


def format_size(count: float) -> str:
    """A number of bytes as text, such as `1.5 MB`."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def some(names: Iterable[Any], most: int = 3) -> str:
    """The first few, and how many more there are."""
    every = [str(name) for name in names]
    text = ", ".join(every[:most])
    if len(every) > most:
        text += f" and {len(every) - most:,} more"
    return text


def plural(count: int, noun: str) -> str:
    if count != 1:
        noun += "s"
    return f"{count:,} {noun}"


def headline(error: str) -> str:
    """The line that names an error: a traceback's exception, or else the last line."""
    lines = error.strip().split("\n")
    frames = [at for at, line in enumerate(lines) if line.startswith('  File "')]
    if frames:
        for line in lines[frames[-1] :]:
            if line[:1].strip():  # the first line that is not indented
                return line
    return lines[-1]
