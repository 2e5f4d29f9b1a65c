"""Which of a run's files are recorded; and copying those that it wrote in the user's folder."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from trialrun._capture.files.writers import Writer, Writers, left_by
from trialrun._capture.snapshot.ignore import Patterns, top_of
from trialrun._capture.snapshot.source import CODE, HOLDS_SECRETS, is_private
from trialrun._capture.snapshot.walk import BULK, TOOLING, Skip, capped, walk
from trialrun._errors import UsageError
from trialrun._log import logger
from trialrun._store import layout
from trialrun._store.files.copying import copy_file
from trialrun._store.files.outputs import Outputs, name_in_record
from trialrun._store.write.attempt import Attempt
from trialrun._values.formatting import format_size, some

COPIED_BYTES = 10**9  # by default, of files that also stay in the user's folder
DATA_FOLDERS = ("data", "datasets")

_MOST_DATA_FILES = 100  # more than these, written by one run, are a data set
_EXCLUDED, _DATA = "excluded", "part of a data set"
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def read_size(size: int | str) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)\s*([kmgt]?)i?b?", str(size).strip().lower())
    if not match:
        raise UsageError(f"a size is a number with a unit, such as 200MB or 2GB; got {size!r}.")
    return int(float(match[1]) * _UNITS[match[2]])


def is_in_data_folder(path: str) -> bool:
    """Whether a path from the working folder is in `data/` or `datasets/`, there or above."""
    top, slash, _ = path.replace("../", "").partition("/")
    return bool(slash) and top in DATA_FOLDERS


class FileRules(NamedTuple):
    enabled: bool = True
    exclude: tuple[str, ...] = ()  # in the syntax of .gitignore
    limit: int | None = None  # bytes, for one run
    aside: str = ""  # the folder for a private folder's other files, which are otherwise dropped

    def for_a_trial(self) -> FileRules:
        """There is no cap by default, since the next trial may overwrite the only other copy."""
        if self.limit is None:
            return self._replace(limit=sys.maxsize)
        return self

    def select(self, sizes: Mapping[str, int], left_out: dict[str, str]) -> list[str]:
        """The paths to record. The size cap takes small files first, and data folders last."""
        if not self.enabled:
            return []
        excluded = Patterns(self.exclude)
        total = 0
        chosen, over = [], []
        for path in sorted(sizes, key=lambda path: (is_in_data_folder(path), sizes[path], path)):
            if excluded.matches(path):
                left_out[path] = _EXCLUDED
            elif self.limit is None or total + sizes[path] <= self.limit:
                total += sizes[path]
                chosen.append(path)
            else:
                over.append(path)
        if over:
            cap = format_size(self.limit or 0)
            left_out |= {
                path: f"{format_size(sizes[path])}, past the cap of {cap}" for path in over
            }
            logger.info(
                f"left {some(over)} out of the record: files are capped at {cap} a run. "
                "Raise it with --max-files-size."
            )
        return chosen


def copy_files(
    attempt: Attempt,
    folder: Path,
    since: int,
    rules: FileRules,
    writers: Writers,
    source: Collection[str],
) -> list[str]:
    """Copy what the run wrote in `folder`. Returns the files that another run may have written."""
    if not rules.enabled:
        return []
    left_out: dict[str, str] = {}
    stats = dict(_changed_files(folder, since, rules, writers, left_out))
    for path in _data_set(stats, since, rules):
        del stats[path]
        left_out[f"{path.rpartition('/')[0]}/"] = _DATA
    told = writers.tell([f"{folder}/{path}" for path in stats])
    claimed, unclaimed, again = [], [], []
    uncertain = {}
    for path in stats:
        writer = told[f"{folder}/{path}"]
        edited = path.endswith(CODE) and os.path.normpath(folder / path) in source  # by the user
        if writer in (Writer.THIS_RUN, Writer.AGAIN) or (writer is Writer.UNSEEN and not edited):
            claimed.append(path)
        elif writer is not Writer.ANOTHER:
            left_out[path] = writer.value
        if writer not in (Writer.THIS_RUN, Writer.ANOTHER):
            uncertain[name_in_record(path)] = writer.value
        if writer in (Writer.UNKNOWN, Writer.SEVERAL):
            unclaimed.append(path)
        elif writer is Writer.AGAIN:
            again.append(path)
    if unclaimed:
        logger.warning(
            f"left {some(unclaimed)} out of the record: it is uncertain which of the runs "
            "in this folder wrote last. Write to tr.run_dir(), or to a name of the run's own."
        )
    if again:
        logger.warning(
            f"{some(again)} changed after this run wrote it, so its copy may be another's."
        )
    _record(attempt, folder, {path: stats[path] for path in claimed}, rules, left_out)
    if uncertain:
        attempt.log.set(uncertain=capped(uncertain, 1_000))
    return unclaimed


def copy_written(
    attempt: Attempt,
    folder: Path,
    written: Iterable[str],
    rules: FileRules,
    since: int | None = None,
    elsewhere: Iterable[str] = (),
    seen: Iterable[str] = (),
) -> bool:
    """Record the `written` files of a trial in `folder`. Returns whether it has found others.

    With `since`, it searches the folder for changed files that the trial was not `seen` to write.
    `elsewhere` are such files outside the folder, which the caller has found.
    """
    left_out: dict[str, str] = {}
    paths = {os.path.relpath(path, folder) for path in written}
    stats = dict(_recordable(folder, paths, 0, left_out))
    stats |= _recordable(folder, (os.path.relpath(each, folder) for each in elsewhere), 0, left_out)
    if since is not None:
        found = walk(folder, _skipper(rules), {}, fresh_since=since / 1e9)
        known = paths.union(os.path.relpath(each, folder) for each in seen)
        others = (path for path, _ in found if path not in known and not path.endswith(CODE))
        stats |= _recordable(folder, others, since, left_out)
    unseen = stats.keys() - paths
    if unseen:
        attempt.log.set(uncertain=capped(dict.fromkeys(unseen, Writer.UNSEEN.value), 1_000))
    if stats or left_out:
        _record(attempt, folder, stats, rules, left_out)
    return bool(unseen)


def changed_outputs(run: Path, attempt: int, folder: Path) -> list[str]:
    """The files that a run wrote in the user's folder, and that have changed since it stopped."""
    import filecmp

    left = _left_in(folder, run, attempt)
    outputs = Outputs(run)
    changed = [path for path, same in left.items() if not same]
    for name, (path, _, _) in outputs.files.items():
        with suppress(OSError):
            if path not in left and not filecmp.cmp(folder / path, outputs.top / name):
                changed.append(path)
    return changed


