"""A record's values at the point where it is judged, for listings and pages."""

from collections.abc import Iterable

from trialrun._status import Status
from trialrun._store.record import Record, objective_names, stored


def judged_value(record: Record, name: str) -> float | None:
    """By default a metric's last value, or its folds' mean. `None` if it has none there."""
    summary = stored(record)
    statistics = summary.get("statistics", {}).get(name)
    if not statistics:
        return None
    for values in ((summary.get("judged") or {}).get("metrics"), summary.get("fold_means")):
        if isinstance(values, dict) and name in values:
            return values[name]  # type: ignore[no-any-return]
    return statistics[0]  # type: ignore[no-any-return]


def final_metrics(record: Record) -> dict[str, float]:
    values = {name: judged_value(record, name) for name in record.metrics}
    return {name: value for name, value in values.items() if value is not None}


def score_of(record: Record, name: str) -> float | None:
    """As `scores.NAME` in a query. Only a completed trial has a score for an objective."""
    if name in record.scores:
        return record.scores[name]
    if record.status != Status.COMPLETED and name in objective_names(record):
        return None
    return judged_value(record, name)


def result_scope(records: Iterable[Record], name: str) -> str:
    """For a metric's column: `scores` if one of the runs is not judged by its last value."""
    for record in records:
        may_differ = "judged" in stored(record) or "fold_means" in stored(record)
        if may_differ and repr(judged_value(record, name)) != repr(record.metrics.get(name)):
            return "scores"
    return "metrics"


def judged_by(record: Record) -> str | None:
    """What its score is, such as "its best value, at epoch 2". `None` if there was no choice."""
    point = stored(record).get("judged") or {}
    library = f"the model kept by {stored(record).get('kept_by') or 'the training'}"
    reasons = {
        "last": "its last value",
        "best": "its best value",
        "mean": "the mean of its last values",
        "stated": "the value that the script gave",
        "restored": library,
        "saved": library,
        "summary": "the summary that the script defines",
        "file": "the model that it kept",
    }
    if "file" in point:
        reasons["file"] = f"the model that it saved as {point['file']}"
    reason = reasons.get(str(point.get("by")))
    if reason and "at" in point:
        return f"{reason}, at {point['at']}"
    return reason
