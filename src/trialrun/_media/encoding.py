"""Each kind of media as a file. What is ambiguous raises `ValueError`, with the remedy."""

from __future__ import annotations

import os
import wave
from collections.abc import Mapping, Sequence
from contextlib import suppress
from io import BytesIO, StringIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trialrun._store.catalog.tables import write_csv
from trialrun._values.conversion import infer, is_number, to_jsonable

File = tuple[str, bytes | str]  # its suffix and its content

MOST_MEGABYTES = 100  # of a file that is read as text
_SHOWN_FORMATS = {"PNG": ".png", "JPEG": ".jpg", "GIF": ".gif", "WEBP": ".webp"}
_SOUNDS = {b"RIFF": ".wav", b"OggS": ".ogg", b"fLaC": ".flac", b"ID3": ".mp3", b"\xff": ".mp3"}
_CHANNELS = (1, 3, 4)
_SLACK = 1e-3  # by which rounding may exceed a range


def as_array(data: Any) -> NDArray[Any]:
    if hasattr(data, "detach"):  # torch, whose bfloat16 NumPy lacks
        data = data.detach().cpu()
        if "bfloat" in str(data.dtype):
            data = data.float()
    array = np.asarray(data)
    if "bfloat" in array.dtype.name:
        return array.astype(np.float32)
    if array.dtype.kind not in "biuf" or not array.size:
        raise ValueError(f"it needs an array of real numbers, got {data!r:.60}.")
    return array


def _content(file: str | os.PathLike[str] | bytes) -> bytes:
    if isinstance(file, bytes):
        return file
    return Path(file).read_bytes()


def image(data: Any, range: tuple[float, float] | None, channels: str | None) -> File:
    import PIL.Image

    if isinstance(data, str | os.PathLike | bytes):
        content = _content(data)
        data = PIL.Image.open(BytesIO(content))
        if data.format in _SHOWN_FORMATS and not range:
            return _SHOWN_FORMATS[data.format], content
    figure = data
    if not hasattr(figure, "savefig"):
        figure = getattr(data, "figure", None)
    if hasattr(figure, "savefig"):
        from trialrun._run.plots import png_of

        return ".png", png_of(figure)
    if isinstance(data, PIL.Image.Image):
        channels = "last"
    if not isinstance(data, PIL.Image.Image) or data.mode[0] in "IF" or range:
        data = PIL.Image.fromarray(_bytes(_channels_last(as_array(data), channels), range))
    if data.mode not in ("1", "L", "LA", "P", "RGB", "RGBA"):
        data = data.convert("RGB")
    file = BytesIO()
    data.save(file, "PNG")
    return ".png", file.getvalue()


def _channels_last(pixels: NDArray[Any], channels: str | None) -> NDArray[Any]:
    shape = pixels.shape
    if channels not in (None, "first", "last"):
        raise ValueError(f"channels is 'first' or 'last', got {channels!r}.")
    if pixels.ndim == 4 and len(pixels) == 1:
        pixels = pixels[0]
    if pixels.ndim == 2:
        return pixels
    first = pixels.ndim == 3 and len(pixels) in _CHANNELS and channels != "last"
    last = pixels.ndim == 3 and pixels.shape[2] in _CHANNELS and channels != "first"
    if first and last:
        raise ValueError(
            f"an image of shape {shape} may have its channels first or last. "
            "Give channels='first' or channels='last'."
        )
    if not (first or last):
        raise ValueError(
            f"an image has a height, a width, and 1, 3 or 4 channels; got the shape {shape}. "
            "For a batch, log a list of images."
        )
    if first:
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.shape[2] == 1:
        return pixels[..., 0]
    return pixels


