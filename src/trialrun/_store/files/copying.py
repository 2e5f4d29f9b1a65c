"""Copying a file that another process may still be writing."""

import os

from trialrun._store.layout import StrPath

_BLOCK = 2**20


def copy_file(source: StrPath, target: StrPath) -> None:
    """As `shutil.copy2`, but only up to the size that the file has now.

    `shutil` reads until it meets the end, which it may never do in a log that grows quickly.
    """
    import shutil

    with open(source, "rb", buffering=0) as reader, open(target, "wb") as writer:
        remaining = os.fstat(reader.fileno()).st_size
        while remaining > 0:
            block = reader.read(min(remaining, _BLOCK))
            if not block:
                break
            writer.write(block)
            remaining -= len(block)
    shutil.copystat(source, target)
