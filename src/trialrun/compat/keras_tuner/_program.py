"""Which code a tuner's trials run, so that its project is not resumed with other code or data."""

import ast
from typing import Any

from trialrun._study.inputs.slicing import Slice
from trialrun._study.inputs.statements import base_of
from trialrun.compat.keras_tuner._space import Built

WAYS_ON = (
    "Undo that, or give the tuner another project_name, or overwrite=True to delete the earlier "
    "trials. If the change cannot affect a score, give the tuner accept_changes=True, once."
)
# The arguments of a tuner that shape each training. The others steer the search.
_OF_A_TRAINING = (
    *("hypermodel", "optimizer", "loss", "metrics", "executions_per_trial", "max_epochs"),
    *("scoring", "cv"),
)


def slice_of_search(tuner: Any) -> Slice:
    """The hypermodel, a subclass's methods, and the arguments of `search` and of the tuner."""
    part = Slice(with_prints=False)
    part.end_at(part.line)
    for search in part.calls("search"):
        keywords = [each for each in search.keywords if each.arg != "verbose"]
        for argument in (*search.args, *keywords):
            part.add(argument)
        owner = getattr(search.func, "value", search.func)
        made = [getattr(each, "value", None) for each in part.setting(base_of(owner) or "", False)]
        for call in (owner, *made):
            if isinstance(call, ast.Call):
                _add_arguments(part, call)
    hypermodel = tuner.hypermodel
    if isinstance(hypermodel, Built):
        hypermodel = hypermodel._build
    part.add_object(hypermodel)
    part.add_object(tuner)
    return part


def _add_arguments(part: Slice, call: ast.Call) -> None:
    """The hypermodel comes first, or after an oracle."""
    for argument in call.args[:2]:
        if "oracle" not in ast.unparse(argument).lower():
            part.add_given(argument)
    for keyword in call.keywords:
        if keyword.arg in _OF_A_TRAINING:
            part.add_given(keyword.value)
