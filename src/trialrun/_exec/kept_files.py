"""Which files a trial in the user's folder keeps a copy of, since the next may overwrite them."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from trialrun._capture.files.files import FileRules, copy_written, is_in_data_folder
from trialrun._capture.files.mentioned import files_at, places_in
from trialrun._capture.snapshot.ignore import top_of
from trialrun._capture.snapshot.source import CODE
from trialrun._errors import FlagError
from trialrun._exec.job import Job
from trialrun._exec.workdir.links import is_within
from trialrun._exec.workdir.strays import is_a_cache
from trialrun._store.files.made import UNKNOWN_FLAGS, Made, MadeList, is_bookkeeping


def outputs_among(files: Iterable[Made], folder: Path) -> list[str]:
    """The outputs among a trial's files.

    A log that only grows is none. In a data folder or outside the project, a file counts only if
    it depends on flags.
    """
    top = str(top_of(folder))
    found = []
    for made in files:
        if not made.replaces or is_a_cache(made.path):
            continue
        is_data = is_in_data_folder(os.path.relpath(made.path, folder))
        if made.flags or (is_within(made.path, top) and not is_data):
            found.append(made.path)
    return found


def changed_outside(job: Job, folder: Path, since: int) -> list[str]:
    """Changed files outside the project that the source mentions, as native code may write."""
    if job.snapshot is None:
        return []
    places = places_in(job.snapshot.source.files, " ".join(map(str, job.given().values())))
    skipped = str(top_of(folder)), os.path.realpath(job.attempt.dir.parent)

    def skip(path: str) -> bool:
        is_common = is_a_cache(path) or is_bookkeeping(path) or path.endswith(CODE)
        return is_common or any(is_within(path, each) for each in skipped)

    return [path for path, stat in files_at(places, skip).items() if stat.st_ctime_ns >= since]


def keep_outside(
    job: Job, folder: Path, since: int, rules: FileRules, unclaimed: Iterable[str]
) -> None:
    """For a trial in a process of its own, whose files in the project are recorded already.

    The search is told of the files that no trial was seen to write, such as the `unclaimed`.
    """
    attempt = job.attempt
    top = str(top_of(folder))
    made = MadeList(attempt.dir).read()
    outside = outputs_among((made[path] for path in made if not is_within(path, top)), folder)
    unseen = [path for path in changed_outside(job, folder, since) if path not in made]
    if (outside or unseen) and rules.enabled:
        copy_written(attempt, folder, outside, rules, elsewhere=unseen)
    for path in (*unseen, *(os.path.normpath(folder / each) for each in unclaimed)):
        with suppress(FlagError):  # the search has taken note of it
            job.client.file_made(Made(path, {UNKNOWN_FLAGS: attempt.dir.name}, was_seen=False))
