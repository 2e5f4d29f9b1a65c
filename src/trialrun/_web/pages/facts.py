"""What is known of a run beside its flags and metrics, as rows for a page."""

import shlex
from typing import Any

from trialrun._store.catalog.judged import judged_by
from trialrun._store.record import Record, stored, whereabouts

_MODEL_FIRST = ("framework", "optimizer", "learning_rate", "loss", "batch_size", "samples")
_MODEL_ELSEWHERE = ("summary", "epochs_planned", "epochs_done", "steps_planned", "steps_done")


def run_facts(record: Record) -> dict[str, Any]:
    git = record.git if isinstance(record.git, dict) else {}
    summary = stored(record)
    devices = summary.get("devices") or {}
    peak = (summary.get("peaks") or {}).get("memory_mb")
    if peak:
        peak = f"{peak:,.0f} MB"
    attempt = record.attempt if record.attempt > 1 else None
    commit = str(git.get("commit") or "")[:10]
    if commit and git.get("dirty"):
        commit += " with changes"
    return _filled(
        {
            "scored by": judged_by(record),
            "breaks": " and ".join(record.unmet),
            "function": summary.get("function"),
            "command": shlex.join(map(str, record.command)),
            "exit code": record.exit_code or None,
            "attempt": attempt,
            "rerun of": summary.get("rerun_of"),
            "commit": commit,
            "branch": git.get("branch"),
            "host": record.host,
            "context": record.context.get("type"),
            **{_words(name): value for name, value in record.context.items() if name != "type"},
            "python": record.environment.get("python"),
            "gpus": ", ".join(map(str, dict(devices.get("gpus") or {}).values())),
            "driver": devices.get("driver"),
            "cuda": devices.get("cuda"),
            "peak memory": peak,
            "imported from": summary.get("imported", {}).get("source"),
            "isolation": summary.get("isolation"),
            "files": whereabouts(record),
        }
    )


def model_facts(record: Record) -> dict[str, Any]:
    names = [name for name in (*_MODEL_FIRST, *record.model) if name not in _MODEL_ELSEWHERE]
    rows = {}
    for name in names:
        value = record.model.get(name)
        if type(value) is int:
            value = f"{value:,}"
        rows[_words(name)] = value
    return _filled(rows)


def _words(name: str) -> str:
    return name.replace("_", " ").replace("optimizer", "optimiser")


def _filled(rows: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in rows.items() if value not in (None, "")}
