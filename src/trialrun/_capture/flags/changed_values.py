"""What the watchers of changed flags share."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any

from trialrun._run.protocol import ABSENT
from trialrun._values.conversion import format_value, to_jsonable

DOUBTS = "doubts"  # in the job's temporary folder: the replacements that its children must trace
_LONGEST_VALUE = 500  # characters; an object with a longer text is not a setting


def as_setting(value: Any) -> Any:
    """`ABSENT` for data or an object, which a script may keep under the name of the flag for it."""
    is_collection = isinstance(value, Sized) and not isinstance(value, str)
    dimensions = getattr(value, "ndim", 1 if is_collection else 0)
    if dimensions and (dimensions > 1 or len(value) > 100):
        return ABSENT
    plain = to_jsonable(value)
    text = format_value(plain)
    has_own_text = any("__str__" in vars(each) for each in type(value).__mro__[:-1])
    if isinstance(plain, str) and not has_own_text:  # an object that was built from the flag
        return ABSENT
    if len(text) > _LONGEST_VALUE or "\n" in text:
        return ABSENT
    return plain
