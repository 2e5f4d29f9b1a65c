"""The models that a training leaves, and which of them gives its score."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trialrun._run.active import current


class KeptModel(NamedTuple):
    by: str  # what saved or restored it, such as "Lightning's ModelCheckpoint"
    monitor: str  # the metric by which it is the best
    values: Mapping[str, float]  # all that was logged at its point of the training
    as_file: bool = False  # it was only saved, and the training has ended with other weights


def preferred(models: Sequence[KeptModel]) -> KeptModel:
    """One that is the best by the run's objective, then one that was restored, then the first."""
    run = current()
    objective = run and run.objective
    return min(models, key=lambda model: (model.monitor != objective, model.as_file))
