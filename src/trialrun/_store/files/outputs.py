"""The files that a run wrote in its working folder: where each is kept, and where it came from.

They share `files/` with what the run put into `run_dir()`, and never replace any of that.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from stat import S_IMODE, S_ISDIR

from trialrun._store import layout
from trialrun._store.files.copying import copy_file
from trialrun._store.masking.secrets import Secrets

EARLIER = ".earlier/"
SHOWN_BYTES = 2**20  # more than a web page shows of any file


class Outputs:
    """Paths are relative to the working folder. The standard `json` keeps non-UTF-8 names."""

    def __init__(self, folder: Path) -> None:
        self._document = folder / layout.OUTPUTS
        self.top = folder / layout.FILES
        stored = {}
        with suppress(OSError, ValueError):
            stored = layout.checked(json.loads(self._document.read_bytes()), self._document)
        #: By name under `files/`: the original path, and the size and mtime when it was stored.
        self.files: dict[str, tuple[str, int, int]] = {
            name: tuple(each)
            for name, each in stored.get("files", {}).items()
            if not (os.path.isabs(name) or ".." in name.split("/"))
        }
        self.folders: dict[str, tuple[int, int]] = stored.get("folders", {})  # mode and time
        self.removed: list[str] = stored.get("removed", [])

    def place(self, name: str) -> Path:
        """Where to keep a file: under `name`, unless the run itself has put something there."""
        numbered = (f"captured-{number}/" for number in count(2))
        prefixes = chain(["", "captured/"], numbered)
        free = next(prefix + name for prefix in prefixes if self._is_free(prefix + name))
        (self.top / free).parent.mkdir(parents=True, exist_ok=True)
        return self.top / free

    def add(self, target: Path, path: str) -> None:
        """Note that `target` came from `path`. A folder is added with all its contents."""
        stat = target.lstat()
        if S_ISDIR(stat.st_mode):
            self.folders[path] = S_IMODE(stat.st_mode), stat.st_mtime_ns
            for each in target.iterdir():
                self.add(each, f"{path}/{each.name}")
        else:
            name = target.relative_to(self.top).as_posix()
            self.files[name] = path, stat.st_size, stat.st_mtime_ns

    def set_aside(self, name: str) -> str:
        """Move a file out of the way of a later attempt's `run_dir()`. Returns the new name."""
        if name.startswith(EARLIER):
            return name
        aside = EARLIER + name
        if os.path.lexists(self.top / name):  # else a command moved it, then crashed
            target = self.place(aside)
            (self.top / name).rename(target)
            aside = target.relative_to(self.top).as_posix()
        self.files[aside] = self.files[name]
        self.forget(name)
        return aside

    def forget(self, name: str) -> None:
        """Delete a file captured from an earlier attempt, unless it has changed since."""
        if self._is_as_kept(name):
            (self.top / name).unlink()
        with suppress(OSError):
            os.removedirs((self.top / name).parent)
        self.files.pop(name, None)

    def save(self) -> None:
        if self.files or self.folders or self.removed or self._document.exists():
            parts = {"files": self.files, "folders": self.folders, "removed": self.removed}
            document = json.dumps({"format": layout.FORMAT, **parts})
            layout.replace_file(self._document, document.encode())

    def _is_as_kept(self, name: str) -> bool:
        with suppress(OSError, KeyError):
            stat = (self.top / name).lstat()
            return self.files[name][1:] == (stat.st_size, stat.st_mtime_ns)
        return False

    def _is_free(self, name: str) -> bool:
        folder = os.path.dirname(name)
        while folder:
            path = f"{self.top}/{folder}"
            if os.path.islink(path) or os.path.isfile(path):
                return False
            folder = os.path.dirname(folder)
        return not os.path.lexists(self.top / name) or self._is_as_kept(name)


def name_in_record(path: str) -> str:
    """`../../out/model.pt` is kept as `up-2/out/model.pt`."""
    levels = path.split("/").count("..")
    if levels == 0:
        return path
    return f"up-{levels}/{path[3 * levels :]}"


def regular_files(folder: Path) -> Iterator[Path]:
    """The regular files under a run's `files/`, without symlinks."""
    for at, _, names in os.walk(folder / layout.FILES):
        paths = (Path(at, name) for name in names)
        yield from (path for path in paths if path.is_file() and not path.is_symlink())


def files_with_secrets(folder: Path, secrets: Secrets) -> list[str]:
    """The outputs that contain a secret. They are stored unmasked, so pages must hide them."""
    found = []
    for path in regular_files(folder):
        with suppress(OSError), open(path, "rb") as file:
            if secrets.find(file.read(SHOWN_BYTES)):
                found.append(path.relative_to(folder / layout.FILES).as_posix())
    return found


def renew_files(folder: Path) -> None:
    """Replace each file by a copy, so that a process that has it open can no longer change it."""
    for path in regular_files(folder):
        with layout.draft_in(folder) as draft:
            copy_file(path, draft)
            draft.replace(path)
