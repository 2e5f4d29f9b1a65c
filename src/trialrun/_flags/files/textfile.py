"""Reading and writing a text file in any of the common encodings."""

import math
from pathlib import Path
from typing import Any

from trialrun._errors import UsageError

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # the last is what Windows saves by default


def read_text(path: Path, what: str, megabytes: int) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(megabytes * 2**20 + 1)
    except OSError as error:
        raise UsageError(f"cannot read the {what} {path}: {error.strerror}.") from None
    if len(data) > megabytes * 2**20:
        raise UsageError(f"a {what} is at most {megabytes} MB, and {path} is larger.")
    reading = _decode(data)
    text = str(reading)
    if reading is None or "\0" in text or "\ufffd" in text:
        raise UsageError(f"the {what} {path} is not text in a known encoding. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def encode_like(path: Path, text: str) -> bytes:
    """`text` in the encoding, and with the line ends, of a file that `read_text` has read."""
    reading = _decode(path.read_bytes())
    encoding = reading.encoding
    if encoding == "utf_8" and reading.bom:
        encoding = "utf_8_sig"
    if "\r\n" in str(reading):
        text = text.replace("\n", "\r\n")
    return text.encode(encoding, "backslashreplace")


def _decode(data: bytes) -> Any:
    """By its BOM; else as UTF-8 if it is valid, and as cp1252 if not."""
    from charset_normalizer import from_bytes

    # Judging how natural the text looks would misread `a: ±1`, so only one byte is sampled.
    return from_bytes(
        data,
        cp_isolation=_ENCODINGS,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
