"""An MLflow store: a folder such as `mlruns`, or a SQLite file."""

import logging
import os
import shutil
from collections.abc import Iterator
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
from trialrun._values.conversion import infer

_META = "meta.yaml"
_STATUSES = {"FINISHED": Status.COMPLETED, "FAILED": Status.FAILED, "KILLED": Status.INTERRUPTED}


def experiments_in(folder: Path) -> list[Path]:
    """`folder` is a store, or one of its experiments."""
    found = sorted(meta.parent for meta in folder.glob(f"[!.]*/{_META}"))
    if (folder / _META).is_file():
        return [folder] * any((each / "metrics").is_dir() for each in found)
    return [each for each in found if b"experiment_id" in (each / _META).read_bytes()]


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
        shutil.rmtree(copy := scratch / run.parent.name, ignore_errors=True)
        copy.mkdir()
        shutil.copyfile(run.parent / _META, copy / _META)
        for part in ("metrics", "params", "tags", "artifacts"):
            if part != "artifacts" and (run / part).is_dir():
                shutil.copytree(run / part, copy / run.name / part, copy_function=shutil.copyfile)
            (copy / run.name / part).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(run / _META, copy / run.name / _META)
        return _run(store, run.name, [run / "artifacts"])

    def runs() -> Iterator[tuple[str, Any]]:
        for experiment, own in names.items():
            for name in sorted(own, key=lambda name: _start(experiment / name)):
                yield str(experiment / name), partial(load, experiment / name)

    return Store("MLflow", runs(), sum(map(len, names.values())))


def _start(run: Path) -> int:
    """Only to number the trials in order."""
    with suppress(OSError, ValueError, IndexError):
        return int((run / _META).read_bytes().partition(b"\nstart_time:")[2].split()[0])
    return 0


def from_database(path: Path, scratch: Path) -> Store:
    copy, utils = private_copy(path, scratch), _library("store.db.utils")
    utils._upgrade_db(utils.create_sqlalchemy_engine(url := f"sqlite:///{copy}"))
    store = _library("store.tracking.sqlalchemy_store").SqlAlchemyStore(url, str(scratch))
    ids = column(copy, "SELECT run_uuid FROM runs ORDER BY start_time")

    def load(id: str) -> ForeignRun | None:
        places = (path.parent.glob(f"{top}/*/{id}/artifacts") for top in ("mlruns", "mlartifacts"))
        return _run(store, id, [each for found in places for each in found])

    return Store("MLflow", ((f"run {id}", partial(load, id)) for id in ids), len(ids))


@cache
def _study(store: Any, id: str) -> ForeignStudy | None:
    experiment = store.get_experiment(id)
    key = digest("mlflow", experiment.name, experiment.creation_time)
    return (
        ForeignStudy(experiment.name, key, {}, {})
        if experiment.lifecycle_stage == "active"
        else None
    )


def _run(store: Any, id: str, beside: list[Path]) -> ForeignRun | None:
    """`beside` is where its artifacts are if the store was moved with them."""
    run = store.get_run(id)
    info, data = run.info, run.data
    if info.lifecycle_stage != "active" or not (study := _study(store, info.experiment_id)):
        return None
    latest = sorted((each.key, each.timestamp, each.step) for each in data._metric_objs)
    stamp = digest(
        info.status, info.end_time, latest, *(sorted(x.items()) for x in (data.params, data.tags))
    )

    def read(log: Log) -> dict[str, Any]:
        for name in data.metrics:
            history = store.get_metric_history(id, name)
            for each in sorted(history, key=lambda each: (each.step, each.timestamp)):
                log({name: each.value}, each.timestamp / 1000, each.step, None)
        tags = {name: x for name, x in data.tags.items() if not name.startswith("mlflow.")}
        address, commit = (
            urlsplit(info.artifact_uri or ""),
            data.tags.get("mlflow.source.git.commit"),
        )
        places = [*beside, *[Path(url2pathname(address.path))] * (address.scheme in ("", "file"))]
        return {
            "name": info.run_name or data.tags.get("mlflow.runName"),
            "note": data.tags.get("mlflow.note.content"),
            "start": (info.start_time or 0) / 1000,
            "end": info.end_time and info.end_time / 1000,
            "status": _STATUSES.get(info.status),
            "flags": {name: infer(text) for name, text in data.params.items()},
            "tags": [name for name, x in tags.items() if not x],
            "properties": {name: x for name, x in tags.items() if x} | {"mlflow_run_id": id},
            "git": commit and {"commit": commit},
            "artifacts": next((each for each in places if address.path and each.is_dir()), None),
            "dropped": f"left at {info.artifact_uri}" if not places else None,
        }

    return ForeignRun(digest("mlflow", id), stamp, study, read)
