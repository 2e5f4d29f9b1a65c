"""Following a CatBoost training, and stopping it, without a callback.

CatBoost adds each round to a file, and lets Python's signal handlers run between rounds. So a
thread has a handler run now and then, which reads the file, and may raise to end the training.
"""

import _thread
import json
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from trialrun._errors import Pruned
from trialrun._log import logger

Rounds = dict[int, dict[str, float]]  # by step, from 1

POLL_SECONDS = 0.1
_FILE = "catboost_training.json"
_CHANGED = {"train_dir": "catboost_info", "allow_writing_files": True}  # with their defaults


def can_follow() -> bool:
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and hasattr(signal, "SIGURG") and signal.getsignal(signal.SIGURG) is not None


class Progress:
    """While it is entered, train with its `params`, and `on_rounds` gets each round once.

    The file is written in a folder of its own, since trials may share the script's `train_dir`.
    What CatBoost wrote there is moved to that folder at the end.
    """

    def __init__(self, params: dict[str, Any], on_rounds: Callable[[Rounds], None]) -> None:
        self._given, self._on_rounds = params, on_rounds
        self._theirs = params.get("train_dir") or "catboost_info"
        self._writes = params.get("allow_writing_files", True)
        self._offset, self._is_reading = 0, False
        self._meta: dict[str, Any] = {}
        self.params = params

    def __enter__(self) -> None:
        with ExitStack() as self._cleanup:
            if self._given.get("save_snapshot"):  # it resumes from a file in its own folder
                self._path = os.path.join(self._theirs, _FILE)
                with suppress(FileNotFoundError):
                    os.unlink(self._path)  # which CatBoost is about to write anew
            else:
                folder = self._cleanup.enter_context(tempfile.TemporaryDirectory())
                self._cleanup.callback(self._hand_over, folder)
                self._path = os.path.join(folder, _FILE)
                self.params = self._given | {"train_dir": folder, "allow_writing_files": True}
            before = signal.signal(signal.SIGURG, self._poll)
            self._cleanup.callback(signal.signal, signal.SIGURG, before)
            self._ended = threading.Event()
            thread = threading.Thread(target=self._wake, daemon=True)
            thread.start()
            self._cleanup.callback(thread.join)
            self._cleanup = self._cleanup.pop_all()

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        self._cleanup.close()

    def restore_params(self, metadata: Any) -> None:
        """Leave the model with the parameters that the script gave it."""
        params, output = json.loads(metadata["params"]), json.loads(metadata["output_options"])
        for name, default in _CHANGED.items():
            params["flat_params"].pop(name, None)
            if name in self._given:
                params["flat_params"][name] = self._given[name]
            if name in output:
                output[name] = self._given.get(name, default)
        metadata["params"], metadata["output_options"] = json.dumps(params), json.dumps(output)

    def _hand_over(self, folder: str) -> None:
        if self._writes:
            with logger.guard("CatBoost's files"):
                shutil.copytree(folder, self._theirs, dirs_exist_ok=True)

    def _wake(self) -> None:
        while not self._ended.wait(POLL_SECONDS):
            _thread.interrupt_main(signal.SIGURG)

    def _poll(self, *signal_details: object) -> None:
        if self._is_reading or self._ended.is_set():
            return
        self._is_reading = True
        try:
            self._on_rounds(self._read())
        except Pruned:
            self._ended.set()
            raise
        except Exception as error:
            self._ended.set()
            logger.fault("CatBoost's rounds as they end", error)
        finally:
            self._is_reading = False

    def _read(self) -> Rounds:
        """The file is one JSON document, with a line for each round, whose end is rewritten."""
        rounds: Rounds = {}
        with suppress(FileNotFoundError), open(self._path, "rb") as file:
            file.seek(self._offset)
            # The last round's line ends in a comma only once the next has been added.
            for line in iter(file.readline, b""):
                text = line.rstrip(b",\n")
                is_round = text.startswith(b'{"') and text.endswith(b"}")
                if not line.endswith(b"\n") or text.startswith(b"]"):
                    break
                if text.startswith(b'"meta":'):
                    self._meta = json.loads(b"{%b}" % text)["meta"]
                elif is_round:
                    row = json.loads(text)
                    rounds[row["iteration"] + 1] = self._named(row)
                self._offset = file.tell() - 1  # where that comma will be
        return rounds

    def _named(self, row: dict[str, Any]) -> dict[str, float]:
        """Named as in `evals_result_`. A set is left out of a round that lacks some metric."""
        tests = self._meta["test_sets"]
        sets = dict.fromkeys(self._meta["learn_sets"], ("learn", self._meta["learn_metrics"]))
        for number, key in enumerate(tests):
            if len(tests) > 1:
                name = f"validation_{number}"
            else:
                name = "validation"
            sets[key] = name, self._meta["test_metrics"]
        values = {}
        for key, (name, metrics) in sets.items():
            if len(row.get(key, ())) == len(metrics):
                for metric, value in zip(metrics, row.get(key, ()), strict=True):
                    values[f"{name}_{metric['name']}"] = float(value)
        return values
