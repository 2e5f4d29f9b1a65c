"""What the pruner should forecast under the rule `kept`: a curve's last value, or its best."""

from trialrun._search.score.judging import Basis, curve_score
from trialrun._search.search import Search
from trialrun._study.scores.results import TrialResult


class ForecastRule:
    """It sets `Search.score` by how the completed trials were judged."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._has_kept_models = False
        # The trials that scored nearer their best value than their last, minus the other trials.
        self._balance = 0

    def add(self, result: TrialResult) -> None:
        """Take in a completed trial."""
        search = self._search
        score = result.fields.get("score")
        basis = (result.fields.get("judged") or {}).get("by")
        if basis in (None, Basis.STATED) or score is None or not result.values:
            return
        best = curve_score(search.sign, "best", result.values, result.folds)
        last = curve_score(search.sign, "last", result.values, result.folds)
        if basis != Basis.LAST:
            self._has_kept_models = True
        if best != last:
            if abs(score - best) <= abs(score - last):
                self._balance += 1
            else:
                self._balance -= 1
        rule = "best" if self._has_kept_models and self._balance >= 0 else "last"
        if rule != search.score:
            search.score = rule
            search.cache.clear()
