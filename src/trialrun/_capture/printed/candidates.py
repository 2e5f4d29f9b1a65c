"""The verbose lines of scikit-learn's searches, which score each candidate on each fold."""

import math

from trialrun._capture.printed.words import NUMBER, regex

_FITTING = r"Fitting \d+ folds for each of \d+ candidates, totalling (\d+) fits"
_LINE = r"\[CV(?: \d+/\d+(?:; \d+/\d+)?)?\] (START|END)?[ .]*(.*)"
_SCORE = rf"([\w.-]+)(?:=|: )(?:\((?:train={NUMBER}, )?test=)?({NUMBER})"


class Candidates:
    """Gives the mean score of a search's best candidate, which is the model that it leaves."""

    def __init__(self) -> None:
        self._scores: dict[str, list[dict[str, float]]] = {}  # by the candidate's parameters
        self._awaited: int | None = None  # fits, if the search has announced them
        self._is_outdated = False

    def read(self, text: str) -> dict[str, float] | None:
        """`None` for a line that is not a search's. Else its result, once that is known."""
        if "[CV" not in text and "Fitting " not in text:
            return None
        if text.count("[CV") > 1:  # one worker has printed before another's newline
            results = [self.read(f"[CV{part}") or {} for part in text.split("[CV")[1:]]
            return max(results, key=len)
        fitting = regex(_FITTING).search(text)
        if fitting:
            self._scores = {}
            self._awaited = int(fitting[1])
            self._is_outdated = False
            return {}
        line = regex(_LINE).search(text)
        if line is None or line[1] is None:
            return None
        if line[1] == "START":
            return {}
        parameters, _, rest = line[2].partition("total time=")[0].rpartition(";")
        scores = regex(_SCORE).findall(rest)
        if scores:
            fit = {name: float(value) for name, value in scores}
            self._scores.setdefault(parameters, []).append(fit)
        if self._awaited is None:
            return {}
        self._awaited -= 1
        if self._awaited:
            return {}
        self._awaited = None
        return self.result()

    def result(self, later: frozenset[str] = frozenset()) -> dict[str, float]:
        """For a search that has ended. The script is about to print the metrics named `later`."""
        if self._awaited is not None:  # a worker's lines may come after the script's own result
            names = {name for fits in self._scores.values() for name in fits[0]}
            if later & names:
                self._is_outdated = True
            return {}
        means = [_means(fits) for fits in self._scores.values()]
        self._scores = {}
        if self._is_outdated or not means:
            self._is_outdated = False
            return {}
        if len(means) == 1:
            return means[0]
        if len(means[0]) > 1:  # the lines do not say which score chooses the model
            return {}
        [name] = means[0]
        scores = [each.get(name, math.nan) for each in means]
        numbers = [score for score in scores if not math.isnan(score)]
        return {name: max(numbers, default=math.nan)}


def _means(fits: list[dict[str, float]]) -> dict[str, float]:
    return {name: sum(fit.get(name, math.nan) for fit in fits) / len(fits) for name in fits[0]}