def _bytes(pixels: NDArray[Any], range: tuple[float, float] | None) -> NDArray[np.uint8]:
    if pixels.dtype == np.uint8 and range is None and pixels.max() != 1:
        return pixels
    least, most = float(pixels.min()), float(pixels.max())
    is_whole = pixels.dtype.kind in "iu"
    if not np.isfinite([least, most]).all():
        raise ValueError(
            "the image holds NaN or an infinity. Replace those, as np.nan_to_num does."
        )
    white = 255 if is_whole else 1
    low, high = range or (0, white)
    if not low < high:
        raise ValueError(f"range is the values of black and of white, got {range!r}.")
    if range is None and (least < -_SLACK or most > high + _SLACK or (is_whole and most == 1)):
        raise ValueError(
            f"the image's {pixels.dtype} values run from {least:.4g} to {most:.4g}, where 0 to "
            f"{high} is expected. Give the values of black and white, as in range=(-1, 1)."
        )
    shares = (pixels.astype(np.float64) - low) / (high - low)
    return np.asarray((shares.clip(0, 1) * 255).round(), np.uint8)


def text(data: Any) -> File:
    from trialrun._flags.files.textfile import read_text

    if isinstance(data, os.PathLike):
        return ".txt", read_text(Path(data), "text", MOST_MEGABYTES)
    if not isinstance(data, str):
        raise ValueError(f"a text is a string or a Path, got {data!r:.60}. Convert it with str().")
    return ".txt", data


def histogram(data: Any, bins: Any, counts: Any) -> File:
    """Values that are not finite are counted in rows of their own."""
    rest = []
    if counts is None:
        values = as_array(data).astype(np.float64).ravel()
        odd, amounts = np.unique(values[~np.isfinite(values)], return_counts=True)
        rest = list(zip(odd.tolist(), odd.tolist(), amounts.tolist(), strict=True))
        values = values[np.isfinite(values)]
        if len(values):
            counts, bins = np.histogram(values, _edges(values, bins))
        else:
            counts, bins = [], [0]
    elif data is not None or np.ndim(bins) != 1 or len(bins) != len(counts) + 1:
        raise ValueError("with counts, give no data, and as bins the edges: one more than counts.")
    edges, amounts = np.asarray(bins).tolist(), np.asarray(counts).tolist()
    return _csv([("low", "high", "count"), *zip(edges, edges[1:], amounts, strict=False), *rest])


def _edges(values: NDArray[Any], bins: Any) -> Any:
    """Given edges gain a bin at each end that has values beyond it."""
    least, most = values.min(), values.max()
    if np.ndim(bins) == 1:
        edges = list(bins)
        if least < bins[0]:
            edges.insert(0, least)
        if most > bins[-1]:
            edges.append(most)
        return edges
    if least < most and np.isclose(least, most, rtol=1e-12, atol=0):
        return 1  # the values are too close together for several bins
    return bins


def table(data: Any, columns: Sequence[str] | None) -> File:
    """`columns` picks among the columns if they have names, and else names them."""
    names, rows = _rows_of(data)
    if columns is None and names is not None:
        return _csv([names, *rows])
    if names is not None and columns is not None:
        unknown = [name for name in columns if name not in names]
        if unknown:
            raise ValueError(f"the table has no column {unknown[0]!r}, only {names!r:.100}.")
        places = [names.index(name) for name in columns]
        return _csv([columns, *([row[at] for at in places] for row in rows)])
    if columns is None or any(isinstance(row, str) or len(row) != len(columns) for row in rows):
        raise ValueError("a table of plain rows needs columns=[...], with a name for each value.")
    return _csv([columns, *rows])


