"""Creating a study's folder, or checking that a command may resume an existing study."""

import os
import re
import shlex
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._capture.snapshot.snapshot import Snapshot
from trialrun._errors import UsageError
from trialrun._search.objective import Objective
from trialrun._store import layout
from trialrun._store.masking.secrets import fits
from trialrun._store.record import stored
from trialrun._store.studies import StudyFolder, study_names
from trialrun._store.study_names import NO_ID, StudyKey, StudyNames
from trialrun._study.config import StudyConfig
from trialrun._study.opening.adoption import adopt
from trialrun._study.scores.rejudging import rejudge
from trialrun._study.space.fingerprints import is_masked
from trialrun._study.space.search_space import SearchSpaceTracker
from trialrun._values.conversion import format_value, identity

_NOT_GIVEN = "not given"
_GOAL = {
    "objective": "the objective",
    "direction": "the direction",
    "further_objectives": "the further objectives",
    "require": "the requirement",
    "score": "the score",
    "repeats": "repeats",
}
_SETUP = {
    "script": "the script",
    "arguments": "the script's arguments",
    "config_files": "--config-file",
}


class OpenedStudy(NamedTuple):
    folder: StudyFolder
    settings: dict[str, Any]  # the stored ones, with this command's where those may differ
    changes: list[str]  # how those differ from the stored ones, which the user may accept
    is_new: bool = False
    is_edited: bool = False  # whether any source differs, so that it may declare other ranges


def settings_of(
    space: SearchSpaceTracker, header: dict[str, Any], snapshot: Snapshot
) -> dict[str, Any]:
    config = space.config
    objective = config.objective
    needs_newest = objective.further or objective.require or objective.score.startswith("mean")
    format = layout.NEWEST_FORMAT if needs_newest else layout.FORMAT
    seed = config.seed
    if seed is None:
        seed = int.from_bytes(os.urandom(4))
    return {
        "format": format,
        "objective": objective.metric,
        "direction": objective.direction,
        "further_objectives": [list(each) for each in objective.further],
        "require": list(objective.require),
        "score": objective.score,
        "repeats": objective.repeats,
        "seed": seed,
        "script": header.get("script"),
        "arguments": header.get("arguments", []),
        **_setup_in(header),
        "fixed": {name: space.settled[name] for name in config.given if name in space.settled},
        "source": snapshot.digests,
        "start": time.time(),
    }


def open_study(
    root: Path, config: StudyConfig, settings: dict[str, Any], is_function: bool
) -> OpenedStudy:
    """`settings` are this command's, in the form in which they are stored."""
    if config.name is None:
        return OpenedStudy(_create_unnamed(root, settings), settings, [], is_new=True)
    folder = StudyFolder(root, config.name)
    if _create_named(folder, settings):
        return OpenedStudy(folder, settings, [], is_new=True)
    stored_settings = folder.settings()
    if not config.has_score_rule and "source" in stored_settings:  # go on with the study's rule
        settings["score"] = Objective.from_settings(stored_settings).score
        config.objective = replace(config.objective, score=settings["score"])
    resumed = _check_resume(folder, settings, is_function, config.accepts_changes)
    rejudge(folder, config.objective)
    return resumed


def _create_unnamed(root: Path, settings: dict[str, Any]) -> StudyFolder:
    label = Path(settings["script"]).stem if settings["script"] else "study"
    stem = re.sub(r"\W+", "-", label).strip("-")[:40] or "study"
    taken = StudyNames(root)
    number = 0
    while True:
        number += 1
        folder = StudyFolder(root, f"{stem}-{number}")
        if not taken.ids(f"{stem}-{number}") and folder.create(settings):
            return folder


def _create_named(folder: StudyFolder, settings: dict[str, Any]) -> bool:
    """False if the study exists. One that has lost its folder gets back the id of its runs."""
    if folder.key is not None:
        return folder.create(settings)
    from trialrun._store.catalog.catalog import Catalog

    name = folder.name
    runs = Catalog(folder.root).everything
    keys = {StudyKey.of_run(stored(run)) for run in runs if run.study == name}
    if len(keys) != 1:
        return folder.create(settings)
    return folder.create(settings, keys.pop())


