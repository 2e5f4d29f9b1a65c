"""Links that stand in for the user's files, and replacing one just before it is written to."""

import os
import sys
from contextlib import suppress

from trialrun._capture.snapshot.walk import SIGNS
from trialrun._store.files.copying import copy_file
from trialrun._store.layout import StrPath, draft_in

_MARK = "/."  # a no-op prefix of an absolute path, which marks a link as ours
_LINKED_ENTRIES = 5_000
_FICLONE = 0x40049409


def is_within(path: str, folder: str) -> bool:
    """Twenty times as fast as `Path.is_relative_to`."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def real_path(path: StrPath) -> str:
    """Resolve the links in a path's parent folders, but not its last component."""
    folder, name = os.path.split(os.fspath(path).rstrip("/"))
    return os.path.join(os.path.realpath(folder), name)


def link(real: str, place: str) -> None:
    os.symlink(text_for(real), place)


def text_for(real: str) -> str:
    """What a link holds that stands in for this path."""
    return _MARK + real


def stands_for(place: str) -> str | None:
    """The real path, if `place` is a link that stands in for one."""
    try:
        text = os.readlink(place)
    except (OSError, ValueError):
        return None
    return text[len(_MARK) :] if text.startswith(_MARK + "/") else None


def is_stand_in(place: str) -> bool:
    return stands_for(place) is not None


def belongs_to_a_tool(folder: str) -> bool:
    """Whether this is `.git`, an environment or a runs folder, which trials must not change."""
    return folder.endswith("/.git") or any(os.path.exists(f"{folder}/{name}") for name in SIGNS)


def link_entries(real: str, place: str, room: int = _LINKED_ENTRIES) -> int:
    """Link the entries of `real` that `place` lacks, and return how much `room` is left.

    While there is room for more entries, folders are made, since a walk may skip links.
    """
    found = entries(real)
    room -= len(found)

    def is_linked_whole(folder: str, target: str) -> bool:
        return belongs_to_a_tool(folder) or (room <= 0 and not os.path.lexists(target))

    for entry in found:
        target = f"{place}/{entry.name}"
        with suppress(FileExistsError):
            if entry.is_symlink() and not os.readlink(entry).startswith(("/", "..")):
                os.symlink(os.readlink(entry), target)
            elif not entry.is_dir(follow_symlinks=False) or is_linked_whole(entry.path, target):
                link(entry.path, target)
            elif not os.path.islink(target):
                os.makedirs(target, exist_ok=True)
                room = link_entries(entry.path, target, room)
    copy_folder_stat(real, place)
    return room


def copy_folder_stat(real: str, place: str) -> None:
    """Copy a folder's mode and times, because scripts pick the latest folder by its mtime."""
    with suppress(OSError):
        stat = os.stat(real)
        os.chmod(place, stat.st_mode | 0o700)
        os.utime(place, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def replace_link(place: str, keep_content: bool) -> None:
    """Replace a link with a private file or folder that has its target's content."""
    real = os.path.realpath(place)
    with draft_in(os.path.dirname(place)) as draft:
        if os.path.isdir(real):
            os.mkdir(draft)
            link_entries(real, str(draft))
            os.unlink(place)
        elif os.path.isfile(real) and keep_content:
            copy(real, str(draft))
        elif os.path.isfile(real):
            draft.touch(os.stat(real).st_mode & 0o777)
        elif not os.path.exists(real):
            os.unlink(place)
        if draft.exists():
            os.replace(draft, place)


def clone(real: str, place: str) -> bool:
    """A copy that shares its blocks, where the file system can: Btrfs, XFS, ZFS, APFS."""
    import shutil

    if sys.platform == "darwin":
        import ctypes

        return not ctypes.CDLL(None).clonefile(os.fsencode(real), os.fsencode(place), 0)
    import fcntl

    with open(real, "rb") as source, open(place, "xb") as target:
        try:
            fcntl.ioctl(target, _FICLONE, source.fileno())
        except OSError:
            os.unlink(place)
            return False
    shutil.copystat(real, place)
    return True


def copy(real: str, place: str) -> None:
    if not clone(real, place):
        copy_file(real, place)


def put(source: str, target: str) -> None:
    """Link or copy `source` to `target` atomically, since other trials may be reading it."""
    import shutil

    folder = os.path.dirname(target)
    os.makedirs(folder, exist_ok=True)
    with draft_in(folder) as draft:
        try:
            os.link(source, draft, follow_symlinks=False)
        except OSError:  # another disk
            shutil.copy2(source, draft, follow_symlinks=False)
        os.replace(draft, target)


def entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError):
        return list(os.scandir(folder))
    return []
