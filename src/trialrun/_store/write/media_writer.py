"""Writing media: a file for each item, and a line in a log once the file is whole."""

from __future__ import annotations

import os
import re
from itertools import count
from typing import Any

from trialrun._store import layout
from trialrun._store.json import dumps
from trialrun._store.masking.secrets import Secrets


class MediaWriter:
    """For one process. `label` tells its files from those of others."""

    def __init__(
        self, folder: str, attempt: int, secrets: Secrets, label: str | None = None
    ) -> None:
        self._folder = folder
        self._secrets = secrets
        self._label = label or layout.new_id()[:6]
        self._log = f"{folder}/media-{attempt}-{self._label}.jsonl"
        self._numbers = count(1)
        self.pid = os.getpid()

    def add(self, entry: dict[str, Any], suffix: str, data: str | bytes) -> None:
        """The entry's caption, and `data` that is text, are stored without their secrets."""
        if "caption" in entry:
            entry = entry | {"caption": self._secrets.hide(entry["caption"])}
        if isinstance(data, str):
            data = self._secrets.hide(data).encode()
        stem = re.sub(r"[^A-Za-z0-9]+", "-", entry["name"]).strip("-")[:80] or "unnamed"
        step = ""
        if entry.get("step") is not None:
            step = f"step{entry['step']}-".replace("+", "")
        path = f"{layout.MEDIA}/{stem}/{step}{self._label}-{next(self._numbers)}{suffix}"
        os.makedirs(f"{self._folder}/{layout.MEDIA}/{stem}", exist_ok=True)
        with open(f"{self._folder}/{path}", "wb") as file:
            file.write(data)
        with open(self._log, "ab", buffering=0) as log:  # the first newline ends a torn line
            log.write(b"\n" + dumps(entry | {"path": path}))
