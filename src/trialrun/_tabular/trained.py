"""A trained network, with the mapping between a table's columns and its inputs and outputs."""

from __future__ import annotations

import json
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trialrun._errors import TrialrunError, UsageError, needed
from trialrun._store import layout
from trialrun._store.catalog.catalog import Catalog, RunRef
from trialrun._store.record import Record
from trialrun._tabular.inputs import Inputs
from trialrun._tabular.network import Network, framework_of
from trialrun._tabular.table import Table
from trialrun._tabular.targets import Targets

if TYPE_CHECKING:
    import pandas

FOLDER = "trained"  # in a run's files
MAPPING = "trained.json"


def network_type(framework: str) -> Any:
    name = {"keras": "KerasNetwork", "torch": "TorchNetwork"}[framework]
    return getattr(import_module(f"trialrun._tabular.{framework}"), name)


class Trained:
    """The result of `tr.learn`, which `tr.predict` takes. Calling it calls the network."""

    def __init__(
        self, network: Network, inputs: Inputs, targets: Targets, rows: list[dict[str, float]]
    ) -> None:
        self._network, self._inputs, self._targets, self._rows = network, inputs, targets, rows
        #: The Keras model or the torch module.
        self.network: Any = network.model
        #: The names of the columns.
        self.inputs, self.targets = list(inputs.columns), list(targets.columns)
        #: The labels, in the order of the network's outputs. Empty where it gives numbers.
        self.classes = list(targets.classes)

    @property
    def history(self) -> pandas.DataFrame:
        """A row for each epoch, with its mean loss and the other metrics."""
        frame: pandas.DataFrame = needed("pandas", "learn").DataFrame(self._rows)
        return frame

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.network(*args, **kwargs)

    def save(self, folder: layout.StrPath) -> Path:
        """Write the network and its mapping into `folder`."""
        path = Path(folder)
        path.mkdir(parents=True, exist_ok=True)
        (path / MAPPING).unlink(missing_ok=True)  # written last, it marks the save as complete
        self._network.save(path)
        mapping = {"format": layout.FORMAT, "framework": framework_of(self.network)}
        mapping |= {"inputs": asdict(self._inputs), "targets": asdict(self._targets)}
        layout.replace_file(path / MAPPING, json.dumps(mapping | {"history": self._rows}).encode())
        return path

    @classmethod
    def load(
        cls, source: RunRef, network: Any = None, *, dir: layout.StrPath | None = None
    ) -> Trained:
        """Load from `source`: a folder that `save` wrote, or a run in the runs folder `dir`.

        Loading runs no stored code. So where the network's class is your own, give a `network`
        like it, and a copy of that gets the weights.
        """
        folder = _folder_of(source, dir)
        try:
            mapping = layout.checked(json.loads((folder / MAPPING).read_bytes()), folder)
            inputs, targets = Inputs(**mapping["inputs"]), Targets(**mapping["targets"])
            kind = network_type(mapping["framework"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise TrialrunError(f"cannot read {folder / MAPPING}: {error!r}") from None
        if network is not None and framework_of(network) != mapping["framework"]:
            raise UsageError(f"{folder} holds a {mapping['framework']} network. Give one of those.")
        try:
            if network is None:
                copy = kind.rebuilt(folder)
            else:
                copy = kind(network)
            copy.forward(inputs.blank())
            if network is not None:
                copy.load(folder)
        except Exception as error:
            raise UsageError(
                f"cannot load the network in {folder}: {str(error).strip():.300}. Give a network "
                "like the one that was trained, as in tr.Trained.load(run, network=Net())."
            ) from None
        return cls(copy, inputs, targets, mapping.get("history", []))

    def _predict(self, table: Table, name: str, batch_size: int) -> pandas.DataFrame:
        read, rows = self._inputs.reader(table), np.arange(len(table))
        batches = (read(rows[at : at + batch_size]) for at in range(0, len(rows), batch_size))
        outputs = np.concatenate([self._network.forward(batch) for batch in batches])
        columns = self._targets.columns_for(outputs.reshape(len(rows), -1), name)
        taken = [column for column in columns if column in table.frame.columns]
        if taken:
            raise UsageError(f"{table.name} has a column {taken[0]!r} already. Give another name=.")
        frame: pandas.DataFrame = table.frame.assign(**columns)
        return frame

    def __repr__(self) -> str:
        if self.classes:
            kind = f"{len(self.classes)} classes"
        else:
            kind = "numbers"
        return f"<Trained {self.inputs!r:.80} -> {self.targets!r:.80} ({kind})>"


def _folder_of(source: RunRef, dir: layout.StrPath | None) -> Path:
    if not isinstance(source, Record) and (Path(source) / MAPPING).is_file():
        return Path(source)
    record = Catalog(layout.runs_root(dir)).get(source)
    found = (record.dir / layout.FILES).glob(f"{FOLDER}*/{MAPPING}")
    last = max(found, key=lambda path: (len(path.parent.name), path), default=None)
    if last is None:
        raise UsageError(f"run {record.id} ({record.status}) holds no network from tr.learn.")
    return last.parent
