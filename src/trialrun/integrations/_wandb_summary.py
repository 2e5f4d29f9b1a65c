"""Weights & Biases: a run's `summary`, and what `define_metric` says that it should hold."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from trialrun._flags.nested import leaves
from trialrun._run.active import current
from trialrun._run.recorder import Recorder
from trialrun._store.write.events import single_numbers
from trialrun.integrations._mirror import Mirror

_KINDS = ("min", "max", "mean", "last", "first")


class Stated:
    """What a script's runs in W&B have put into their summaries."""

    def __init__(self) -> None:
        self.standing: set[str] = set()  # the names whose value stands for the whole of our run
        self.firsts: dict[str, Summary] = {}  # who stated each name first


class Summary:
    """Of one of W&B's runs."""

    def __init__(self, mirror: Mirror, stated: Stated) -> None:
        self._mirror, self._stated = mirror, stated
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
        self._withdraw(names)

    def state(self, values: Mapping[str, Any]) -> None:
        """A stated value stands for the whole run, unless W&B's run is one training of several."""
        flat = {name: each for name, each in _flat(values).items() if name[:1] != "_"}
        numbers, run = single_numbers(flat), current()
        if run is None:
            return
        whole, own = {}, {}
        for name, value in numbers.items():
            if name not in self._curves and name not in run.followed:
                continue  # another source may have the curve of a followed metric
            if self._mirror.has_fold or self._stated.firsts.setdefault(name, self) is not self:
                own[name] = value
            else:
                whole[name] = value
        if whole:
            self._stated.standing.update(whole)
            run.log.set(stated=whole)
        self._mirror.metrics({n: x for n, x in numbers.items() if n not in self._curves})
        if own:
            self._withdraw(own)
            Recorder("tracker").keep(own, "W&B's summary")

    def _withdraw(self, names: Iterable[str]) -> None:
        stale = self._stated.standing.intersection(names)
        run = current()
        if stale and run:
            self._stated.standing -= stale
            run.log.set(stated=dict.fromkeys(stale))

    def _apply_globs(self, names: Iterable[str]) -> None:
        if not self._globs:
            return
        for name in set(names) - self._defined:
            spellings = name, name.replace("/", ".")
            for glob in sorted(self._globs, key=len, reverse=True):
                if any(fnmatchcase(each, glob.replace("[", "[[]")) for each in spellings):
                    _record_kinds(name, self._globs[glob])
                    break


def _record_kinds(name: str, kinds: list[str]) -> None:
    run = current()
    if run:
        run.log.set(summaries={name: kinds if len(kinds) > 1 else kinds[0]})


def _flat(values: Mapping[str, Any]) -> dict[str, Any]:
    return {"/".join(map(str, keys)): value for keys, value in leaves(values)}
