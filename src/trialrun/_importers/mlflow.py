"""An MLflow store: a folder such as `mlruns`, or a SQLite file."""

import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from trialrun._errors import needed
from trialrun._importers.foreign import (
    ForeignRun,
    ForeignStudy,
    Log,
    Store,
    column,
    digest,
    private_copy,
)
from trialrun._status import Status
from trialrun._store.files.written import stamp_of
from trialrun._values.conversion import infer
from trialrun._values.formatting import some

_META = "meta.yaml"
_STATUSES = {"FINISHED": Status.COMPLETED, "FAILED": Status.FAILED, "KILLED": Status.INTERRUPTED}

# Given a path within an experiment: where it may be, if the store was moved with its artifacts.
Beside = Callable[[str], list[Path]]


def experiments_in(folder: Path) -> list[Path]:
    """`folder` is a store, or one of its experiments."""
    found = sorted(meta.parent for meta in folder.glob(f"[!.]*/{_META}"))
    if (folder / _META).is_file():
        if any((each / "metrics").is_dir() for each in found):
            return [folder]
        return []
    sound = [each for each in found if b"experiment_id" in (each / _META).read_bytes()]
    if not sound:
        return []
    others = [each for each in folder.glob("[!.]*") if each not in sound]
    damaged = [each for each in others if any(each.glob(f"{'?' * 32}/{_META}"))]  # they hold runs
    return sound + damaged


def _library(module: str) -> Any:
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_ALLOW_FILE_STORE="true")
    loaded = needed(f"mlflow.{module}", "mlflow")
    for name in ("mlflow", "alembic"):  # they announce each migration of our copy
        logging.getLogger(name).setLevel(logging.ERROR)
    return loaded


def from_folder(folder: Path, scratch: Path) -> Store:
    """MLflow lists a whole experiment to find each run, so it is shown a copy of one at a time."""
    store = _library("store.tracking.file_store").FileStore(str(scratch))
    names = {
        experiment: sorted(each.name for each in os.scandir(experiment) if len(each.name) == 32)
        for experiment in experiments_in(folder)
    }

    def load(run: Path) -> ForeignRun | None:
        copy = scratch / run.parent.name
        shutil.rmtree(copy, ignore_errors=True)
        copy.mkdir()
        shutil.copyfile(run.parent / _META, copy / _META)
        _copy_entry(run, copy / run.name)
        for output in run.glob("outputs/m-*"):
            model = Path("models", output.name)
            if (run.parent / model).is_dir():
                _copy_entry(run.parent / model, copy / model)
        extent = [stamp[:2] for stamp in _stamps(run / "metrics")]
        return _run(store, run.name, lambda place: [run.parent / place], extent)

    def runs() -> Iterator[tuple[str, Any]]:
        for experiment, own in names.items():
            for name in sorted(own, key=lambda name: _start(experiment / name)):
                yield str(experiment / name), partial(load, experiment / name)

    return Store("MLflow", runs(), sum(map(len, names.values())))


def _copy_entry(source: Path, copy: Path) -> None:
    """A run or a logged model, without its artifacts."""
    for part in ("metrics", "params", "tags", "outputs", "artifacts"):
        if part != "artifacts" and (source / part).is_dir():
            shutil.copytree(source / part, copy / part, copy_function=shutil.copyfile)
        (copy / part).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source / _META, copy / _META)


def _start(run: Path) -> int:
    """The run's start time, or 0. It serves only to number the trials in order."""
    with suppress(OSError, ValueError, IndexError):
        return int((run / _META).read_bytes().partition(b"\nstart_time:")[2].split()[0])
    return 0


def from_database(path: Path, scratch: Path) -> Store:
    copy = private_copy(path, scratch)
    url = f"sqlite:///{copy}"
    utils = _library("store.db.utils")
    utils._upgrade_db(utils.create_sqlalchemy_engine(url))
    store = _library("store.tracking.sqlalchemy_store").SqlAlchemyStore(url, str(scratch))
    ids = column(copy, "SELECT run_uuid FROM runs ORDER BY start_time")

    def beside(place: str) -> list[Path]:
        tops = ("mlruns", "mlartifacts")
        return [each for top in tops for each in path.parent.glob(f"{top}/*/{place}")]

    def load(id: str) -> ForeignRun | None:
        points = column(copy, "SELECT count(*) FROM metrics WHERE run_uuid = ?", id)
        return _run(store, id, beside, points)

    return Store("MLflow", ((f"run {id}", partial(load, id)) for id in ids), len(ids))


