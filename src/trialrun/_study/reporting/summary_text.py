"""The text summary of a study."""

import shlex
import statistics
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from typing import Any

from trialrun._flags.flag import canonical, is_seed
from trialrun._search.domains import Domain, Range
from trialrun._search.objective import Objective
from trialrun._search.search import Search
from trialrun._status import Status
from trialrun._store.catalog.judged import judged_by
from trialrun._store.catalog.ranking import (
    Result,
    has_diverged,
    nearest_miss,
    short_of_repeats,
    standings,
)
from trialrun._store.layout import runs_root
from trialrun._store.record import Record, stored, tuned_flags
from trialrun._store.studies import StudyFolder
from trialrun._study.trials.stopping import StopCause, StopReason
from trialrun._values.conversion import is_number
from trialrun._values.formatting import format_short, plural, some

_MOST_ROWS = 12

Shown = Callable[[Record], dict[str, Any]]  # gives the flags to show of a trial


def describe(
    folder: StudyFolder, records: Sequence[Record], search: Search, stop_reason: StopReason | None
) -> str:
    settings = folder.settings()
    objective = Objective.from_settings(settings)
    shown = partial(_chosen, search=search, fixed=settings.get("fixed") or ())
    lines = [_heading(folder.name, records)]
    if stop_reason and stop_reason.cause is not StopCause.TRIALS:
        lines.append(f"It ended because {stop_reason.text}.")
    diverged = [record for record in records if has_diverged(record)]
    if diverged:
        lines.append(
            f"{len(diverged)} of them ended with a score that is not finite, and cannot win."
        )
    breaking = len([record for record in records if record.unmet])
    if breaking:
        lines.append(_broken_rules(breaking, objective))
    short = short_of_repeats(records, objective)
    if short:
        trials = some([f"trial {record.trial}" for record in short], 5)
        lines.append(f"Not ranked, with fewer than {objective.repeats} completed runs: {trials}.")

    listing = f"trialrun ls --study {shlex.quote(folder.name)}"
    commands = [listing]
    ranked = standings(records, objective)
    front = [result for level, result in ranked if level == 0]
    if front:
        best = front[0].record
        if objective.further:
            lines += _front(front, objective, shown)
        else:
            lines += _best(front, objective, shown)
        lines += _ties(front[0], [result for _, result in ranked])
        lines += _rule(best, records)
        lines += _findings(front, objective, search)
        commands = [
            f"{listing} {_ranking_options(objective, search, breaking)}",
            f"trialrun show {best.id}",
        ]
        if stored(best).get("project") and not stored(best).get("function"):
            commands.append(f"trialrun rerun {best.id}")
    elif nearest := nearest_miss(records, objective):
        judged = dict(zip(objective.names, nearest.scores, strict=True)) | nearest.readings
        values = _pairs({name: x for name, x in judged.items() if x is not None and x == x})
        record = nearest.record
        lines.append(
            f"No trial meets it. The nearest is trial {record.trial}, run {record.id}: {values}"
        )
        lines.append(f"  {_pairs(shown(record))}")
    elif objective.metric is not None and not short:
        lines.append("No trial completed with a finite score.")

    elsewhere = ""
    if folder.root != runs_root():
        elsewhere = f" --dir {shlex.quote(str(folder.root))}"
    return "\n".join([*lines, "Look further:", *(f"  {each}{elsewhere}" for each in commands)])


def _heading(study: str, records: Sequence[Record]) -> str:
    heading = f"Study {study}: {plural(len(records), 'trial')}"
    if records:
        counts = Counter(record.status for record in records)
        tally = ", ".join(f"{count} {status}" for status, count in counts.most_common())
        heading += f" ({tally})"
    return f"{heading}."


def _broken_rules(count: int, objective: Objective) -> str:
    rules = f"the requirement {' and '.join(objective.require)}".rstrip()
    line = f"{count} of them broke {rules}."
    if objective.repeats > 1:
        line += f" A setting counts if the means of its {objective.repeats} runs meet it."
    return line


def _searched(record: Record, search: Search) -> dict[str, Any]:
    return {n: value for n, value in tuned_flags(record).items() if canonical(n) in search.space}


def _chosen(record: Record, search: Search, fixed: Container[str]) -> dict[str, Any]:
    """With the flags that a listed point, or an earlier command's space, gave to this trial."""
    given = stored(record).get("inputs") or {}
    own = {n: each for n, each in given.items() if canonical(n) not in fixed and not is_seed(n)}
    return _searched(record, search) | own


def _pairs(values: dict[str, Any]) -> str:
    return " ".join(f"{name}={format_short(value)}" for name, value in values.items())


