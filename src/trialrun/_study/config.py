"""The validated settings of a search."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from trialrun import pruners, samplers
from trialrun._errors import FlagError, UsageError, needed
from trialrun._flags.flag import Flag, FlagValue, Given, canonical, option_name
from trialrun._flags.ranges import RangeSpec, read_spec
from trialrun._search.capabilities import Capability
from trialrun._search.objective import read_objective
from trialrun._search.requirement import Requirement
from trialrun._search.search import Search
from trialrun._study.space.candidates import Candidate, read_candidates
from trialrun._values.conversion import is_number
from trialrun._values.validation import read_algorithm, read_count, read_duration
from trialrun.samplers._grid import sample_size

Names = str | Sequence[str] | None
SECONDS = "seconds"  # as a cost: the clock, unless the trial logs a metric of this name


def _optuna(name: str) -> samplers.Sampler:
    return samplers.Optuna(getattr(needed("optuna.samplers", "optuna"), name)())


SAMPLERS = {
    "bayesian": samplers.Bayesian,
    "random": samplers.Random,
    "grid": samplers.Grid,
    "tpe": lambda: _optuna("TPESampler"),
    "cmaes": lambda: _optuna("CmaEsSampler"),
}
PRUNERS = {
    "bayesian": pruners.Bayesian,
    "median": pruners.Median,
    "percentile": pruners.Percentile,
    "halving": pruners.SuccessiveHalving,
    "hyperband": pruners.Hyperband,
    "patience": pruners.Patience,
    "threshold": pruners.Threshold,
    "none": pruners.Never,
}


class StudyConfig:
    """Built from `tune`'s arguments. With `asking` (ask and tell), no trial limit is needed."""

    def __init__(
        self,
        given: Given,
        *,
        space: Mapping[str, Any] | None = None,
        minimize: Names = None,
        maximize: Names = None,
        objective: Names = None,
        require: Names = None,
        score: str | None = None,
        repeats: int = 1,
        trials: int | None = None,
        timeout: float | str | None = None,
        cost: str | None = None,
        target: float | None = None,
        patience: int | None = None,
        study: str | None = None,
        seed: int | None = None,
        sampler: samplers.Sampler | str | None = None,
        pruner: pruners.Pruner | str | None = None,
        sample: float | None = None,
        candidates: Any = None,
        first: Any = None,
        constraint: Any = None,
        warm_start: Any = None,
        accept_changes: bool = False,
        retries: int = 0,
        keep_files: str = "all",
        asking: bool = False,
    ) -> None:
        self.name = study
        self.constraint = constraint
        self.warm_start = warm_start
        if not isinstance(accept_changes, bool):
            raise UsageError(f"accept_changes is True or False, got {accept_changes!r:.60}.")
        self.accepts_changes = accept_changes
        self.objective = read_objective(minimize, maximize, objective, score, repeats, require)
        self.has_score_rule = score is not None
        self.requirement = Requirement(self.objective.require)
        followed = *self.objective.names, *self.requirement.metrics
        #: The metrics that trials report.
        self.followed = tuple(name for name in dict.fromkeys(followed) if name)
        goals = [each for each in (minimize, maximize, objective) if each]
        #: Whether a returned sequence can be read in the order in which the objectives were given.
        self.has_ordered_objectives = len(goals) == 1
        #: By canonical name: the ranges and choices that were given, and the single values.
        self.specs, self.given = _read_space(space or {}, given)
        self.trials: int | None = read_count("trials", trials)
        self.patience: int | None = read_count("patience", patience)
        self.seed: int | None = read_count("seed", seed, least=0)
        self.retries: int = read_count("retries", retries, least=0)
        self.timeout = read_duration("timeout", timeout)
        self.target = target
        self.sample = sample
        self.keep = _read_keep(keep_files)
        if target is not None and not (is_number(target) and math.isfinite(target)):
            raise UsageError(f"target is a score, got {target!r}.")
        if cost is not None and not (isinstance(cost, str) and cost):
            raise UsageError(
                f"cost is the name of a metric that grows as a trial trains, got {cost!r:.60}. "
                f"Give one such as 'tokens', or {SECONDS!r}."
            )
        self.cost = cost
        sample_size(1, sample)  # it raises if that is no fraction
        self.sampler: samplers.Sampler | None = None  # `None` if only candidates are run
        self.rows: list[Candidate] = []  # the points that the user lists
        if candidates is None:
            limited = asking or any(x is not None for x in (trials, timeout, patience, target))
            self.sampler = _read_sampler(sampler, sample, limited)
            if first is not None:
                self.rows = read_candidates(first, "first")
        elif sampler is not None or first is not None:
            raise UsageError("candidates are all that is tried. Leave out the sampler and `first`.")
        else:
            self.rows = read_candidates(candidates, "candidates")
            _add_columns(self.rows, self.specs, self.given)
        #: Whether it runs a set of points that is known beforehand.
        self.exhaustive = self.sampler is None or Capability.EXHAUSTIVE.of(self.sampler)
        default = "bayesian"
        if self.exhaustive or not self.objective.metric:
            default = "none"
        self.pruner: pruners.Pruner = read_algorithm("pruner", pruner or default, PRUNERS, "judge")
        self.prunes = not Capability.NEVER_PRUNES.of(self.pruner)
        self.pruner_was_given = pruner is not None
        if self.objective.metric is None:
            self._check_that_no_metric_is_needed()
        if self.objective.further:
            self._check_several_objectives()

    def _check_several_objectives(self) -> None:
        has = f"the study has {len(self.objective.names)} objectives"
        if self.target is not None:
            raise UsageError(f"a target is one score, and {has}. Give a requirement instead.")
        for kind, algorithm, is_blind, others in (
            ("sampler", self.sampler, Capability.IGNORES_SCORES, "bayesian, random, grid or tpe"),
            ("pruner", self.pruner, Capability.NEVER_PRUNES, "bayesian or none"),
        ):
            serves = is_blind.of(algorithm) or Capability.SEVERAL_OBJECTIVES.of(algorithm)
            if algorithm is not None and not serves:
                name = type(getattr(algorithm, "sampler", algorithm)).__name__
                raise UsageError(
                    f"{has}, and the {kind} {name} serves only one. Use {others}, or one whose "
                    "capabilities list 'several_objectives'."
                )

    def _check_that_no_metric_is_needed(self) -> None:
        blind = self.sampler is None or Capability.IGNORES_SCORES.of(self.sampler)
        judged = any(each is not None for each in (self.target, self.patience, self.warm_start))
        if self.prunes or judged or self.objective.require or not blind:
            raise UsageError(
                "a search needs a metric to improve. Give one, as in --minimize val_loss or "
                "--maximize val_accuracy (in Python, minimize= or maximize=)."
            )
        if self.keep:
            raise UsageError("keeping the best trials' files needs a metric: give --minimize NAME.")

    @property
    def frugal(self) -> bool:
        """Whether trials may be spent as probes, to save training. A patience would count them."""
        probes = all(map(Capability.PROBES.of, (self.sampler, self.pruner)))
        return probes and self.patience is None

    def grid_size(self, search: Search) -> int | None:
        """The grid's size, or `None` for other samplers. Raises if it cannot cover the space."""
        sampler: Any = self.sampler
        if not Capability.EXHAUSTIVE.of(sampler):
            return None
        count: int | None = sampler.count(search)
        return count

    @property
    def searches_declared(self) -> bool:
        """Whether `hp` ranges are searched. They are not in a grid of given values."""
        return not (self.exhaustive and self.specs)

    def words(self) -> str:
        """The values that were given, as text."""
        cells = [each for row in self.rows for each in row.values.values()]
        cells += [each for spec in self.specs.values() for each in spec.choices]
        return " ".join(str(each.value) for each in (*self.given.values(), *cells))

    def match_names(self, flags: Mapping[str, Flag]) -> dict[str, str]:
        """Rename what was given under a flag's alias, or in a table under another letter case."""
        columns = {name for row in self.rows for name in row.values}
        renamed = {}
        for name, flag in flags.items():
            aliases = set(map(option_name, flag.aliases)).difference(flag.switches)
            for other in {*self.specs, *self.given, *columns}.difference(flags):
                if other in aliases or (other in columns and other.lower() == name.lower()):
                    renamed[other] = name
        if not renamed:
            return renamed
        holders: list[dict[str, Any]] = [self.specs, self.given, *(row.values for row in self.rows)]
        for holder in holders:
            items = [(renamed.get(name, name), each) for name, each in holder.items()]
            holder.clear()
            holder.update(items)
        return renamed


