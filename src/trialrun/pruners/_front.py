"""The default pruner's rule for several objectives, or a requirement."""

import math
from itertools import islice
from weakref import WeakKeyDictionary

from trialrun._gp.objective_views import pace_of, views_of
from trialrun._search.best_trials import has_scores
from trialrun._search.cache import cached
from trialrun._search.search import Search, Trial
from trialrun.pruners._curves import shown_chance, where

_PEERS = 2  # trials that must have completed


def judge_by_front(search: Search, trial: Trial, least: float, warmup_steps: float) -> str | None:
    """`least` is the chance of joining the front that keeps a trial running."""
    views = views_of(search)
    view = views[pace_of(views)]
    own, rungs = view.of(trial), view.rungs
    if rungs.training is None or not rungs.shares or not search.space:
        return None
    last = len(own.steps) - 1
    judged: WeakKeyDictionary[Trial, int] = cached(search, "judged", None, WeakKeyDictionary)
    if own.steps and (judged.get(trial) == last or rungs.training.may_be_over(own)):
        return None  # the report is of another metric, or the training has been paid for
    judged[trial] = last
    step = own.steps[-1] if own.steps else 0
    if step < warmup_steps:
        return None
    if any(excess > 0 for excess in trial.excesses):
        return "it breaks the requirement"
    if rungs.settled(view.search, own, last) <= rungs.settled(view.search, own, last - 1):
        return None
    if rungs.losses(view.search, own)[-1:] == [math.inf]:
        return f"it had diverged by {where(own)}"
    if len(list(islice(filter(has_scores, search.trials), _PEERS))) < _PEERS:
        return None
    from trialrun._gp.front_gain import front_gain_of

    done = rungs.training.progress(own, -1)
    chance, is_worth_it = front_gain_of(search, trial).judge(trial, done)
    if chance >= least or is_worth_it:
        return None
    goal = "being the best that meets the requirement"
    if search.further:
        goal = "joining the front"
    return f"at {where(own)} its chance of {goal} was {shown_chance(chance)}"
