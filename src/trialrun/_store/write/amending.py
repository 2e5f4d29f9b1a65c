"""Changing the fields of a run that has ended, by a further log. Its own logs stay as they are."""

from pathlib import Path
from typing import Any

from trialrun._store import layout
from trialrun._store.json import dumps
from trialrun._store.read.summary import summarise


def amend(folder: Path, topic: str, fields: dict[str, Any]) -> None:
    """Set `fields` on an ended run, replacing any earlier amendment on the same topic."""
    summary = summarise(folder)
    event = {"t": summary["last_event"] + 1e-3, "set": fields}
    layout.replace_file(folder / f"events-{summary['attempt']}-{topic}.jsonl", dumps(event))
