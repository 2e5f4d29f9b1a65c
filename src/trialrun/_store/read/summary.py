"""A run's summary: the fields that listing and queries need."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from trialrun._status import Status
from trialrun._store import layout, liveness
from trialrun._store.read import metric_stats

Summary = dict[str, Any]

# The types that readers rely on. Fields not named here are not checked.
_SHAPES: dict[str, Any] = {
    **dict.fromkeys(("flags", "inputs", "properties", "model", "context", "left_out"), dict),
    **dict.fromkeys(("devices", "peaks", "imported", "readings", "judged"), dict),
    **dict.fromkeys(
        ("kept", "kept_by_fold", "uncertain", "masks", "initial_flags", "scores"), dict
    ),
    **dict.fromkeys(("id", "name", "status", "script", "study", "note", "error", "reason"), str),
    **dict.fromkeys(("start", "end", "score"), int | float),
    **dict.fromkeys(
        ("tags", "command", "arguments", "files_with_secrets", "unmet", "excesses"), list
    ),
    "trial": int,
}


def summarise(folder: Path, read: Callable[[Path], Summary] = metric_stats.read_logs) -> Summary:
    """Read a run's summary. A crashed run still shows as `running`: see `mark_lost_if_dead`."""
    part = layout.HEADER
    summary: Summary = {"id": folder.name}
    try:
        summary |= layout.read_document(f"{folder}/{part}")
        part = "its event logs"
        summary |= read(folder)
        check_sizes(folder, summary.pop("sizes", None))
        with suppress(FileNotFoundError):
            part = layout.LABELS
            summary |= layout.read_document(f"{folder}/{part}")
        for name, shape in _SHAPES.items():
            if summary.get(name) is not None and not isinstance(summary[name], shape):
                part = f"the field {name!r}"
                del summary[name]
                raise TypeError("it has the wrong type")
    except layout.NewerFormat as error:
        return {"id": folder.name, "status": Status.DAMAGED, "damage": str(error), "newer": True}
    except (OSError, ValueError, TypeError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        sound = {k: v for k, v in summary.items() if isinstance(v, _SHAPES.get(k, object))}
        return _archived(folder) | sound | {"status": Status.DAMAGED, "damage": f"{part}: {cause}"}
    return summary


def check_sizes(folder: Path, sizes: Any) -> None:
    for name, size in dict(sizes or {}).items():
        if layout.LOG.fullmatch(name) and (folder / name).stat().st_size < size:
            raise ValueError(f"{name} is shorter than when the run ended")


def _archived(folder: Path) -> Summary:
    """The `archived` label alone, so that a damaged run can still be archived and purged."""
    try:
        return {"archived": layout.read_document(folder / layout.LABELS).get("archived")}
    except (OSError, ValueError, layout.NewerFormat):
        return {}


def mark_lost_if_dead(folder: Path, summary: Summary) -> Summary:
    """Turn `running` into `lost` if the run's owner is dead."""
    if summary["status"] != Status.RUNNING:
        return summary
    attempt = summary["attempt"]
    if liveness.is_alive(folder / layout.owner_log(attempt), summary.get("locked_on")):
        return summary
    if liveness.has_ended(folder / layout.owner_log(attempt)):  # it ended after we read it
        summary = summarise(folder)
        if summary["status"] != Status.RUNNING or summary["attempt"] != attempt:
            return summary
    reason = "its process died unexpectedly (kill -9, out of memory, or the machine went down)"
    from trialrun._store.read.system import last_memory

    reason += last_memory(folder, attempt)
    return summary | {"status": Status.LOST, "reason": reason, "end": summary["last_event"]}
