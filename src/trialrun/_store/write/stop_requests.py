"""Asking a run or a study to stop, by a file in its folder, so that any machine can."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trialrun._store import layout
from trialrun._store.json import dumps


class StopRequest(NamedTuple):
    reason: str
    is_final: bool  # a study does not resume the trial


def request_stop(folder: Path, attempt: int, request: StopRequest) -> None:
    """Ask one attempt to stop. A later attempt is not affected."""
    try:
        document = {"format": layout.FORMAT, **request._asdict()}
        layout.replace_file(folder / f"stop-{attempt}.json", dumps(document))
    except OSError as error:
        raise layout.unwritable(folder, error) from None


def read_request(folder: Path, attempt: int) -> StopRequest | None:
    path = f"{folder}/stop-{attempt}.json"
    with suppress(OSError, ValueError, KeyError, layout.NewerFormat):
        if os.access(path, os.F_OK):
            document = layout.read_document(path)
            return StopRequest(str(document["reason"]), bool(document["is_final"]))
    return None
