"""Weights & Biases: a run's `summary`, and what `define_metric` says that it should hold."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from trialrun._flags.nested import leaves
from trialrun._run.active import current
from trialrun._run.recorder import Recorder
from trialrun._store.events import single_numbers
from trialrun.integrations._mirror import Mirror

_KINDS = ("min", "max", "mean", "last", "first")


class Summary:
    """Of one of W&B's runs. A script's runs share `stated`, the names that have a stated value."""

    def __init__(self, mirror: Mirror, stated: set[str], is_first: bool) -> None:
        self._mirror, self._stated, self._is_first = mirror, stated, is_first
        self._curves: set[str] = set()  # the names that `log` was given
        self._defined: set[str] = set()
        self._globs: dict[str, list[str]] = {}

    def define(self, name: str, summary: str | None, goal: str | None) -> None:
        best = "max" if str(goal).startswith("max") else "min"
        words = [word.strip() for word in (summary or "").lower().split(",")]
        words = [best if word == "best" else word for word in words]
        kinds = [word for word in dict.fromkeys(words) if word in _KINDS]
        if not kinds:
            return
        if name.endswith("*"):
            self._globs[name] = kinds
            self._apply_globs(self._curves)
        else:
            self._defined.add(name)
            self._globs[name] = kinds  # a nested metric has dots in W&B, and slashes here
            _record_kinds(name, kinds)

    def note_logged(self, values: Mapping[str, Any]) -> None:
        """As in W&B, a logged value replaces one that was stated before it."""
        names = _flat(values).keys()
        fresh = names - self._curves
        self._curves |= fresh
        self._apply_globs(fresh)
        stale = self._stated.intersection(names)
        if stale and (run := current()):
            self._stated -= stale
            run.log.set(stated=dict.fromkeys(stale))

    def state(self, values: Mapping[str, Any], fold: Any) -> None:
        """A stated value stands for the whole run, unless W&B's run is that of one `fold`."""
        flat = {name: each for name, each in _flat(values).items() if name[:1] != "_"}
        numbers, run = single_numbers(flat), current()
        if run is None:
            return
        of_curves = {name: numbers[name] for name in numbers if name in self._curves}
        printed = run.printed_fold() if fold is None and of_curves else None
        if of_curves and (fold, printed) != (None, None):
            Recorder("tracker", printed if fold is None else fold).keep(of_curves, "W&B's summary")
        if fold is None and (printed is None or self._is_first):
            # Another source may have the curve of a followed metric.
            stated = of_curves | {name: numbers[name] for name in run.followed if name in numbers}
            if stated:
                self._stated.update(stated)
                run.log.set(stated=stated)
        if fold is not None:
            self._mirror.follow_fold(fold)
        self._mirror.metrics({n: x for n, x in numbers.items() if n not in self._curves})

    def _apply_globs(self, names: Iterable[str]) -> None:
        for name in set(names) - self._defined if self._globs else ():
            spellings = name, name.replace("/", ".")
            for glob in sorted(self._globs, key=len, reverse=True):
                if any(fnmatchcase(each, glob.replace("[", "[[]")) for each in spellings):
                    _record_kinds(name, self._globs[glob])
                    break


def _record_kinds(name: str, kinds: list[str]) -> None:
    if run := current():
        run.log.set(summaries={name: kinds if len(kinds) > 1 else kinds[0]})


def _flat(values: Mapping[str, Any]) -> dict[str, Any]:
    return {"/".join(map(str, keys)): value for keys, value in leaves(values)}
