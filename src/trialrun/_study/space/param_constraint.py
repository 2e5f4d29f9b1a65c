"""A rule that forbids some combinations, evaluated on the flags that are known so far."""

import shlex
from collections.abc import Callable, Mapping
from typing import Any

from trialrun._errors import FlagError, UsageError
from trialrun._flags.flag import canonical
from trialrun._store.layout import runs_root
from trialrun._study.scores.results import read_result
from trialrun._study.trials.trial_entry import TrialEntry
from trialrun._study.trials.trial_store import TrialStore
from trialrun._values.expression import Compiled, Name, compile_expression


class _Undecided(KeyError):
    """The rule needs a flag that the point does not have yet."""


class _Known(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        if canonical(name) in self:
            return self[canonical(name)]
        raise _Undecided(name)

    def __getattr__(self, name: str) -> Any:
        return self[name]


class ParamConstraint:
    def __init__(self, rule: Any, settled: Mapping[str, Any]) -> None:
        """`settled` has the flags that are not searched, and grows as more are declared."""
        self.names: set[str] = set()  # those that the rule is known to use
        self._settled = settled
        self._rules: list[Callable[[Any], Any]] = []
        if rule is None:
            return
        rules = rule if isinstance(rule, list | tuple) else [rule]
        for each in rules:
            if isinstance(each, str):
                each = compile_expression(each, self._lookup, "constraint")
            if not callable(each):
                raise UsageError(
                    "a constraint is text such as 'width % heads == 0', or a function of the "
                    f"flags; got {each!r}."
                )
            self._rules.append(each)

    def __call__(self, point: Mapping[str, Any]) -> bool:
        if not self._rules:
            return True
        flags = _Known({**self._settled, **point})
        for rule in self._rules:
            try:
                if not rule(flags):
                    return False
            except _Undecided as missing:
                self.names.add(canonical(missing.args[0]))
            except Exception as error:
                raise FlagError(
                    f"the constraint raised {type(error).__name__}: {error}, for {dict(point)}. "
                    "It should return True or False."
                ) from error
        return True

    def _lookup(self, name: Name) -> Compiled:
        if name.statistic or name.scope not in ("", "flags"):
            raise UsageError(
                f"a constraint is judged before training, on flags; got {name.text!r}."
            )
        text = name.text
        if not name.quoted:
            text = text.removeprefix("flags.")
        flag = canonical(text)
        self.names.add(flag)
        return lambda flags: flags[flag]


def rule_out_earlier_trials(store: TrialStore, constraint: ParamConstraint) -> None:
    """A constraint may be new to a study. No trial that breaks it may go on, or be the best."""
    if store.config.constraint is None:
        return
    objective = store.config.objective

    def is_forbidden(entry: TrialEntry) -> bool:
        flags = read_result(store.folder.root / entry.id, objective).flags
        return not constraint(flags | entry.point)

    ranked = objective.rank((entry.means, entry) for entry in store.finished)
    if any(is_forbidden(entry) for level, entry in ranked if level == 0):
        forbidden = [entry for _, entry in ranked if is_forbidden(entry)]
        raise UsageError(_refusal(store, forbidden))
    for entry in [*store.waiting, *store.unrepeated]:
        if is_forbidden(entry):
            store.abandon(entry)


def _refusal(store: TrialStore, forbidden: list[TrialEntry]) -> str:
    folder, best = store.folder, forbidden[0]
    ids = [run.id for first in forbidden for run in (first, *first.repeats)]
    elsewhere = ""
    if folder.root != runs_root():
        elsewhere = f" --dir {shlex.quote(str(folder.root))}"
    return (
        f"study {folder.name!r} cannot be resumed with this constraint: trial {best.number} "
        "breaks it, and would stay the best. Start another study with --warm-start "
        f"{shlex.quote(folder.name)}, or first take out the trials that break it, whose files "
        f"are kept:\n  trialrun archive {' '.join(ids)}{elsewhere}"
    )
