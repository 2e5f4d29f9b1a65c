"""Telling from a path which tool's store it is."""

from pathlib import Path

from trialrun._errors import UsageError
from trialrun._importers import mlflow, optuna, tensorboard
from trialrun._importers.foreign import Store, column, private_copy

_KNOWN = (
    "trialrun imports an MLflow store (an mlruns folder or a SQLite file), an Optuna store "
    "(a SQLite file or a journal), or a folder of TensorBoard's logs."
)


def open_store(path: Path, scratch: Path) -> Store:
    if path.is_dir():
        if mlflow.experiments_in(path):
            return mlflow.from_folder(path, scratch)
        for name in ("mlflow.db", "mlruns"):
            inner = path / name
            if inner.exists():
                raise UsageError(f"{path} is no store itself. Name the one in it, such as {inner}.")
        files = tensorboard.event_files(path)
        if files:
            return tensorboard.from_folder(path, files)
        message = f"{path} holds no runs. {_KNOWN}"
        beside = path.with_name("mlflow.db")
        if beside.exists():
            message += f" MLflow's runs may be in {beside}."
        raise UsageError(message)
    if not path.is_file():
        raise UsageError(f"there is no file or folder {path}. {_KNOWN}")
    with open(path, "rb") as file:
        start = file.read(200)
    if start.startswith(b"SQLite format 3"):
        tables = column(private_copy(path, scratch), "SELECT name FROM sqlite_master")
        if {"studies", "trials"}.issubset(tables):
            return optuna.from_database(path, scratch)
        if {"experiments", "runs"}.issubset(tables):
            return mlflow.from_database(path, scratch)
    elif b'"op_code"' in start:
        return optuna.from_journal(path, scratch)
    elif "tfevents" in path.name:
        return tensorboard.from_folder(path.parent, tensorboard.event_files(path.parent), True)
    raise UsageError(f"{path} is no store that trialrun knows. {_KNOWN}")
