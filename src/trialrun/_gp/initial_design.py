"""The initial design, and how far a search has come since."""

from trialrun._search.best_trials import warm_start_best
from trialrun._search.cache import running_trials
from trialrun._search.search import Point, Search, Trial

PROBE = 0.09  # a probe is stopped at the first rung beyond this share of a training
_DESIGN = 6
_HALF_MATURE = 12  # trials
_HALF_BOLD = 24
_SMALL_SPACE = 10_000  # combinations


def is_frugal(search: Search) -> bool:
    """Whether pruning a good trial costs little, because the sampler can propose a similar one."""
    return search.frugal and search.size > _SMALL_SPACE


def maturity(search: Search) -> float:
    """From 0 towards 1 as trials end. The more there have been, the less one more is worth.

    It does not depend on the study's total, so raising that changes no earlier decision.
    """
    return _growth(search, _HALF_MATURE, 2)


def boldness(search: Search) -> float:
    """How freely to explore and to prune. It grows later, as a short search cannot afford much."""
    return _growth(search, _HALF_BOLD, 4)


def _growth(search: Search, half: int, power: int) -> float:
    if search.size <= _SMALL_SPACE:
        return 0.0
    ended = len(search.trials) - len(running_trials(search))
    return float(ended**power / (ended**power + half**power))


def design_size(search: Search) -> int:
    """How many trials are spread over the space before the model takes over."""
    if search.prior:
        return _DESIGN * 2 // 3
    return _DESIGN


def is_probe(search: Search, trial: Trial) -> bool:
    """Whether `trial` is cut short as a probe: never the first, a listed or a warm-start point."""
    if not is_frugal(search) or trial not in search.trials[1 : design_size(search)]:
        return False
    return not (trial.given or repeats(trial, warm_start_best(search)))


def repeats(trial: Trial, point: Point) -> bool:
    return bool(point) and all(trial.flags.get(name, each) == each for name, each in point.items())