def _left_in(folder: Path, run: Path, attempt: int) -> dict[str, bool]:
    left = left_by(run, attempt)
    inside = set(_inside(folder, left))
    paths = {os.path.relpath(real, folder): same for real, same in left.items()}
    return {path: same for path, same in paths.items() if path in inside}


def record_earlier_files(attempt: Attempt, folder: Path, rules: FileRules) -> None:
    """Before resuming in place, record what a killed attempt has left."""
    left = _left_in(folder, attempt.dir, attempt.number - 1)
    skip = _skipper(rules)
    paths = (path for path, same in left.items() if same and not skip(path))
    _record(attempt, folder, dict(_recordable(folder, paths, 0, {})), rules, {})


def _record(
    attempt: Attempt,
    folder: Path,
    stats: dict[str, os.stat_result],
    rules: FileRules,
    left_out: dict[str, str],
) -> None:
    outputs = Outputs(attempt.dir)
    sizes = {path: stat.st_size for path, stat in stats.items()}
    limit = COPIED_BYTES if rules.limit is None else rules.limit
    for path in rules._replace(limit=limit).select(sizes, left_out):
        try:
            if not _copy(folder, path, stats[path], outputs):
                left_out[path] = "uncertain: it changed again as it was copied"
        except OSError as error:
            left_out[path] = str(error.strerror)
            logger.fault("files", error, attempt.log)
    if left_out:
        attempt.log.set(left_out={"files": capped(left_out)})
    outputs.save()