def _best(front: list[Result], objective: Objective, shown: Shown) -> Iterator[str]:
    best, score = front[0].record, front[0].scores[0]
    mean = ""
    if objective.repeats > 1:
        mean = f" (the mean of {objective.repeats} runs)"
    yield f"Best: {objective.metric} {score:.6g}{mean}, trial {best.trial}, run {best.id}"
    if best.unmet:
        yield "  That run alone breaks the requirement."
    flags = shown(best)
    if flags:
        yield f"  {_pairs(flags)}"


def _ranking_options(objective: Objective, search: Search, breaking: int) -> str:
    """The options with which `trialrun ls` lists the best trials first."""
    order = "--sort=score"
    if search.sign < 0:
        order = "--sort=-score"
    if objective.further or (breaking and objective.repeats > 1):
        return f"--front {order}"
    if breaking:
        return f"--where 'not unmet' {order}"
    return order


def _front(front: list[Result], objective: Objective, shown: Shown) -> Iterator[str]:
    count = min(len(front), _MOST_ROWS)
    heading = f"The front has {plural(len(front), 'trial')} that no other beats"
    if objective.repeats > 1:
        heading += f", as means of {objective.repeats} runs"
    if count < len(front):
        heading += f"; {count} of them, from end to end"
    yield f"{heading}:"
    rows = [["trial", "run", *objective.names, "flags"]]
    for at in range(count):
        record, scores, *_ = front[at * (len(front) - 1) // max(count - 1, 1)]
        cells = str(record.trial), record.id, *(f"{score:.6g}" for score in scores)
        rows.append([*cells, _pairs(shown(record))])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *values, flags in rows:
        yield "  ".join(["", *map(str.rjust, values, widths), flags])


def _ties(best: Result, ranked: Sequence[Result]) -> Iterator[str]:
    equals = [each for each in ranked if each.scores == best.scores and each.runs != best.runs]
    if equals:
        trials = some([f"trial {each.record.trial}" for each in equals], 5)
        yield f"Trial {best.record.trial} only came first: it ties with {trials}."


def _rule(best: Record, records: Sequence[Record]) -> Iterator[str]:
    reason = judged_by(best)
    if reason is None:
        return
    yield f"Trial {best.trial} is scored by {reason}."
    bases = Counter((stored(record).get("judged") or {}).get("by") for record in records)
    if bases["last"] and stored(best)["judged"]["by"] != "last":
        count = plural(bases["last"], "trial")
        yield f"The last value stands for {count} that kept no earlier model."


def _findings(front: list[Result], objective: Objective, search: Search) -> Iterator[str]:
    saved = training_saved(search)
    if saved:
        yield f"Pruning saved {saved:.0%} of the training."
    if len(search.space) > 1:
        yield from _what_mattered(objective, search)
    if objective.further:  # the ends of a front lie at the edges of some ranges, however wide
        return
    for name, value in _searched(front[0].record, search).items():
        domain = search.space[canonical(name)]
        edge = _edge(domain, value)
        if edge:
            yield f"Warning: the best {name} is at the {edge} edge of {domain}. Try a wider range."


def _what_mattered(objective: Objective, search: Search) -> Iterator[str]:
    from trialrun._gp.importance import importances

    found = importances(search)
    tables = []
    for name, importance in zip(objective.names, found, strict=True):
        title = "What mattered"
        if len(found) > 1:
            title += f" for {name}"
        if search.has_requirement:
            title += " where the requirement holds"
        tables.append((title, importance.score))
    tables.append(("What decided failure", found[0].failure))
    for title, shares in tables:
        named = [f"{name} {share:.0%}" for name, share in shares.items() if share >= 0.02]
        if named:
            yield f"{title}: {', '.join(named)}."
    if not any(each.score for each in found):
        yield "These trials do not tell which flags mattered most."


def training_saved(search: Search) -> float:
    """The estimated share of training that pruning saved, against the median completed trial."""
    whole = _lengths(search, Status.COMPLETED)
    cut = _lengths(search, Status.PRUNED)
    if not whole or not cut:
        return 0.0
    usual = statistics.median(whole)
    saved = sum(max(usual - done, 0) for done in cut)
    if not saved:
        return 0.0
    return saved / (saved + sum(whole) + sum(cut))


def _lengths(search: Search, status: Status) -> list[int]:
    """For each trial with this status, the number of points in its longest curve."""
    return [
        max([len(trial.steps), *(len(curve.steps) for curve in trial.curves.values())])
        for trial in search.trials
        if trial.status == status
    ]


def _edge(domain: Domain, value: Any) -> str | None:
    if not isinstance(domain, Range):
        return None
    if domain.size < 4 or not (is_number(value) and domain.low <= value <= domain.high):
        return None
    unit = domain.to_unit(value)
    if (unit < 0.02 or value == domain.from_unit(0)) and domain.low != 0:  # 0 is usually a limit
        return "lower"
    if unit > 0.98 or value == domain.from_unit(1):
        return "upper"
    return None
