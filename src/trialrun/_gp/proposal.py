"""The next point to try: from the initial design at first, then by expected improvement."""

from collections.abc import Iterable

import numpy as np
from numpy.random import Generator
from scipy.spatial.distance import cdist

from trialrun._gp.encoding import Array, Encoding, Mask
from trialrun._gp.front_gain import FrontGain, front_gain_of
from trialrun._gp.gain import Gain, gain_of
from trialrun._gp.initial_design import design_size, repeats
from trialrun._gp.objective_views import has_front
from trialrun._gp.optimize_acqf import optimize_acqf
from trialrun._gp.rungs import can_model, rungs_of
from trialrun._gp.surrogate import Surrogate, encoding_of
from trialrun._search.best_trials import has_scores, warm_start_best
from trialrun._search.cache import running_trials
from trialrun._search.search import OutOfTime, Point, Search

_LEADERS = 5
_ROUNDS = 3
_NEAR = 0.03  # of each range
_CROWD = 16  # with so many running trials, proposals are left unrefined, and so differ
_SCOUTS = (0.25, 0.85)  # their share in a mature search, as the first rung explains none or all
_SCOUT_DRAWS = 64
_DESIGN_DRAWS = 4  # a point of the initial design is the cheapest of so many


def propose(search: Search, rng: Generator, startup_trials: int | None) -> Point:
    encoding = encoding_of(search)
    gain = _gain(search)
    design = design_size(search) if startup_trials is None else startup_trials
    if gain is None:
        return _design_point(search, encoding, _spread(search, encoding, design, rng))
    if len(search.trials) >= design:
        if isinstance(gain, Gain):
            rows = _ranked(search, gain, rng)
        else:
            rows = gain.ranked(rng)
        return _first_allowed(search, encoding, _in_time(gain, rows))
    rows = _spread(search, encoding, design, rng)
    if len(search.trials) > 1:
        costs = gain.costs.training(encoding.snap(rows[:_DESIGN_DRAWS]))
        rows[:_DESIGN_DRAWS] = rows[np.argsort(costs, kind="stable")]
    return _design_point(search, encoding, _in_time(gain, rows))


def _gain(search: Search) -> Gain | FrontGain | None:
    if has_front(search):
        if not any(map(has_scores, search.trials)):
            return None
        return front_gain_of(search)
    rungs = rungs_of(search)
    if not can_model(search, rungs):
        return None
    return gain_of(search, rungs)


def _ranked(search: Search, gain: Gain, rng: Generator) -> Array:
    """Rows to try, best first."""
    model = gain.model
    if rng.random() < gain.boldness * np.interp(gain.foresight, (0, 1), _SCOUTS):
        rows = _scouts(model, rng)
        if gain.ends_in_time(rows).any():
            return rows[np.argsort(-gain.acquisition(rows), kind="stable")]
    units = model.observations.units
    starts = units[np.argsort(model.forecast(units)[0], kind="stable")[:_LEADERS]]
    is_crowded = len(running_trials(search)) >= _CROWD
    rounds = 0 if is_crowded else _ROUNDS
    rows = optimize_acqf(gain.acquisition, model.encoding, starts, rng, rounds)
    return rows[np.argsort(_is_near_copy(model, rows), kind="stable")]


def _is_near_copy(model: Surrogate, rows: Array) -> Mask:
    """For each row, whether it lies beside a running trial or one forecast to do as well."""
    tried = model.observations.units
    near = cdist(model.features(rows), model.features(tried), "chebyshev") < _NEAR
    copies: Mask = near.any(axis=1)
    if copies.any():
        ends = np.where(model.observations.running, -np.inf, model.forecast(tried)[0])
        bars = np.where(near[copies], ends, np.inf).min(axis=1)
        copies[copies] = model.forecast(rows[copies])[0] >= bars
    return copies


def _scouts(model: Surrogate, rng: Generator) -> Array:
    """Random rows that share their choices, which tend to be those that have trained least.

    The best of a few random rows lies neither beside the leader nor in a corner of the space,
    where the acquisition function's maxima are.
    """
    encoding, units = model.encoding, model.observations.units
    rows = rng.random((_SCOUT_DRAWS, len(encoding.names)))
    trained = np.append(0, model.shares)[np.count_nonzero(~np.isnan(model.losses), axis=1)]
    for column in encoding.nominal:
        grid = encoding.grids[column]
        weights = (trained @ (units[:, column, None] == grid) + 0.1) ** -2
        rows[:, column] = rng.choice(grid, p=weights / weights.sum())
    return encoding.snap(rows)


def _in_time(gain: Gain | FrontGain, rows: Array) -> Array:
    rows = rows[gain.ends_in_time(gain.model.encoding.snap(rows))]
    if not len(rows):
        raise OutOfTime
    return rows


def _design_point(search: Search, encoding: Encoding, rows: Array) -> Point:
    """The warm start's best point if it has not been tried, else the first allowed row."""
    point = _first_allowed(search, encoding, rows)
    known = warm_start_best(search)
    is_untried = known and not any(repeats(trial, known) for trial in search.trials)
    if is_untried and search.allows(point | known):
        return point | known
    return point


def _spread(search: Search, encoding: Encoding, count: int, rng: Generator) -> Array:
    """Rows that put each flag where it has been tried least: a Latin hypercube, row by row."""
    width = len(encoding.names)
    tried = np.array([encoding.units(trial.flags) for trial in search.trials[-100:]])
    rows = rng.random((32, width))
    for column, units in enumerate(tried.reshape(-1, width).T):
        strata = int(min(max(count, 2), encoding.domains[column].size))
        visits, _ = np.histogram(units[~np.isnan(units)], strata, (0.0, 1.0))
        cells = rng.choice(np.flatnonzero(visits == visits.min()), size=16)
        rows[:16, column] = (cells + rows[:16, column]) / strata
    if len(search.trials) == 1:  # after the defaults, the centre
        rows[0, encoding.ordinal] = 0.5
    return rows


def _first_allowed(search: Search, encoding: Encoding, rows: Iterable[Array]) -> Point:
    """The first allowed point, else the last: the caller rejects that and finds an allowed one."""
    point: Point = {}
    for row in rows:
        point = encoding.point(row)
        if search.allows(point):
            break
    return point
