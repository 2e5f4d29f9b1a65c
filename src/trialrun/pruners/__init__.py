"""Pruners decide when to give up on a trial."""

from trialrun._space.search import Search, Trial
from trialrun.pruners._base import Never, Pruner
from trialrun.pruners._bayesian import Bayesian
from trialrun.pruners._percentile import Median, Percentile

__all__ = ["Bayesian", "Median", "Never", "Percentile", "Pruner", "Search", "Trial"]
