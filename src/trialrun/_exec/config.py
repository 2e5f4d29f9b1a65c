"""Where runs execute, and what is captured from them. The arguments are those of `tune`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from trialrun._capture.files.files import FileRules, read_size
from trialrun._capture.printed.reader import read_patterns
from trialrun._errors import UsageError
from trialrun._store.layout import StrPath
from trialrun._values.conversion import is_number
from trialrun._values.validation import read_count, read_duration

MAX_WORKERS = 1_024
FOR_RERUN = ("metrics", "ranks", "share", "tensorboard", "files", "exclude", "max_files_size")
Paths = StrPath | Iterable[StrPath]


class ExecConfig:
    def __init__(
        self,
        *,
        workers: int | None = None,
        gpus: str | Iterable[int] | None = None,
        gpus_per_trial: float | None = None,
        cpus_per_trial: float | None = None,
        ranks: int | None = None,
        ray: str | None = None,
        cold: bool = False,
        in_place: bool = False,
        share: Paths = (),
        trial_timeout: float | str | None = None,
        metrics: Mapping[str, str] | None = None,
        tensorboard: Paths = (),
        files: bool = True,
        exclude: str | Iterable[str] = (),
        max_files_size: int | str | None = None,
    ) -> None:
        self.gpus = gpus
        self.ray = ray
        self.cold = cold
        self.in_place = in_place
        self.workers: int | None = read_count("workers", workers)
        self.ranks: int | None = read_count("ranks", ranks)
        self.gpus_per_trial = _read_share("gpus_per_trial", gpus_per_trial)
        self.cpus_per_trial = _read_share("cpus_per_trial", cpus_per_trial)
        self.timeout = read_duration("trial_timeout", trial_timeout)
        self.share = listed(share)
        self.tensorboard = listed(tensorboard)
        self.patterns = read_patterns(dict(metrics or {}))
        limit = read_size(max_files_size) if max_files_size else None
        self.files = FileRules(files, listed(exclude), limit)
        if (self.workers or 0) > MAX_WORKERS:
            raise UsageError(f"one command has at most {MAX_WORKERS} workers, got {workers}.")
        if ray is not None and (gpus is not None or in_place):
            raise UsageError(
                "on Ray, the cluster picks the devices and the folder. Leave out --gpus and "
                "--in-place, and ask with --gpus-per-trial."
            )
        asked = (gpus, gpus_per_trial, cpus_per_trial, trial_timeout, ray, ranks)
        #: Whether a function's trials need processes of their own.
        self.needs_subprocess = cold or (workers or 1) > 1 or any(x is not None for x in asked)

    def for_rerun(self) -> dict[str, Any]:
        """The arguments that a record keeps, so that a rerun records the same."""
        metrics = {name: each.pattern for name, each in self.patterns.items()}
        kept = {
            "metrics": metrics,
            "ranks": self.ranks,
            "share": self.share,
            "tensorboard": self.tensorboard,
            "exclude": self.files.exclude,
            "max_files_size": self.files.limit,
        }
        options: dict[str, Any] = {name: value for name, value in kept.items() if value}
        if not self.files.enabled:
            options["files"] = False
        return options


def listed(value: Any) -> tuple[str, ...]:
    """One text or path, or several."""
    if isinstance(value, str | os.PathLike):
        return (str(value),)
    return tuple(str(each) for each in value or ())


def _read_share(what: str, share: float | None) -> float | None:
    if share is None:
        return None
    if not (is_number(share) and 0.01 <= share < 1e4):
        raise UsageError(f"{what} is a number from 0.01 up, got {share!r}.")
    if share > 1 and share != int(share):
        raise UsageError(f"{what} is a whole number, or a fraction of one; got {share!r}.")
    return share
