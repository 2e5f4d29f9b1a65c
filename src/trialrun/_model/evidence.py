"""Trials as rows of numbers: a bounded selection of them, so that cost stays bounded."""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trialrun._model.encoding import Array, Encoding, Mask
from trialrun._model.ladder import Ladder
from trialrun._model.memo import remember
from trialrun._model.warp import align, warp
from trialrun._space.search import Search, Trial

_LIMIT = 120


def has_score(trial: Trial) -> bool:
    return trial.status == "completed" and trial.score is not None and math.isfinite(trial.score)


def select(search: Search, trials: Sequence[Trial]) -> list[Trial]:
    """The best, the latest, and an even spread of the rest."""
    if len(trials) <= _LIMIT:
        return list(trials)
    share = _LIMIT // 3
    scored = filter(has_score, trials)
    chosen = dict.fromkeys(heapq.nsmallest(share, scored, key=lambda t: search.sign * t.score))  # type: ignore[operator]
    chosen.update(dict.fromkeys(trials[-share:]))
    room, older = _LIMIT - len(chosen), len(trials) - share
    chosen.update(dict.fromkeys(trials[i * older // room] for i in range(room)))
    return list(chosen)


@dataclass(frozen=True)
class Evidence:
    trials: Sequence[Trial]
    units: Array
    losses: Array  # warped: a column for each rung, and one for the score
    broken: Mask  # failed, or diverged


def gather(search: Search, trials: Sequence[Trial], encoding: Encoding, ladder: Ladder) -> Evidence:
    rows: dict[Trial, tuple[list[float], list[float], float]] = remember(
        search, "rows", (encoding, ladder), dict
    )
    if len(rows) > 4 * _LIMIT:
        rows.clear()
    units = np.empty((len(trials), len(encoding.names)))
    losses = np.full((len(trials), len(ladder.rungs) + 1), np.nan)
    ends, scores = np.full((2, len(trials)), np.nan)
    broken = np.zeros(len(trials), dtype=bool)
    for i, trial in enumerate(trials):
        row = rows.get(trial) or (
            encoding.units(trial.flags),
            ladder.losses(search, trial),
            _end(search, trial),
        )
        if trial.status != "running":
            rows[trial] = row
        units[i], curve, ends[i] = row
        losses[i, : len(curve)] = curve
        if has_score(trial):
            scores[i] = search.sign * trial.score  # type: ignore[operator]
        elif trial.status != "running":
            diverged = bool(trial.values) and not math.isfinite(trial.values[-1])
            broken[i] = diverged or trial.status != "pruned"
    scores = align(scores, ends)
    # A trial that finished before a rung, or had no value there, is held at its score.
    held = np.isfinite(scores)[:, None] & ~np.isfinite(losses)
    losses = np.where(held, scores[:, None], losses)
    losses[~np.logical_and.accumulate(np.isfinite(losses), axis=1)] = np.nan
    return Evidence(trials, units, warp(losses), broken)


def _end(search: Search, trial: Trial) -> float:
    """The score that the curve alone would give."""
    if not trial.values or not has_score(trial):
        return math.nan
    if search.score == "best":
        return min((search.sign * v for v in trial.values if math.isfinite(v)), default=math.nan)
    lasts = dict(zip(trial.folds, trial.values, strict=False)) or {None: trial.values[-1]}
    return search.sign * sum(value / len(lasts) for value in lasts.values())
