"""The runs that are open in this process, in the order in which they became active."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trialrun._run.state import RunState

opened: list[tuple[RunState, int]] = []  # each with the thread that opened it


def push(run: RunState) -> None:
    opened.append((run, threading.get_ident()))


def pop(run: RunState) -> None:
    for entry in list(opened):
        if entry[0] is run:
            opened.remove(entry)


def bring_to_front(run: RunState) -> None:
    """Of several open runs, the one whose `with` block is entered is the active one."""
    if len(opened) > 1 and any(each is run for each, _ in opened):
        pop(run)
        push(run)


def is_the_only_trial(run: RunState) -> bool:
    return not any(each is not run and each.objective is not None for each, _ in list(opened))
