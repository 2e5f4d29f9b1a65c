"""Pruners decide when to give up on a trial."""

from trialrun._space.search import Search, Trial
from trialrun.pruners._base import Never, Pruner

__all__ = ["Never", "Pruner", "Search", "Trial"]
