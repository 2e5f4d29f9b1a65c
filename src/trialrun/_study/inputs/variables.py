"""The environment variables that a study's code reads by name, which are inputs of the study."""

import os
import re

from trialrun._store.secret_rules import is_secret
from trialrun._store.secrets import Secrets
from trialrun._study.inputs.contents import digest_of

PREFIX = "<$"  # of their keys in the ledger

_READ = re.compile(r"""(?:environ\.get\(|getenv\(|environ\[|ENV\[|get\(ENV,)\s*["'](\w+)["']""")
_SET = re.compile(r"""(?:environ|ENV)\[["'](\w+)["']\]\s*=(?!=)|setdefault\(["'](\w+)""")
_READ_BY_A_SHELL = re.compile(r"\$\{?([A-Z][A-Z\d_]+)")
_SET_BY_A_SHELL = re.compile(r"\b([A-Z][A-Z\d_]+)=(?![\"']?\$\{?\1\b)")
# Words that tell where and by whom a trial is run, and not what it computes.
_CIRCUMSTANCES = {
    *(
        "cuda",
        "gpu",
        "gpus",
        "device",
        "devices",
        "cpu",
        "cpus",
        "threads",
        "workers",
        "nccl",
        "tpu",
    ),
    *(
        "slurm",
        "pbs",
        "lsb",
        "sge",
        "job",
        "jobid",
        "pod",
        "node",
        "nodes",
        "rank",
        "world",
        "master",
    ),
    *("port", "host", "hostname", "addr", "user", "username", "logname", "home", "pwd", "oldpwd"),
    *("tmp", "tmpdir", "temp", "scratch", "cache", "out", "output", "log", "logs", "verbose", "ci"),
    *("display", "term", "shell", "lang", "columns", "conda", "virtual", "proxy", "ssh", "xdg"),
    *("wandb", "mlflow", "comet", "neptune", "optuna", "trialrun", "pytest", "ray", "torchelastic"),
    *("trials", "study", "storage", "timeout", "run", "id", "pythonpath", "library", "level"),
}


def variables_in(code: str, is_a_shells: bool = False) -> set[str]:
    """Not those that the code sets itself."""
    names = set(_READ.findall(code)) - {name for pair in _SET.findall(code) for name in pair}
    if is_a_shells:
        names |= set(_READ_BY_A_SHELL.findall(code)) - set(_SET_BY_A_SHELL.findall(code))
    telling = {name for name in names if _CIRCUMSTANCES.isdisjoint(name.lower().split("_"))}
    return {name for name in telling - {"PATH"} if not is_secret(name)}


class Variables:
    """As they were when the command began."""

    def __init__(self, secrets: Secrets) -> None:
        self._values, self._secrets = dict(os.environ), secrets

    def digest(self, key: str) -> str:
        name = key.strip("<$>")
        value = self._secrets.hide_fields(self._values.get(name), name)
        return digest_of(ascii(value).encode())
