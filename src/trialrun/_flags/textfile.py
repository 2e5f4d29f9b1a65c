"""Reading a text file however it was saved."""

from __future__ import annotations

import codecs
from pathlib import Path

from trialrun._errors import UsageError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, what: str, megabytes: int) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(megabytes * 2**20 + 1)
    except OSError as error:
        raise UsageError(f"cannot read the {what} {path}: {error.strerror}.") from None
    if len(data) > megabytes * 2**20:
        raise UsageError(f"a {what} is at most {megabytes} MB, and {path} is larger.")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")  # what Windows programs save by default
    if "\0" in text or "\ufffd" in text:
        raise UsageError(f"the {what} {path} is not text in a known encoding. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
