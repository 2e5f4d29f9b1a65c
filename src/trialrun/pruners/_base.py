"""The pruner protocol."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from trialrun._search.capabilities import Capability
from trialrun._search.search import Search, Trial


@runtime_checkable
class Pruner(Protocol):
    """Decides whether a running trial goes on. Any object with this method will do."""

    def judge(self, search: Search, trial: Trial) -> str | None:
        """The reason to stop `trial` now, or `None`. Called after each new point of its curve.

        `search` holds the space and the other trials.
        """


@dataclass(frozen=True)
class Never:
    """Lets every trial train to its end."""

    capabilities = (Capability.NEVER_PRUNES.value,)

    def judge(self, search: Search, trial: Trial) -> None:
        return None
