"""Refusing a name that fits several of a script's printed series."""

from collections.abc import Sequence
from typing import Any

from trialrun._lifecycle import Ending
from trialrun._run.outcome import Outcome
from trialrun._store.read.reader import LogReader
from trialrun._store.write.attempt import Attempt
from trialrun._store.write.events import rank_of
from trialrun._study.scores.unnamed_folds import are_repeats, given_mean


def unless_ambiguous(
    attempt: Attempt, outcome: Outcome, fields: dict[str, Any], objectives: Sequence[str]
) -> Outcome:
    """The search stops if a name that it follows is read from one of several printed series."""
    namesakes = fields.get("namesakes") or {}
    if not outcome.ending.has_trained:
        return outcome
    for name, choices in namesakes.items():
        is_returned = outcome.returned is not None and name in objectives
        is_whole = outcome.ending is Ending.COMPLETED
        has_repeats = choices and name in objectives and are_repeats(choices)
        if has_repeats and not (is_whole and given_mean(attempt.dir, name) is None):
            continue  # their mean is the score
        if choices and not is_returned and _is_printed(attempt, name):
            error = (
                f"the script prints several series as {name!r}, and any of them could be meant. "
                f"In its place, name one of {', '.join(choices)}. "
                f"Or give a pattern for the right line: --metric '{name}=REGEX'."
            )
            return outcome._replace(ending=Ending.REFUSED, error=error, reason=None)
    return outcome


def _is_printed(attempt: Attempt, name: str) -> bool:
    reader = LogReader(attempt.dir)
    reader.series(lambda block: None, name)
    return reader.sources.get(name) in (rank_of("printed"), rank_of("pattern"))
