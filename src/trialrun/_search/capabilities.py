"""What a study may need to know of a sampler or a pruner, beyond its one method."""

from enum import StrEnum
from typing import Any


class Capability(StrEnum):
    """A sampler or a pruner lists these, or their values, in its optional `capabilities`."""

    EXHAUSTIVE = "exhaustive"  # it has `count(search)`, and needs no limit on the trials
    ORDERED = "ordered"  # it tries each flag's values in their order
    IGNORES_SCORES = "ignores_scores"  # it needs no objective
    PROBES = "probes"  # it uses `Search.frugal`, set only if sampler and pruner both list this
    SEVERAL_OBJECTIVES = "several_objectives"  # it reads `Search.signs` and `Trial.scores`
    NEVER_PRUNES = "never_prunes"

    def of(self, algorithm: Any) -> bool:
        return self in (getattr(algorithm, "capabilities", None) or ())
