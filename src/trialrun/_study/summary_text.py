"""The text summary of a study."""

import shlex
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from trialrun._flags.flag import canonical
from trialrun._search.domains import Range
from trialrun._search.objective import Objective
from trialrun._search.search import Search
from trialrun._status import Status
from trialrun._store.layout import runs_root
from trialrun._store.record import Record, stored, tuned_flags
from trialrun._store.studies import StudyFolder, ranking
from trialrun._study.stopping import StopCause, StopReason
from trialrun._values.conversion import is_number
from trialrun._values.formatting import format_short, plural


def describe(
    folder: StudyFolder, records: Sequence[Record], search: Search, stop_reason: StopReason | None
) -> str:
    objective = Objective.from_settings(folder.settings())
    counts = Counter(record.status for record in records)
    tally = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    lines = [
        f"Study {folder.name}: {plural(len(records), 'trial')}" + (f" ({tally})." if tally else ".")
    ]
    if stop_reason and stop_reason.cause is not StopCause.TRIALS:
        lines.append(f"It ended because {stop_reason.text}.")
    elsewhere = "" if folder.root == runs_root() else f" --dir {shlex.quote(str(folder.root))}"
    listing = f"trialrun ls --study {shlex.quote(folder.name)}"
    commands = [listing]
    if ranked := ranking(records, objective):
        lines += _findings(*ranked[0], objective, search)
        descending = "-" * (search.sign < 0)
        commands = [f"{listing} --sort={descending}score", f"trialrun show {ranked[0][1].id}"]
        if stored(ranked[0][1]).get("project") and not stored(ranked[0][1]).get("function"):
            commands.append(f"trialrun rerun {ranked[0][1].id}")
    elif objective.metric is not None:
        lines.append("No trial completed with a finite score.")
    return "\n".join([*lines, "Look further:", *(f"  {each}{elsewhere}" for each in commands)])


def _findings(score: float, best: Record, objective: Objective, search: Search) -> Iterator[str]:
    from trialrun._gp.importance import importance

    repeats = objective.repeats
    mean = f" (the mean of {repeats} runs)" if repeats > 1 else ""
    yield f"Best: {objective.metric} {score:.6g}{mean}, trial {best.trial}, run {best.id}"
    flags = {n: value for n, value in tuned_flags(best).items() if canonical(n) in search.space}
    if flags:
        yield "  " + " ".join(f"{name}={format_short(value)}" for name, value in flags.items())
    if saved := training_saved(search):
        yield f"Pruning saved {saved:.0%} of the training."
    if len(search.space) > 1:
        found = importance(search)
        for title, shares in (
            ("What mattered", found.score),
            ("What decided failure", found.failure),
        ):
            if named := [f"{name} {share:.0%}" for name, share in shares.items() if share >= 0.02]:
                yield f"{title}: {', '.join(named)}."
    for name, value in flags.items():
        domain = search.space[canonical(name)]
        if isinstance(domain, Range) and (edge := _edge(domain, value)):
            yield f"Warning: the best {name} is at the {edge} edge of {domain}. Try a wider range."


def training_saved(search: Search) -> float:
    """The estimated share of training that pruning saved, against the median completed trial."""
    whole = [len(trial.steps) for trial in search.trials if trial.status == Status.COMPLETED]
    cut = [len(trial.steps) for trial in search.trials if trial.status == Status.PRUNED]
    if not whole or not cut:
        return 0.0
    saved = sum(max(statistics.median(whole) - done, 0) for done in cut)
    return saved and saved / (saved + sum(whole) + sum(cut))


def _edge(domain: Range, value: Any) -> str | None:
    if domain.size < 4 or not is_number(value):
        return None
    unit = domain.to_unit(value)
    if (unit < 0.02 or value == domain.from_unit(0)) and domain.low != 0:  # 0 is usually a limit
        return "lower"
    return "upper" if unit > 0.98 or value == domain.from_unit(1) else None