def _check_resume(
    folder: StudyFolder, now: dict[str, Any], is_function: bool, accepts_changes: bool
) -> OpenedStudy:
    """Raises if the objective differs, since the user cannot accept that change."""
    _refuse_merged(folder)
    was: dict[str, Any] = {"further_objectives": [], "require": [], **folder.settings()}
    if was.get("imported") and "source" not in was:
        return OpenedStudy(folder, adopt(folder, was, now, accepts_changes), [])
    was = _from_first_trial(folder) | was
    changes = _differences((label, was.get(n, now[n]), now[n]) for n, label in _GOAL.items())
    if changes:
        raise UsageError(
            f"study {folder.name!r} cannot be resumed, as its scores would not be comparable: "
            f"{'; '.join(changes)}. Give it as before, or start another study that learns from "
            f"it: --warm-start {shlex.quote(folder.name)}."
        )
    if is_function:  # its code is compared as an input, whichever script holds it
        names = ["arguments"]
        tables = {"fixed": "{}"}
    else:
        names = list(_SETUP)
        tables = {"fixed": "{}", "patterns": "the pattern for {!r}"}
    pairs = [(_SETUP[name], was.get(name, now[name]), now[name]) for name in names]
    for part, label in tables.items():
        old, new = was.get(part, now[part]), now[part]
        for name in {**old, **new}:
            pairs.append((label.format(name), old.get(name, _NOT_GIVEN), new.get(name, _NOT_GIVEN)))
    settings = was | {name: now[name] for name in (*names, *tables)}
    changes = _differences(pairs)
    return OpenedStudy(folder, settings, changes, is_edited=_is_edited(folder, was, now))


def _refuse_merged(folder: StudyFolder) -> None:
    """The folder of two studies with one name and no id holds claims and inputs of both."""
    if folder.key is None or folder.key.id != NO_ID:
        return
    from trialrun._store.catalog.catalog import Catalog

    runs = [run for run in Catalog(folder.root).everything if "study_id" not in stored(run)]
    others = {str(run.study) for run in runs if str(run.study).startswith(f"{folder.key.name}@")}
    others -= {folder.name, *study_names(folder.root)}
    if others:
        raise UsageError(
            f"study {folder.name!r} cannot be resumed, as a merge of runs folders has mixed its "
            f"files with those of {min(others)!r}. Start another study that learns from it: "
            f"--warm-start {shlex.quote(folder.name)}."
        )


def _differences(pairs: Iterable[tuple[str, Any, Any]]) -> list[str]:
    return [
        f"{label} was {format_value(old)}, and is now {format_value(new)}"
        for label, old, new in pairs
        if not _may_be_same(old, new)
    ]


def _may_be_same(old: Any, new: Any) -> bool:
    """Compare two settings. A mask matches any text, as commands may know different secrets."""
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_may_be_same, old, new))
    if is_masked([old, new]) and _NOT_GIVEN not in (old, new):
        was, now = format_value(old), format_value(new)
        return fits(was, now) or fits(now, was)
    return identity(old) == identity(new)


def _is_edited(folder: StudyFolder, was: dict[str, Any], now: dict[str, Any]) -> bool:
    """New files do not count, nor do trials' outputs such as `results.json`."""
    source = was.get("source", {})
    edited = [path for path, digest in source.items() if now["source"].get(path) != digest]
    outputs = _first_trial(folder) / layout.FILES
    is_other_script = bool(now["script"]) and was.get("script") not in (None, now["script"])
    return is_other_script or not all((outputs / path).exists() for path in edited)


def _first_trial(folder: StudyFolder) -> Path:
    return folder.root / str((folder.claimed(1) or {}).get("id"))


def _from_first_trial(folder: StudyFolder) -> dict[str, Any]:
    """The settings that an earlier release kept only in the trials."""
    with suppress(OSError, ValueError):
        header = layout.read_document(_first_trial(folder) / layout.HEADER)
        if "imported" not in header:
            return _setup_in(header)
    return {}


def _setup_in(header: dict[str, Any]) -> dict[str, Any]:
    """A file in the project is named from the project's top, since the project may move."""
    project = header.get("project", "")
    files = []
    for name in header.get("config_files", ()):
        path = os.path.normpath(name)
        if os.path.isabs(name):
            path = path.removeprefix(f"{project}/")
        files.append(path)
    return {"config_files": files, "patterns": header.get("options", {}).get("metrics", {})}
