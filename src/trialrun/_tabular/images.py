"""One cell of an image column, as an array of numbers with its channels last."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trialrun._errors import needed

_FULL_SCALE = {"uint8": 255, "uint16": 65535}
_MOST_CHANNELS = 4


def read_image(cell: Any, folder: Path, channels: str | None, rescale: bool) -> Any:
    """Read an image; other arrays pass through. A `ValueError`'s text follows "the column"."""
    if isinstance(cell, Mapping):  # as Hugging Face's Parquet files hold an image
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, str | os.PathLike):
        cell = _read_file(cell, folder)
    elif isinstance(cell, bytes):
        cell = _decode(io.BytesIO(cell), "holds bytes that cannot be read as an image")
    if hasattr(cell, "getbands"):
        cell, channels = _pixels(cell), "last"
    try:
        array = _stacked(cell)
        image = array.astype("float32")
    except (TypeError, ValueError):
        raise ValueError("does not hold a rectangular array of numbers") from None
    if not image.ndim or not image.size:
        raise ValueError("holds no image")
    if not np.isfinite(image).all():
        raise ValueError("holds NaN or infinity")
    if rescale and image.ndim > 1:
        image /= _FULL_SCALE.get(array.dtype.name, 1)
    if image.ndim == 2:
        return image[..., None]
    if image.ndim == 3 and (channels or channel_place(image.shape)) == "first":
        return np.moveaxis(image, 0, -1)
    return image


def channel_place(shape: tuple[int, ...]) -> str | None:
    """Guess the channel axis: the short end, or else the end that is not part of a square."""
    first, middle, last = shape
    if (first <= _MOST_CHANNELS) != (last <= _MOST_CHANNELS):
        return "first" if first < last else "last"
    if first != last and middle in (first, last):
        return "first" if middle == last else "last"
    return None


def _read_file(name: Any, folder: Path) -> Any:
    path = folder / Path(name).expanduser()
    if not os.path.isfile(path):
        # Paths start at the table's folder, else at the working one; Windows writes backslashes.
        spellings = (Path(name), folder / str(name).replace("\\", "/"))
        found = next(filter(os.path.isfile, spellings), None)
        if found is None:
            raise ValueError(f"names the file {str(name)!r:.200}, which is not in {folder}")
        path = found
    if path.suffix != ".npy":
        return _decode(path, f"names {path}, which cannot be read as an image")
    try:
        return np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError):
        raise ValueError(f"names {path}, which is not an array of numbers") from None


def _decode(file: Any, problem: str) -> Any:
    images, operations = needed("PIL.Image", "learn"), needed("PIL.ImageOps", "learn")
    try:
        with images.open(file) as image:
            return operations.exif_transpose(image)
    except (OSError, SyntaxError, ValueError, images.DecompressionBombError):
        raise ValueError(problem) from None


def _pixels(image: Any) -> Any:
    """A PIL image as a grey or RGB array. Transparency is dropped."""
    if image.mode.startswith(("I", "F")):  # more than 8 bits
        return np.asarray(image)
    if image.mode in ("1", "L", "LA"):
        return np.asarray(image.convert("L"))
    return np.asarray(image.convert("RGB"))


def _stacked(cell: Any) -> Any:
    """A cell as one array. Parquet returns a nested list as an array of arrays."""
    array = np.asarray(cell)
    if array.dtype == object:
        return np.stack([_stacked(each) for each in array])
    return array