def _changed_files(
    folder: Path, since: int, rules: FileRules, writers: Writers, left_out: dict[str, str]
) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the files whose ctime is at or after `since`, so no earlier listing is needed.

    The folder is searched within a budget. The journal adds what that misses, such as a hidden
    folder or another part of the repository.
    """
    skipped: dict[str, str] = {}
    skip = _skipper(rules)
    entries = writers.journal.read()
    paths = {path for path, _ in walk(folder, skip, skipped, fresh_since=since / 1e9)}
    written = _inside(folder, (*entries.get("wrote", ()), *entries.get("moved", ())))
    yield from _recordable(folder, paths.union(p for p in written if not skip(p)), since, left_out)
    worth_saying = (BULK, _EXCLUDED)
    left_out |= {path: why for path, why in skipped.items() if why in worth_saying}


def _data_set(stats: Mapping[str, os.stat_result], since: int, rules: FileRules) -> list[str]:
    """The files of a data folder that a run has only unpacked, and may unpack each time.

    Such a file keeps the time that it had in its archive, or it is one of very many of a kind.
    """
    asked = Patterns(rules.exclude)
    kinds: dict[tuple[str, ...], list[str]] = {}
    found = []
    for path in filter(is_in_data_folder, stats):
        if asked.matches(path) is False:
            continue
        if stats[path].st_mtime_ns < since:
            found.append(path)
        else:
            folders = path.replace("../", "").split("/")[:-1]
            kinds.setdefault((*folders[:2], os.path.splitext(path)[1]), []).append(path)
    for paths in kinds.values():
        if len(paths) > _MOST_DATA_FILES:
            found += paths
    return found


def _skipper(rules: FileRules) -> Skip:
    excluded = Patterns(rules.exclude)

    def skip(path: str) -> str | None:
        if excluded.matches(path):
            return _EXCLUDED
        return None

    return skip


def _recordable(
    folder: Path, paths: Iterable[str], since: int, left_out: dict[str, str]
) -> Iterator[tuple[str, os.stat_result]]:
    for path in paths:
        with suppress(OSError):
            stat = os.lstat(f"{folder}/{path}")
            if stat.st_ctime_ns < since or not S_ISREG(stat.st_mode) or _is_our_stream(stat):
                continue
            if is_private(os.path.basename(path)):
                left_out[path] = HOLDS_SECRETS
            else:
                yield path, stat


def _inside(folder: Path, written: Iterable[str]) -> Iterator[str]:
    """The `written` paths that are inside the project, relative to `folder`."""
    top = top_of(folder)
    for path in written:
        if Path(path).is_relative_to(top) and not {".git", *TOOLING} & set(path.split("/")):
            if top == Path.home() and Path(path).relative_to(top).parts[0].startswith("."):
                continue  # a tool's cache
            yield os.path.relpath(path, folder)


def _is_our_stream(stat: os.stat_result) -> bool:
    """Whether this is our stdout or stderr, as in `> out.log`, which is recorded already."""
    try:
        return any(os.path.samestat(stat, os.fstat(stream)) for stream in (1, 2))
    except OSError:
        return False


def _copy(folder: Path, path: str, stat: os.stat_result, outputs: Outputs) -> bool:
    """Copy a file into the record. Returns False if it has changed since `stat` was taken."""
    with layout.draft_in(outputs.top.parent) as draft:
        copy_file(folder / path, draft)
        if (folder / path).stat().st_ctime_ns != stat.st_ctime_ns:
            return False
        target = outputs.place(name_in_record(path))
        draft.replace(target)
        outputs.add(target, path)
    return True


def file_system_now(folder: Path) -> int:
    """A time after every change made so far, by the clock that stamps files in `folder`."""
    with suppress(OSError), layout.draft_in(folder) as probe, open(probe, "wb") as file:
        first = now = os.fstat(file.fileno()).st_ctime_ns
        for _ in range(2000):  # that clock ticks every few milliseconds
            os.utime(file.fileno())
            now = os.fstat(file.fileno()).st_ctime_ns
            if now != first:
                break
        return now
    return time.time_ns()
