"""Starting a private folder from what an earlier attempt left, or other trials downloaded."""

import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from trialrun._capture.files.files import file_system_now
from trialrun._exec.workdir import links
from trialrun._exec.workdir.folders.changes import OPAQUE, stamp
from trialrun._exec.workdir.folders.folder import Workdir
from trialrun._exec.workdir.folders.mirror import SIBLINGS
from trialrun._store import layout
from trialrun._store.files.outputs import Outputs

_ORDERED = 200  # only this many newest paths get ordered ctimes, as each may wait for a clock tick
_COPIED_BYTES, _COPIED_FILES = 256 * 2**20, 10_000  # past these, a download is linked


def restore(workdir: Workdir, outputs: Outputs) -> None:
    """Copy an earlier attempt's outputs in. The record keeps them until this attempt's arrive."""
    hide(workdir, outputs.removed)
    times = {}
    for path, (mode, changed) in outputs.folders.items():
        place = _prepare(workdir, f"{path}/entry")
        if place:
            folder = os.path.dirname(place)
            os.chmod(folder, mode | 0o700)
            times[folder] = changed
    try:
        for name, (path, size, changed) in list(outputs.files.items()):
            place = _prepare(workdir, path)
            if not place:
                continue
            name = outputs.set_aside(name)
            kept = outputs.top / name
            if os.path.lexists(kept):
                layout.remove(place)
                _copy(kept, place)
                times[place] = changed
                if kept.lstat().st_size != size:
                    times[place] = kept.lstat().st_mtime_ns
                outputs.add(kept, path)
                workdir.baseline.restored.append(name)
    finally:
        outputs.save()
    _set_times(times)


def supply(workdir: Workdir, downloads: Mapping[str, str]) -> None:
    """Put each stored file at its path, as part of the baseline, so that it is no output."""
    folders: dict[str, str | None] = {}
    room = _COPIED_BYTES
    placed: list[str] = []
    for size, path in sorted((os.stat(downloads[path]).st_size, path) for path in downloads):
        folder, name = os.path.split(path)
        if folder not in folders:
            first = _prepare(workdir, path)
            folders[folder] = first and os.path.dirname(first)
        if folders[folder] is None:
            continue
        place = f"{folders[folder]}/{name}"
        if Path(place).is_char_device():  # an earlier run's copy is hidden there
            os.unlink(place)
        if os.path.lexists(place):
            continue
        room -= size
        if room >= 0 and len(placed) < _COPIED_FILES:
            links.copy(downloads[path], place)
        elif not links.clone(downloads[path], place):
            links.link(downloads[path], place)
            workdir.has_linked_downloads = True
        placed.append(place)
        workdir.supplied[place[len(str(workdir.home)) + 1 :]] = path
    for key, place in zip(workdir.supplied, placed, strict=True):
        workdir.baseline.stamps[key] = stamp(os.lstat(place))
    file_system_now(workdir.home)  # so that any change from now on moves a file's change time


def hide(workdir: Workdir, paths: Iterable[str]) -> None:
    """Remove these files and folders from the private folder alone."""
    for path in paths:
        place = _prepare(workdir, path)
        if place:
            layout.remove(place)
            workdir.mirror.absent.add(_real(workdir, path))
            if workdir.upper(_real(workdir, path)):
                os.mknod(place, stat.S_IFCHR, 0)  # how an overlay notes a removal


def _copy(kept: Path, place: str) -> None:
    if kept.is_symlink():
        os.symlink(os.readlink(kept), place)
    else:
        links.copy(str(kept), place)


def _set_times(times: dict[str, int]) -> None:
    """Set mtimes oldest first, since scripts also find their latest checkpoint by its ctime."""
    latest = 0
    for rank, place in enumerate(sorted(times, key=times.__getitem__), -len(times)):
        is_among_the_newest = rank >= -_ORDERED
        tries = 2_000 if is_among_the_newest else 1
        with suppress(FileNotFoundError):
            for _ in range(tries):
                os.utime(place, ns=(times[place], times[place]), follow_symlinks=False)
                changed = os.lstat(place).st_ctime_ns
                if changed > latest:
                    break
            latest = changed


def _real(workdir: Workdir, path: str) -> str:
    real = os.path.normpath(os.path.join(workdir.project.cwd, path))
    for target, link in workdir.baseline.aliases.items():
        if links.is_within(os.path.dirname(real), link):
            return target + real[len(link) :]
    return real


def _prepare(workdir: Workdir, path: str) -> str | None:
    """The private location of `path`, with its parent folders created; `None` if it is shared."""
    real = _real(workdir, path)
    project = workdir.project
    if project.is_shared(real):
        return None
    for folder in map(str, reversed(Path(real).parents)):
        place, is_covered = workdir.private(folder), workdir.upper(folder)
        is_outside = not (is_covered or project.is_inside(folder))
        if is_outside and os.path.isdir(folder) and folder not in workdir.mirror.absent:
            workdir.mirror.reach(folder, SIBLINGS if project.is_general(folder) else None)
        if is_covered and not os.path.lexists(place) and os.path.islink(folder):
            links.link(folder, place)
        if os.path.islink(place):
            links.replace_link(place, keep_content=False)
        if not os.path.isdir(place):
            was_removed = os.path.lexists(place)
            layout.remove(place)
            os.mkdir(place)
            if was_removed and is_covered:
                os.setxattr(place, OPAQUE, b"y")
    return workdir.private(real)
