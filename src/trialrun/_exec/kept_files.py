"""Which files a trial in the user's folder keeps a copy of, since the next may overwrite them."""

import os
from collections.abc import Iterable
from pathlib import Path

from trialrun._capture.files import FileRules, copy_written, is_in_data_folder
from trialrun._capture.ignore import top_of
from trialrun._exec.workdir.links import is_within
from trialrun._exec.workdir.strays import is_a_cache
from trialrun._store.attempt import Attempt
from trialrun._store.made import Made, MadeList


def outputs_among(files: Iterable[Made], folder: Path) -> list[str]:
    """Not a log that grows. In a data folder or outside the project, only what came of flags."""
    top, found = str(top_of(folder)), []
    for made in files:
        if not made.replaces or is_a_cache(made.path):
            continue
        is_data = is_in_data_folder(os.path.relpath(made.path, folder))
        if made.flags or (is_within(made.path, top) and not is_data):
            found.append(made.path)
    return found


def keep_outside(attempt: Attempt, folder: Path, rules: FileRules) -> None:
    """For a trial in a process of its own, whose files in the project are recorded already."""
    top = str(top_of(folder))
    made = MadeList(attempt.dir).read().values()
    outside = outputs_among((each for each in made if not is_within(each.path, top)), folder)
    if outside and rules.enabled:
        copy_written(attempt, folder, outside, None, rules)
