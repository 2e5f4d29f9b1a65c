"""Creating a study's folder, or checking that a command may resume an existing study."""

import os
import re
import shlex
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from trialrun._capture.snapshot import Snapshot
from trialrun._errors import UsageError, warn
from trialrun._flags.nested import file_names
from trialrun._store import layout
from trialrun._store.reader import files_read
from trialrun._store.record import stored
from trialrun._store.studies import StudyFolder
from trialrun._store.study_names import StudyKey, StudyNames
from trialrun._store.written import stamp_at
from trialrun._study.adoption import adopt
from trialrun._study.fingerprints import is_masked
from trialrun._study.search_space import SearchSpaceTracker
from trialrun._values.conversion import format_value, identity

_NOT_GIVEN = "not given"
_COMPARED = {
    "objective": "the objective",
    "direction": "the direction",
    "further_objectives": "the further objectives",
    "require": "the requirement",
    "score": "the score",
    "repeats": "repeats",
    "arguments": "the script's arguments",
}


def settings_of(
    space: SearchSpaceTracker, header: dict[str, Any], snapshot: Snapshot
) -> dict[str, Any]:
    config = space.config
    fixed = {name: space.settled[name] for name in config.given if name in space.settled}
    objective = config.objective
    is_plain = not (objective.further or objective.require) and objective.score in ("last", "best")
    return {
        "format": layout.FORMAT if is_plain else layout.NEWEST_FORMAT,
        "objective": config.objective.metric,
        "direction": config.objective.direction,
        "further_objectives": list(map(list, config.objective.further)),
        "require": list(config.objective.require),
        "score": config.objective.score,
        "repeats": config.objective.repeats,
        "seed": int.from_bytes(os.urandom(4)) if config.seed is None else config.seed,
        "script": header.get("script"),
        "arguments": header.get("arguments", []),
        "fixed": snapshot.secrets.hide_fields(fixed),
        "source": snapshot.digests,
        "start": time.time(),
    }


def create_unnamed(root: Path, settings: dict[str, Any]) -> StudyFolder:
    label = Path(settings["script"]).stem if settings["script"] else "study"
    stem = re.sub(r"\W+", "-", label).strip("-")[:40] or "study"
    taken, number = StudyNames(root), 0
    while True:
        number += 1
        folder = StudyFolder(root, f"{stem}-{number}")
        if not taken.ids(f"{stem}-{number}") and folder.create(settings):
            return folder


def create_named(folder: StudyFolder, settings: dict[str, Any]) -> bool:
    """False if the study exists. One that has lost its folder gets back the id of its runs."""
    if folder.key is not None:
        return folder.create(settings)
    from trialrun._store.catalog import Catalog

    name, runs = folder.name, Catalog(folder.root).everything
    keys = {StudyKey.of_run(stored(run)) for run in runs if run.study == name}
    if len(keys) != 1:
        return folder.create(settings)
    return folder.create(settings, keys.pop())


def check_resume(
    folder: StudyFolder, now: dict[str, Any], header: dict[str, Any]
) -> tuple[dict[str, Any], bool]:
    """Return the stored settings, and whether the source changed. Raises on a mismatch."""
    was: dict[str, Any] = {"further_objectives": [], "require": [], **folder.settings()}
    if was.get("imported") and "source" not in was:
        return adopt(folder, was, now), False
    pairs = [(label, was.get(name, now[name]), now[name]) for name, label in _COMPARED.items()]
    fixed = was.get("fixed", {})
    for name in {**fixed, **now["fixed"]}:
        pairs.append((name, fixed.get(name, _NOT_GIVEN), now["fixed"].get(name, _NOT_GIVEN)))
    changes = [
        f"{label} was {format_value(old)}, and is now {format_value(new)}"
        for label, old, new in pairs
        if not _may_be_same(old, new)
    ]
    remedy = f"start another study that learns from it: --warm-start {shlex.quote(folder.name)}"
    if changes:
        raise UsageError(
            f"study {folder.name!r} cannot be resumed, as its scores would not be comparable: "
            f"{'; '.join(changes)}. Give it as before, or {remedy}."
        )
    edited = _edited(folder, was, now)
    if changed := [*edited, *_changed_beside_source(folder, header)]:
        names = ", ".join(changed[:5]) + (", ..." if changed[5:] else "")
        warn(
            f"{names} changed since study {folder.name!r} began, so old and new scores "
            f"may not be comparable. If they are not, {remedy}."
        )
    return was, bool(edited)


def _may_be_same(old: Any, new: Any) -> bool:
    """Compare two settings. A masked value matches any, as commands may know different secrets."""
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_may_be_same, old, new))
    return identity(old) == identity(new) or (
        is_masked([old, new]) and _NOT_GIVEN not in (old, new)
    )


def _edited(folder: StudyFolder, was: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """The changed source files, ignoring new files and trial outputs such as `results.json`."""
    source = was.get("source", {})
    edited = [path for path, digest in source.items() if now["source"].get(path) != digest]
    first = folder.claimed(1) or {}
    edited = [p for p in edited if not (folder.root / str(first.get("id")) / "files" / p).exists()]
    if now["script"] and was.get("script") not in (None, now["script"]):
        edited.insert(0, f"the script (it was {was['script']})")
    return edited


def _changed_beside_source(folder: StudyFolder, header: dict[str, Any]) -> Iterator[str]:
    """Since the first trial: configuration files outside the project, and `--metric` patterns."""
    first = folder.root / str((folder.claimed(1) or {}).get("id"))
    with suppress(OSError, ValueError, KeyError):
        was, read = layout.read_document(first / layout.HEADER), files_read(first)
        for path in file_names(read):
            if not Path(path).is_relative_to(was["project"]) and stamp_at(path) != read[path]:
                yield os.path.relpath(path)
        old, new = (each["options"].get("metrics", {}) for each in (was, header))
        for name in sorted(old.keys() | new.keys()):
            if old.get(name) != new.get(name):
                yield f"the pattern for {name!r}"
