"""The digests of what a run read, by which a rerun tells a touched file from a changed one."""

import os
from pathlib import Path

from trialrun._capture.snapshot.snapshot import Snapshot
from trialrun._capture.snapshot.source import holds_only_secrets
from trialrun._store.files.written import stamp_at
from trialrun._store.read.reader import files_read

_LEAST_BYTES, _MOST_BYTES = 2**24, 2**31
_BYTES_PER_SECOND = 2**21  # of the run, so that hashing adds about half a percent to it


def digests_of_reads(run: Path, snapshot: Snapshot, seconds: float) -> dict[str, list[str]]:
    """Hash the files that are still as the run read them, smallest first, within a budget."""
    root = os.path.realpath(snapshot.root)
    source = {f"{root}/{path}" for path in snapshot.source.files}
    read = {path: stamp for path, stamp in files_read(run).items() if path not in source}
    files = [path for path in read if not (path.endswith("/") or holds_only_secrets(path))]
    if not files:
        return {}
    from trialrun._study.inputs.contents import Contents

    contents = Contents(snapshot, {})
    found = {}
    room = min(max(seconds * _BYTES_PER_SECOND, _LEAST_BYTES), _MOST_BYTES)
    for path in sorted(files, key=lambda path: read[path]):
        room -= read[path][0]
        if room >= 0 and stamp_at(path) == read[path]:
            found[path] = list(dict.fromkeys(contents.digests(path)))
    return found
