"""Files that many runs share, such as source: stored once, and hard-linked into each run."""

import os
from _blake2 import blake2b  # what hashlib uses, without the slow OpenSSL import
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from trialrun._store.layout import BLOBS, holds, replace_file

READ_ONLY = 0o444  # an edit through one link would change every run


class BlobSet:
    """Some files' contents, by their paths inside a run's folder."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = files
        self.digests = {path: _digest(data) for path, data in files.items()}
        self._folders = sorted({os.path.dirname(path) for path in files} - {""})
        self._checked: set[str] = set()

    def link_into(self, folder: str) -> None:
        blobs = os.path.join(os.path.dirname(folder), BLOBS)
        for name in self._folders:
            try:
                os.mkdir(f"{folder}/{name}")
            except OSError:  # it exists, or its parent holds no file of its own
                os.makedirs(f"{folder}/{name}", exist_ok=True)
        for path, data in self.files.items():
            blob, target = f"{blobs}/{self.digests[path]}", f"{folder}/{path}"
            if blob not in self._checked and not holds(blob, data):
                _store(blob, data)
            self._checked.add(blob)
            try:
                os.link(blob, target)
            except FileExistsError:
                continue
            except OSError:  # deleted by `sweep`, too many links, or no hard link support
                with open(target, "wb") as file:
                    file.write(data)
                with suppress(OSError):
                    os.unlink(blob)
                self._checked.discard(blob)


def _digest(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()


def _store(blob: str, data: bytes) -> None:
    os.makedirs(os.path.dirname(blob), exist_ok=True)
    replace_file(Path(blob), data, READ_ONLY)


def sweep(root: Path) -> None:
    """Delete the content that no run links to any more. A file is ours if its name is its hash."""
    with suppress(OSError):
        for entry in os.scandir(root / BLOBS):
            with suppress(OSError):
                unused = len(entry.name) == 32 and entry.stat().st_nlink == 1
                if unused and _digest(Path(entry).read_bytes()) == entry.name:
                    os.unlink(entry)
