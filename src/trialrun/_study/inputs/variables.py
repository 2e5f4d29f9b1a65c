"""The environment variables that a study's code reads by name, which are inputs of the study."""

import os
import re

from trialrun._store.masking.rules import is_secret
from trialrun._store.masking.secrets import Secrets
from trialrun._study.inputs.contents import digest_of

PREFIX = "<$"  # of their keys in the ledger

_READ = re.compile(
    r"""(?:environ\.get\(|getenv\(|environ\[|ENV\[|get\(ENV,)\s*["'](\w+)["']"""
    r"""|["'](\w+)["'] +(?:not +)?in +(?:os\.)?environ"""
)
_ALIAS = re.compile(
    r"(?m)\b(environ|getenv) as (\w+)"
    r"|\b(\w+) *= *(?:dict\()?(?:os\.)?(environ(?:\.get)?|getenv)(?:\.copy\(\)|\))? *(?:[#;\r]|$)"
)
_SET = re.compile(r"""(?:environ|ENV)\[["'](\w+)["']\]\s*=(?!=)|setdefault\(["'](\w+)""")
_READ_BY_A_SHELL = re.compile(r"\$\{?([A-Z][A-Z\d_]+)")
_SET_BY_A_SHELL = re.compile(r"\b([A-Z][A-Z\d_]+)=(?![\"']?\$\{?\1\b)")
# Words that tell where and by whom a trial is run, and not what it computes.
_CIRCUMSTANCES = {
    *("cuda", "gpu", "gpus", "device", "devices", "cpu", "cpus", "threads", "workers", "nccl"),
    *("tpu", "slurm", "pbs", "lsb", "sge", "job", "jobid", "pod", "node", "world", "master"),
    *("port", "host", "hostname", "addr", "user", "username", "logname", "home", "pwd", "oldpwd"),
    *("tmp", "tmpdir", "scratch", "cache", "logs", "verbose", "ci", "display", "term", "shell"),
    *("conda", "virtual", "proxy", "ssh", "xdg", "wandb", "mlflow", "comet", "neptune", "optuna"),
    *("trialrun", "pytest", "ray", "torchelastic", "trials", "study", "storage", "timeout"),
    *("pythonpath", "library"),
}
# These do so only in such company: `OUTPUT_DIR` and `RUN_ID`, but not `OUTPUT_DIM` or `MODEL_ID`.
_CIRCUMSTANCE = re.compile(
    r"(\w+_)?(OUT|OUTPUT|LOG|TEMP|RUN)(_(DIR|PATH|FOLDER|FILE|ROOT|URI|NAME|ID|LEVEL))"
    r"|(\w+_)?(TASK|WORKER|EXPERIMENT|PROJECT|SESSION|CONTAINER|INSTANCE|BUILD|PROCESS)_ID"
    r"|((LOCAL|GLOBAL|GROUP|PMI|PMIX)_)?RANK|(NUM_|N_)?NODES|OUT|OUTPUT|LOG|TEMP|LANG|COLUMNS|PATH"
)


def variables_in(code: str, is_a_shells: bool = False) -> set[str]:
    """Not those that the code sets itself."""
    names = _names(_READ, code) - _names(_SET, code)
    for found in _ALIAS.finditer(code):
        alias = found[2] or found[3]  # by an import, or by an assignment
        original = found[1] or found[4]
        plain = re.sub(rf"\b{alias}\b", original, code)
        names |= _names(_READ, plain) - _names(_SET, plain)
    if is_a_shells:
        names |= set(_READ_BY_A_SHELL.findall(code)) - set(_SET_BY_A_SHELL.findall(code))
    return {name for name in names if not (_is_a_circumstance(name) or is_secret(name))}


def _is_a_circumstance(name: str) -> bool:
    words = name.lower().split("_")
    return not _CIRCUMSTANCES.isdisjoint(words) or bool(_CIRCUMSTANCE.fullmatch(name.upper()))


def _names(pattern: re.Pattern[str], code: str) -> set[str]:
    return {name for pair in pattern.findall(code) for name in pair if name}


class Variables:
    """As they were when the command began."""

    def __init__(self, secrets: Secrets) -> None:
        self._values, self._secrets = dict(os.environ), secrets

    def digest(self, key: str) -> str:
        name = key.strip("<$>")
        value = self._secrets.hide_fields(self._values.get(name), name)
        return digest_of(ascii(value).encode())