@cache
def _study(store: Any, id: str) -> ForeignStudy | None:
    experiment = store.get_experiment(id)
    if experiment.lifecycle_stage != "active":
        return None
    key = digest("mlflow", id, experiment.creation_time or experiment.name)
    return ForeignStudy(experiment.name, key, {}, {})


def _run(store: Any, id: str, beside: Beside, extent: object) -> ForeignRun | None:
    """`extent` changes when a point is added to any curve."""
    run = store.get_run(id)
    info, data = run.info, run.data
    if info.lifecycle_stage != "active":
        return None
    study = _study(store, info.experiment_id)
    if study is None:
        return None
    artifacts, remote = _artifacts(store, run, beside)
    files = []
    for folder in artifacts.values():
        stamps = _stamps(folder)
        if stamps:
            files.append((folder, stamps))
    labels = (sorted(each.items()) for each in (data.params, data.tags))
    stamp = digest(info.status, info.end_time, extent, files, *labels)

    def read(log: Log) -> dict[str, Any]:
        system = []
        for name in data.metrics:
            history = store.get_metric_history(id, name)
            for each in sorted(history, key=lambda each: (each.step, each.timestamp)):
                if name.startswith("system/"):
                    system.append({"t": each.timestamp / 1000, name[len("system/") :]: each.value})
                else:
                    log({name: each.value}, each.timestamp / 1000, each.step, None)
        tags = {name: x for name, x in data.tags.items() if not name.startswith("mlflow.")}
        parent = data.tags.get("mlflow.parentRunId")
        if parent:
            tags["mlflow_parent_run_id"] = parent
        commit = data.tags.get("mlflow.source.git.commit")
        return {
            "name": info.run_name or data.tags.get("mlflow.runName"),
            "note": data.tags.get("mlflow.note.content"),
            "start": (info.start_time or 0) / 1000,
            "end": info.end_time and info.end_time / 1000,
            "status": _STATUSES.get(info.status),
            "flags": {name: _value(text) for name, text in data.params.items()},
            "tags": [name for name, x in tags.items() if not x],
            "properties": {name: x for name, x in tags.items() if x} | {"mlflow_run_id": id},
            "git": commit and {"commit": commit},
            "artifacts": artifacts,
            "system": system,
            "dropped": f"left at {some(remote)}" if remote else None,
        }

    return ForeignRun(digest("mlflow", id), stamp, study, read)


def _artifacts(store: Any, run: Any, beside: Beside) -> tuple[dict[str, Path], list[str]]:
    """The local folders, by their place among the run's files, and the addresses of the others."""
    wanted = [(".", run.info.run_id, run.info.artifact_uri or "")]
    wanted += [(m.name, f"models/{m.model_id}", m.artifact_location) for m in _models(store, run)]
    folders: dict[str, Path] = {}
    remote = []
    for name, place, uri in wanted:
        address = urlsplit(uri)
        places = list(beside(f"{place}/artifacts"))
        if address.scheme in ("", "file"):
            places.append(Path(url2pathname(address.path)))
        if not places:
            remote.append(uri)
            continue
        found = [each for each in places if address.path and each.is_dir()]
        if not found:
            continue
        is_taken = name in folders or ("." in folders and (folders["."] / name).exists())
        is_plain = name == "." or re.fullmatch(r"\w[\w -]*", name)
        if is_taken or not is_plain:
            name = Path(place).name
        folders[name] = found[0]
    return folders, remote


def _models(store: Any, run: Any) -> Iterator[Any]:
    """MLflow 3 keeps a logged model apart from its run's artifacts. It may have been deleted."""
    for output in getattr(getattr(run, "outputs", None), "model_outputs", ()):
        with suppress(_library("exceptions").MlflowException):
            yield store.get_logged_model(output.model_id)


def _stamps(folder: Path) -> list[tuple[Any, ...]]:
    """Each file's name, size and time."""
    paths = (Path(at, name) for at, _, names in os.walk(folder) for name in names)
    return sorted((str(path.relative_to(folder)), *stamp_of(path.lstat())) for path in paths)


def _value(text: str) -> Any:
    """Python writes no number as `1.10` or `1234e56`, so those are a version and a hash."""
    if re.fullmatch(r"\d+\.\d+0|\d\d+e\d+", text):
        return text
    return infer(text)
