"""The files that a script created or changed in its working folder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from trialrun._capture.ignore import Patterns
from trialrun._capture.source import is_private, mask_file
from trialrun._capture.walk import BULK, capped, walk
from trialrun._errors import UsageError, say
from trialrun._space.wording import size_text
from trialrun._store import layout
from trialrun._store.attempt import Attempt
from trialrun._store.secrets import Secrets

DEFAULT_LIMIT = "1GB"
DATA_FOLDERS = ("data", "datasets")
MAX_MASKED_BYTES = 16 * 2**20

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def read_size(size: int | str) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)\s*([kmgt]?)i?b?", str(size).strip().lower())
    if not match:
        raise UsageError(f"a size is a number with a unit, such as 200MB or 2GB; got {size!r}.")
    return int(float(match[1]) * _UNITS[match[2]])


class FileRules(NamedTuple):
    enabled: bool = True
    exclude: tuple[str, ...] = ()  # in the syntax of .gitignore
    limit: int = 10**9  # bytes, for one run
    disposable: bool = False  # the folder is about to be deleted, so a file needs no second copy


def changed_files(
    folder: Path, since: int, rules: FileRules, left_out: dict[str, str]
) -> Iterator[tuple[int, str]]:
    """Sizes and paths. No listing is made beforehand: a file's change time tells."""
    excluded = Patterns(rules.exclude)

    def skip(path: str) -> str | None:
        verdict = excluded.verdict(path)
        if verdict is None and path[:-1] in DATA_FOLDERS:
            return "a data folder"
        return "excluded" if verdict else None

    skipped: dict[str, str] = {}
    for path, entry in walk(folder, skip, skipped, fresh_since=since / 1e9):
        stat = entry.stat(follow_symlinks=False)
        if stat.st_ctime_ns < since or entry.is_symlink() or _is_our_stream(stat):
            continue
        if reason := "it holds secrets" if is_private(entry.name) else skip(path):
            left_out[path] = reason
        else:
            yield stat.st_size, path
    worth_saying = (BULK, "excluded", "a data folder")
    left_out |= {path: why for path, why in skipped.items() if why in worth_saying}


def _is_our_stream(stat: os.stat_result) -> bool:
    """As in `trialrun run > out.log`: the console is recorded already."""
    try:
        return any(os.path.samestat(stat, os.fstat(stream)) for stream in (1, 2))
    except OSError:
        return False


def record_files(attempt: Attempt, folder: Path, since: int, rules: FileRules) -> None:
    """Copy them into the record, the smallest first, so that the cap costs the fewest."""
    if not rules.enabled:
        return
    left_out: dict[str, str] = {}
    room, over = rules.limit, []
    for size, path in sorted(changed_files(folder, since, rules, left_out)):
        if size > room:
            left_out[path] = f"{size_text(size)}, past the cap of {size_text(rules.limit)}"
            over.append(path)
            continue
        room -= size
        try:
            _copy(folder / path, attempt.dir / layout.FILES / path, attempt.log.secrets, rules)
        except OSError as error:
            left_out[path] = str(error.strerror)
            attempt.warn.fault("files", error)
    if left_out:
        attempt.log.set(left_out={"files": capped(left_out)})
    if over:
        names = ", ".join(over[:3]) + (f" and {len(over) - 3} more" if len(over) > 3 else "")
        say(
            f"left {names} out of the record: files are capped at {size_text(rules.limit)} "
            "a run. Raise it with --max-files-size."
        )


def _copy(source: Path, target: Path, secrets: Secrets, rules: FileRules) -> None:
    import shutil

    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.unlink(missing_ok=True)  # an earlier attempt's may be a link to `source`
        if (masked := masked_text(source, secrets)) is not None:
            target.write_bytes(masked)
        else:
            (link_or_copy if rules.disposable else shutil.copy2)(source, target)
    except OSError:
        target.unlink(missing_ok=True)  # half a model is worse than none
        raise


def link_or_copy(source: Path | str, target: Path | str) -> None:
    import shutil

    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def masked_text(path: Path, secrets: Secrets) -> bytes | None:
    """A text file without its secrets, if it holds any. Masking would break a binary file."""
    if not secrets.known or path.stat().st_size > MAX_MASKED_BYTES:
        return None
    data = path.read_bytes()
    masked = data if b"\0" in data else mask_file(data, secrets)
    return None if masked == data else masked


def file_system_now(folder: Path) -> int:
    """A time after every change made so far, by the clock that stamps files in `folder`."""
    probe = folder / f".trialrun-{layout.new_id()}"
    try:
        with open(probe, "wb") as file:
            first = now = os.fstat(file.fileno()).st_ctime_ns
            for _ in range(2000):  # that clock ticks every few milliseconds
                os.utime(file.fileno())
                if (now := os.fstat(file.fileno()).st_ctime_ns) != first:
                    break
        probe.unlink()
    except OSError:
        import time

        return time.time_ns()
    return now
