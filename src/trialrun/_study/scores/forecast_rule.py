"""What the pruner should forecast under the rule `kept`: a curve's last value, or its best."""

from trialrun._search.score.judging import Basis, curve_score
from trialrun._search.search import Search
from trialrun._study.scores.results import TrialResult


class ForecastRule:
    """It sets `Search.score` by how the completed trials were judged."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._has_kept_models = False
        self._balance = 0  # trials that scored nearer their best value than their last, less others

    def add(self, result: TrialResult) -> None:
        """Take in a completed trial."""
        search, score = self._search, result.fields.get("score")
        basis = (result.fields.get("judged") or {}).get("by")
        if basis in (None, Basis.STATED) or score is None or not result.values:
            return
        best, last = (
            curve_score(search.sign, rule, result.values, result.folds) for rule in ("best", "last")
        )
        self._has_kept_models |= basis != Basis.LAST
        if best != last:
            self._balance += 1 if abs(score - best) <= abs(score - last) else -1
        rule = "best" if self._has_kept_models and self._balance >= 0 else "last"
        if rule != search.score:
            search.score = rule
            search.cache.clear()
