"""A run's editable labels: its name, tags and note, and whether it is archived."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from trialrun._errors import UsageError
from trialrun._store import layout
from trialrun._store.json import dumps
from trialrun._store.masking.secrets import Secrets


def as_tags(tags: str | Iterable[str]) -> list[str]:
    if isinstance(tags, str):
        tags = [tags]
    tags = list(tags)
    for tag in tags:
        if not isinstance(tag, str) or not tag.strip():
            raise UsageError(f"a tag is a non-empty string, got {tag!r}.")
    return list(dict.fromkeys(tags))


def set_labels(folder: Path, secrets: Secrets | None = None, **changes: Any) -> None:
    """A name or a note is stored without the `secrets`, by default those of the environment."""
    for part in ("name", "note"):
        if changes.get(part):
            secrets = secrets or Secrets.from_environment()
            changes[part] = secrets.hide(changes[part])
    labels = _read(folder / layout.LABELS) | changes | {"format": layout.FORMAT}
    _read(folder / layout.HEADER)  # refuses a newer format
    try:
        layout.replace_file(folder / layout.LABELS, dumps(labels))
    except OSError as error:
        raise layout.unwritable(folder, error) from None


def change_tags(folder: Path, add: Iterable[str] = (), remove: Iterable[str] = ()) -> None:
    now = (_read(folder / layout.HEADER) | _read(folder / layout.LABELS)).get("tags") or []
    removed = as_tags(remove)
    set_labels(folder, tags=[tag for tag in as_tags([*now, *as_tags(add)]) if tag not in removed])


def _read(path: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, ValueError):
        return layout.read_document(path)
    return {}
