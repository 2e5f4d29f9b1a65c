"""Whether a study is running, why it ended, and the command that resumes it."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from trialrun._status import Status
from trialrun._store import liveness
from trialrun._store.record import Record
from trialrun._store.studies import StudyFolder

if TYPE_CHECKING:
    from trialrun._study.coordinator import Coordinator


class StudyState(NamedTuple):
    is_running: bool
    reason: str = ""  # why it ended; empty if that was not recorded
    command: str = ""  # that resumes it, if it was started from a command line


@contextmanager
def recording_state(coordinator: Coordinator) -> Iterator[None]:
    coordinator.writer.note_start()
    reason = "it was interrupted"
    try:
        yield
        if coordinator.stop_reason:
            reason = coordinator.stop_reason.text
    except Exception as error:
        reason = "an error ended it: " + str(error).partition("\n")[0]
        raise
    finally:
        coordinator.writer.note_end(reason)


def state_of(folder: StudyFolder, trials: Sequence[Record]) -> StudyState:
    import psutil

    state = folder.read_state()
    is_here = state.get("machine") == liveness.machine() and isinstance(state.get("pid"), int)
    is_between_trials = is_here and psutil.pid_exists(state["pid"])
    if is_between_trials or any(trial.status == Status.RUNNING for trial in trials):
        return StudyState(True)
    reason = state.get("reason") or ""
    if is_here and not reason:
        reason = "its command was killed"
    words = []
    if trials:
        words = [str(word) for word in trials[-1].command]
    if words[:2] != ["trialrun", "tune"]:
        return StudyState(False, str(reason))
    return StudyState(False, str(reason), shlex.join(_resuming(words, folder.name)))


def _resuming(words: list[str], study: str) -> list[str]:
    """The command with the study's present name. It does not accept changes that come later."""
    end = words.index("--") if "--" in words else len(words)
    own = [word for word in words[:end] if word != "--accept-changes"]
    for at, word in enumerate(own):
        if word == "--study":
            return [*own[: at + 1], study, *own[at + 2 :], *words[end:]]
        if word.startswith("--study="):
            return [*own[:at], f"--study={study}", *own[at + 1 :], *words[end:]]
    return [*own, "--study", study, *words[end:]]
