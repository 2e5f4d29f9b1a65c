"""An input's stamp, which is quick to get, and the digests of its content.

An input is a path. `data/` stands for the names in that folder, `data/*.png` for the content of
those files in it, and `data/**` for that of all the files under it.
"""

import hashlib
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from stat import S_ISREG

from trialrun._capture.snapshot.snapshot import Snapshot
from trialrun._capture.snapshot.source import CODE, CONFIG, MAX_CODE_BYTES, is_dotenv
from trialrun._study.inputs.meaning import meaning_of

MOST_IN_GROUP = 20_000  # files; looking at more would slow each start
_OPEN_BYTES = 32 * 2**10  # opening a file takes as long as hashing this much
_NOT_DATA = (*CODE, ".md", ".pyc")


def is_group(path: str) -> bool:
    return os.path.basename(path).startswith("*")


def place_of(path: str) -> str:
    """The file or folder without which the input is gone."""
    if is_group(path):
        return os.path.dirname(path)
    return path.rstrip("/")


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


class Contents:
    def __init__(self, snapshot: Snapshot, held: Mapping[str, bytes]) -> None:
        """Trials get the `held` files as they were when the command began, whatever is on disk."""
        root, source = os.path.realpath(snapshot.root), snapshot.source
        self.held, self._secrets = held, snapshot.secrets
        self._masked = {
            f"{root}/{path}": (data, source.files[path]) for path, data in source.masked.items()
        }

    def stamp(self, path: str) -> list[int] | None:
        """A size, and a number that changes at each write. `None` if there is no such input."""
        if path in self.held:
            return [len(self.held[path]), 0]
        with suppress(OSError, ValueError):
            if is_group(path):
                stats = [(name, os.stat(name)) for name in members(path)]
                if not stats:
                    return None
                listed = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
                size = sum(stat.st_size + _OPEN_BYTES for _, stat in stats)
                return [size, zlib.crc32(ascii(listed).encode())]
            stat = os.stat(path)
            if path.endswith("/"):
                return [0, stat.st_mtime_ns]
            if S_ISREG(stat.st_mode):
                return [stat.st_size, stat.st_mtime_ns]
        return None

    def is_text(self, path: str, size: int) -> bool:
        """Whether it is code or configuration, whose size may change while its meaning stays."""
        is_source = path.lower().endswith((*CODE, *CONFIG)) and not is_group(path)
        return path in self.held or ((is_source or is_dotenv(path)) and size <= MAX_CODE_BYTES)

    def digests(self, path: str, suffixes: Sequence[str] = ()) -> Iterator[str]:
        """The quickest first. Any that matches shows that it has not changed.

        Of a folder's names, only those with these `suffixes` count. Nothing comes on an error.
        """
        with suppress(OSError):
            if path.endswith("/"):
                names = sorted(filter(_is_data, os.listdir(path)))
                if suffixes:
                    names = [name for name in names if name.endswith(tuple(suffixes))]
                yield digest_of(os.fsencode("/".join(names)))
            elif is_group(path):
                top = len(place_of(path))
                parts = [(name[top:], _file_digest(name)) for name in members(path)]
                yield digest_of(ascii(parts).encode())
            elif path in self.held or self.is_text(path, os.path.getsize(path)):
                yield from text_digests(path, self.text(path))
            else:
                yield _file_digest(path)

    def text(self, path: str) -> bytes:
        """With its secrets masked, so that a digest gives none away, and a new key is no change."""
        data = self.held.get(path)
        if data is None:
            with open(path, "rb") as file:
                data = file.read(MAX_CODE_BYTES)
        if is_dotenv(path):  # it is not among the source
            return self._secrets.mask(data, "text")[0]
        original, masked = self._masked.get(path, (None, b""))
        if data == original:
            return masked
        return data


def text_digests(path: str, data: bytes) -> Iterator[str]:
    yield digest_of(data)
    yield digest_of(meaning_of(path, data))


def members(group: str) -> list[str]:
    """The files that it stands for, in order. Empty if there are too many."""
    folder, pattern = os.path.split(group)
    found = list(islice(_files_in(folder, pattern == "**"), MOST_IN_GROUP + 1))
    if len(found) > MOST_IN_GROUP:
        return []
    return sorted(path for path in found if path.endswith(pattern.lstrip("*")))


def _files_in(folder: str, deep: bool) -> Iterator[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if not _is_data(entry.name):
                continue
            if entry.is_file():
                yield entry.path
            elif deep and entry.is_dir(follow_symlinks=False):
                yield from _files_in(entry.path, deep)


def _is_data(name: str) -> bool:
    return not (name.startswith((".", "__pycache__")) or name.lower().endswith(_NOT_DATA))


def _file_digest(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        digest = hashlib.sha256()
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()[:24]
