"""What a run can log besides numbers. Each is encoded when it is made, and never raises."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from trialrun._media import encoding
from trialrun._store.json import clean_text


class Encoded(NamedTuple):
    kind: str
    caption: str | None
    suffix: str = ""
    data: bytes | str = b""
    problem: str | None = None  # why there is no data


class _Media:
    _is_media = True

    def _encode(self, kind: str, caption: Any, encode: Callable[[], encoding.File]) -> None:
        if caption is not None:
            caption = clean_text(str(caption))[:1000]
        try:
            suffix, data = encode()
            if isinstance(data, str):
                data = clean_text(data)
            self._encoded = Encoded(kind, caption, suffix, data)
        except Exception as error:  # `log` warns of it, with the name
            self._encoded = Encoded(kind, caption, problem=str(error) or type(error).__name__)


class Image(_Media):
    """An image, shown with its `caption`.

    `data` is an array or a tensor, a PIL image, a Matplotlib figure, or a file's path.

    Whole numbers run from 0 to 255 and others from 0 to 1, unless `range` gives the values of black
    and white. `channels` is "first" or "last", where the shape does not tell.
    """

    def __init__(
        self,
        data: Any,
        *,
        caption: str | None = None,
        range: tuple[float, float] | None = None,
        channels: str | None = None,
    ) -> None:
        self._encode("image", caption, lambda: encoding.image(data, range, channels))


class Text(_Media):
    """A text, shown with its `caption`.

    `data` is a string, or a file that is given as a `Path`.
    """

    def __init__(self, data: Any, *, caption: str | None = None) -> None:
        self._encode("text", caption, lambda: encoding.text(data))


class Histogram(_Media):
    """A histogram, shown with its `caption`.

    It counts `data`, an array or a tensor, in so many `bins`; or takes given `counts` between the
    edges `bins`.
    """

    def __init__(
        self,
        data: Any = None,
        *,
        bins: int | Sequence[float] = 64,
        counts: Any = None,
        caption: str | None = None,
    ) -> None:
        self._encode("histogram", caption, lambda: encoding.histogram(data, bins, counts))


class Table(_Media):
    """A table, shown with its `caption`.

    `data` is a DataFrame, a list of dicts, a dict of columns, rows with `columns`, or a CSV file.
    """

    def __init__(
        self, data: Any, *, columns: Sequence[str] | None = None, caption: str | None = None
    ) -> None:
        self._encode("table", caption, lambda: encoding.table(data, columns))


class Audio(_Media):
    """A sound, shown with its `caption`.

    `data` is samples between -1 and 1, or of 16 bits, at `rate` a second; or a file's path.
    """

    def __init__(self, data: Any, rate: int | None = None, *, caption: str | None = None) -> None:
        self._encode("audio", caption, lambda: encoding.audio(data, rate))
