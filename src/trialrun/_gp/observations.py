"""Trials as arrays for the GP. Only a bounded selection is used, to bound the cost."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from trialrun._gp.encoding import Array, Encoding, Mask
from trialrun._gp.gp import Indices
from trialrun._gp.rungs import Rungs
from trialrun._gp.warp import align
from trialrun._search.best_trials import best_of, has_score
from trialrun._search.cache import cached
from trialrun._search.score.judging import curve_score
from trialrun._search.search import Search, Trial
from trialrun._search.ties import tie_of, twin_of
from trialrun._status import Status

_LIMIT = 100  # the most finished trials that the GP uses
_TWINS = 20  # the longest curves, which others may have repeated
_POINTS = 140  # the most points of their curves


_Row = tuple[list[float], list[float], float]  # a trial's units, losses and end


def select(search: Search, trials: Sequence[Trial]) -> list[Trial]:
    """At most `_LIMIT` trials: the best, the latest, those pruned late, and an even spread."""
    if len(trials) <= _LIMIT:
        return list(trials)
    share = _LIMIT // 3
    chosen = dict.fromkeys(best_of(search, trials, share))
    chosen.update(dict.fromkeys(trials[-share:]))
    stopped = [t for t in trials[-3 * _LIMIT : -share] if t.status == Status.PRUNED]
    stopped.sort(key=lambda trial: -len(trial.steps))
    chosen.update(dict.fromkeys(stopped[: max(2 * share + 10 - len(chosen), 0)]))
    room = _LIMIT - len(chosen)
    older = len(trials) - share
    chosen.update(dict.fromkeys(trials[i * older // room] for i in range(room)))
    return sorted(chosen, key=lambda trial: trial.number)


@dataclass(frozen=True)
class Observations:
    trials: Sequence[Trial]
    units: Array
    losses: Array  # a column for each rung, and one for the score
    broken: Mask  # failed, diverged, or pruned at once for no visible reason
    cut: Mask  # pruned before the first rung, where it is held at its last loss
    running: Mask
    unsure: Mask  # running or failed, so it may hold flags that it never asked for


def gather(
    search: Search, trials: Sequence[Trial], encoding: Encoding, rungs: Rungs
) -> Observations:
    rows: dict[Trial, _Row] = cached(search, "rows", (encoding, rungs), dict)
    if len(rows) > 4 * _LIMIT:
        rows.clear()
    units = np.empty((len(trials), len(encoding.names)))
    losses = np.full((len(trials), len(rungs.shares) + 1), np.nan)
    ends, scores = np.full((2, len(trials)), np.nan)
    broken, cut = np.zeros((2, len(trials)), dtype=bool)
    for i, trial in enumerate(trials):
        row = rows.get(trial)
        if row is None:
            row = encoding.units(trial.flags), rungs.losses(search, trial), _end(search, trial)
        if trial.status != Status.RUNNING:
            rows[trial] = row
        units[i], curve, ends[i] = row
        if not curve and trial.status == Status.PRUNED and trial.values:
            curve = [search.sign * trial.values[-1]]
            cut[i] = True
        losses[i, : len(curve)] = curve
        if has_score(trial):
            scores[i] = search.sign * (trial.score or 0.0)
        elif trial.status != Status.RUNNING:
            diverged = bool(trial.values) and not math.isfinite(trial.values[-1])
            broken[i] = diverged or trial.status != Status.PRUNED or not curve
    for i, twin in _ties(trials):
        losses[i], scores[i], ends[i] = losses[twin], scores[twin], ends[twin]
    scores = align(scores, ends)
    # A trial that finished before a rung, or had no value there, is held at its score.
    held = np.isfinite(scores)[:, None] & ~np.isfinite(losses)
    losses = np.where(held, scores[:, None], losses)
    losses[~np.logical_and.accumulate(np.isfinite(losses), axis=1)] = np.nan
    kept = losses[~cut & ~np.isnan(losses[:, 0]), 0]
    if len(kept):  # A good loss cannot explain the pruning, so treat the point as infeasible.
        broken |= cut & (losses[:, 0] < np.sort(kept)[len(kept) // 2])
    running = np.array([trial.status == Status.RUNNING for trial in trials], dtype=bool)
    failed = np.array([trial.status == Status.FAILED for trial in trials], dtype=bool)
    return Observations(trials, units, losses, broken, cut, running, running | failed)


def thin(losses: Array, running: Mask) -> tuple[Indices, Indices]:
    """The rows and levels of the points to fit, preferring each curve's last, middle and first."""
    rows, levels = np.nonzero(~np.isnan(losses))
    lasts = np.zeros(len(losses), dtype=int)
    lasts[rows] = levels
    last = lasts[rows]
    urgency = np.select(
        [levels == last, running[rows], levels == last // 2, levels == 0], [4, 3, 2, 1]
    )
    kept = np.lexsort((rows, last, urgency))[-max(_POINTS, len(losses) + 20) :]
    return rows[kept], levels[kept]


def _ties(trials: Sequence[Trial]) -> Iterator[tuple[int, int]]:
    """The row of each trial that was stopped as a tie, and that of the twin whose end it shares."""
    longest = sorted(trials, key=lambda trial: -len(trial.values))[:_TWINS]
    for i, trial in enumerate(trials):
        if trial.status != Status.PRUNED or not twin_of(trial, longest):
            continue
        twin = tie_of(trial, trials)
        if twin is not None:
            yield i, trials.index(twin)


def _end(search: Search, trial: Trial) -> float:
    """The score that the curve alone would give."""
    if not trial.values or not has_score(trial):
        return math.nan
    return search.sign * curve_score(search.sign, search.score, trial.values, trial.folds)