def _read_keep(rule: str) -> int | None:
    """How many trials keep their files; `None` for all."""
    match = re.fullmatch(r"all|none|best(?::(\d{1,9}))?", str(rule))
    if not match:
        raise UsageError(f"keep_files is all, none or best:K, as in best:3; got {rule!r}.")
    if rule == "all":
        return None
    if rule == "none":
        return 0
    return int(match[1] or 1)


def _read_space(
    space: Mapping[str, Any], given: Given
) -> tuple[dict[str, RangeSpec], dict[str, FlagValue]]:
    if not isinstance(space, Mapping):
        raise UsageError(f"space is a dict such as {{'lr': '1e-4..1e-1:log'}}, got {space!r:.60}.")
    specs = {}
    single = {canonical(name): each for name, each in given.items()}
    for spelling, value in space.items():
        read = read_spec(spelling, value, "space=")
        name = canonical(spelling)
        if name in specs or (name in single and single[name].role == "fixed"):
            raise FlagError(f"flag {name!r} is given twice. Keep one.")
        if isinstance(read, RangeSpec):
            specs[name] = read
        else:
            single[name] = read
    return specs, single


def _read_sampler(sampler: Any, sample: float | None, limited: bool) -> samplers.Sampler:
    if sampler is None:
        sampler = "bayesian" if limited and sample is None else "grid"
    if type(sampler).__module__.startswith("optuna"):
        sampler = samplers.Optuna(sampler)
    chosen: samplers.Sampler = read_algorithm("sampler", sampler, SAMPLERS, "propose")
    if Capability.EXHAUSTIVE.of(chosen):
        if not hasattr(chosen, "count"):
            raise UsageError(
                f"an exhaustive sampler needs `count(search)`, and {chosen!r} has none."
            )
        if sample is None:
            return chosen
        if hasattr(chosen, "sample"):
            return samplers.Grid(sample=sample)
    if sample is not None:
        raise UsageError("sample is for a grid or candidates. For a search, give trials instead.")
    if not limited and isinstance(sampler, str):
        raise UsageError(f"a {sampler} search needs an end. Give trials, or a timeout.")
    return chosen


def _add_columns(rows: list[Candidate], specs: dict[str, RangeSpec], given: Given) -> None:
    """Add each column of the candidates to `specs`, as a list of choices."""
    if specs:
        raise FlagError(
            f"candidates are all that is tried, but {next(iter(specs))!r} is given several values. "
            "Make it a column, or give it one."
        )
    for name in dict.fromkeys(name for row in rows for name in row.values):
        cells = tuple(row.values[name] for row in rows if name in row.values)
        if name in given and given[name].role == "fixed":
            raise FlagError(f"flag {name!r} is both given and in {cells[0].source}. Keep one.")
        specs[name] = RangeSpec(cells[0].source, cells)