def _rows_of(data: Any) -> tuple[list[Any] | None, list[Any]]:
    """The columns' names, if there are any, and the rows."""
    from trialrun._flags.files.csv_file import read_table

    if isinstance(data, str | os.PathLike):
        names, lines = read_table(Path(data), "table", MOST_MEGABYTES)
        return list(names), [[_number(cell) for cell in row] for _, row in lines]
    if hasattr(data, "reset_index"):  # pandas: an index that is no row number is a column
        is_plain = data.index.name is None and list(data.index) == [*range(len(data))]
        if data.ndim == 1:
            data = data.to_frame()
        if not is_plain:
            data = data.reset_index()
        return list(data.columns), list(data.itertuples(index=False))
    if isinstance(data, Mapping) and any(isinstance(each, Mapping) for each in data.values()):
        return _rows_by_key(data)
    if isinstance(data, Mapping):
        if not all(
            hasattr(each, "__len__") and not isinstance(each, str) for each in data.values()
        ):
            raise ValueError("a dict of columns holds lists. For one row, give a list of one dict.")
        if len({len(each) for each in data.values()}) > 1:
            raise ValueError("a table's columns have one length, and these differ.")
        return list(data), list(zip(*data.values(), strict=True))
    if hasattr(data, "tolist"):
        data = data.tolist()
    rows = list(data)
    if rows and all(isinstance(row, Mapping) for row in rows):
        keys = list({name: None for row in rows for name in row})
        return keys, [[row.get(name) for name in keys] for row in rows]
    return None, rows


def _rows_by_key(columns: Mapping[Any, Any]) -> tuple[list[Any], list[Any]]:
    """A dict of dicts, as pandas reads it: the inner keys name the rows."""
    if not all(isinstance(each, Mapping) for each in columns.values()):
        raise ValueError("a table's columns are all lists or all dicts, and these are mixed.")
    keys = list({key: None for column in columns.values() for key in column})
    rows = [[column.get(key) for column in columns.values()] for key in keys]
    if keys == [*range(len(keys))]:
        return list(columns), rows
    return ["index", *columns], [[key, *row] for key, row in zip(keys, rows, strict=True)]


def _number(cell: str) -> Any:
    """A cell with a sign as a number, so that it is not taken for a spreadsheet's formula."""
    if cell.startswith(("-", "+")):
        with suppress(ValueError):
            value = infer(cell)
            if is_number(value):
                return value
    return cell


def _csv(rows: Sequence[Any]) -> File:
    file = StringIO()
    write_csv((map(_cell, row) for row in rows), file)
    return ".csv", file.getvalue()


def _cell(value: Any) -> Any:
    if hasattr(value, "_is_media") or type(value).__module__.startswith("wandb."):
        return f"({type(value).__name__}, not kept)"
    if hasattr(value, "numpy") and not hasattr(value, "tolist"):  # a TensorFlow tensor
        value = value.numpy()
    return to_jsonable(value)


def audio(data: Any, rate: int | None) -> File:
    if isinstance(data, str | os.PathLike | bytes):
        content = _content(data)
        for start, suffix in _SOUNDS.items():
            if content.startswith(start):
                return suffix, content
        raise ValueError("a sound's file is WAV, MP3, Ogg or FLAC, and this is none of them.")
    samples = as_array(data)
    if not (rate and rate > 0):
        raise ValueError("a sound needs its samples a second, as in tr.Audio(samples, 16000).")
    if samples.size == max(samples.shape, default=1):  # one channel
        samples = samples.reshape(-1, 1)
    if samples.ndim != 2 or (min(samples.shape) > 2) or max(samples.shape) <= 2:
        raise ValueError(f"a sound has one or two channels; got the shape {samples.shape}.")
    if len(samples) <= 2:  # the channels come first
        samples = samples.T
    if samples.dtype != np.int16:
        if samples.dtype.kind != "f" or not np.abs(samples).max() <= 1 + _SLACK:
            raise ValueError(
                f"a sound's samples lie between -1 and 1, or are int16; got {samples.dtype} from "
                f"{samples.min():.4g} to {samples.max():.4g}. Scale them."
            )
        samples = (samples.astype(np.float64).clip(-1, 1) * 32767).round()
    file = BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((samples.shape[1], 2, int(rate), 0, "NONE", ""))
        sound.writeframes(samples.astype("<i2").tobytes())
    return ".wav", file.getvalue()
