"""When a run saved, loaded and removed its models. That tells which of its reports they go with."""

import os
from contextlib import suppress
from pathlib import Path

from trialrun._search.score.model_events import IN_MEMORY, ModelEvent, Use
from trialrun._search.score.model_names import likeness
from trialrun._store import layout
from trialrun._store.files.outputs import regular_files
from trialrun._store.json import dumps
from trialrun._store.masking.secrets import Secrets
from trialrun._store.read.side_logs import entries_of, side_logs

_OPTIONAL = {  # an entry's keys, with the fields of an event
    "weights": "has_weights",
    "early": "is_early",
    "guard": "guard",
    "value": "value",
    "oftener": "is_oftener",
}


class ModelLog:
    """Each process writes a log of its own, a forked child included."""

    def __init__(self, folder: Path, attempt: int, secrets: Secrets) -> None:
        self._stem = f"{folder}/models-{attempt}"
        self._secrets = secrets
        self._masked: dict[str, str] = {}  # each file's name as it was first stored
        self._begin()

    def _begin(self) -> None:
        self._path = f"{self._stem}-{layout.new_id()[:6]}.jsonl"
        self._pid = os.getpid()

    def _stored_name(self, path: str) -> str:
        """A file keeps its name even if further secrets become known, so its events still match."""
        if path.startswith(IN_MEMORY):
            return path
        if path not in self._masked:
            self._masked[path] = self._secrets.hide(path)
        return self._masked[path]

    def add(self, event: ModelEvent) -> None:
        if self._pid != os.getpid():
            self._begin()
        entry = {"t": event.time, "use": event.use.value, "path": self._stored_name(event.path)}
        for key, name in _OPTIONAL.items():
            if getattr(event, name) is not ModelEvent._field_defaults[name]:
                entry[key] = getattr(event, name)
        with open(self._path, "ab", buffering=0) as log:  # the first newline ends a torn line
            log.write(b"\n" + dumps(entry))


def read_model_events(folder: Path) -> list[ModelEvent]:
    """In order. A file in the record whose writing was not seen counts by its own time."""
    events = []
    for _, path in side_logs(folder, layout.MODEL_LOG):
        for entry in entries_of(path.read_bytes()):
            with suppress(KeyError, ValueError):
                more = {name: entry[key] for key, name in _OPTIONAL.items() if key in entry}
                events.append(ModelEvent(entry["t"], Use(entry["use"]), str(entry["path"]), **more))
    seen = {os.path.basename(event.path) for event in events}
    for file in regular_files(folder):
        name = file.relative_to(folder / layout.FILES).as_posix()
        if file.name not in seen and likeness(name):
            events.append(ModelEvent(file.stat().st_mtime, Use.FOUND, name))
    start = layout.read_document(folder / layout.HEADER).get("start", 0)
    return sorted((each for each in events if each.time >= start), key=lambda each: each.time)
