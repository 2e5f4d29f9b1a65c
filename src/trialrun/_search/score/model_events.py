"""What a run notes of its models."""

from enum import StrEnum
from typing import NamedTuple

IN_MEMORY = "(memory) "  # begins the name of a copy that is no file


class Use(StrEnum):
    SAVED = "saved"
    COPIED = "copied"  # in memory, so it is left only if it is loaded in the end
    KEPT = "kept"  # in memory, in a variable that the script uses after its loop, or may use
    SETTLED = "settled"  # no model: such a variable was seen after its training had ended
    FINISHED = "finished"  # by the time of a file that was still written after it was opened
    LOADED = "loaded"
    REMOVED = "removed"
    FOUND = "found"  # at the end: its writing was not seen, so only the file's time is known
    COMPARED = "compared"  # no model, but the value of a guard's variable just before a report


class ModelEvent(NamedTuple):
    time: float
    use: Use
    path: str
    has_weights: bool | None = None  # if what was written was seen
    is_early: bool | None = None  # by the source, the model's own report is still to come
    guard: str | None = None  # names the test for an improvement that led to it
    value: float | None = None  # that the guard compared with its running best
    is_oftener: bool = False  # by the source, a model may be kept at epochs with no report
