"""Reading and writing a text file in any of the common encodings."""

import json
from pathlib import Path

from trialrun._errors import UsageError


def read_text(path: Path, what: str, megabytes: int) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(megabytes * 2**20 + 1)
    except OSError as error:
        raise UsageError(f"cannot read the {what} {path}: {error.strerror}.") from None
    if len(data) > megabytes * 2**20:
        raise UsageError(f"a {what} is at most {megabytes} MB, and {path} is larger.")
    text, _ = _decode(data)
    if "\0" in text or "\ufffd" in text:
        raise UsageError(f"the {what} {path} is not text in a known encoding. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def encode_like(path: Path, text: str) -> bytes:
    """`text` in the encoding, and with the line ends, of a file that `read_text` has read."""
    original, encoding = _decode(path.read_bytes())
    if "\r\n" in original:
        text = text.replace("\n", "\r\n")
    return text.encode(encoding, "backslashreplace")


def _decode(data: bytes) -> tuple[str, str]:
    """The text and its encoding. Bytes that cannot be read become U+FFFD."""
    encoding: str = json.detect_encoding(data)  # UTF-8, 16 or 32, with or without a BOM
    try:
        return data.decode(encoding), encoding
    except UnicodeDecodeError:
        if encoding == "utf-8":
            encoding = "cp1252"  # what Windows saves by default
        return data.decode(encoding, "replace"), encoding
