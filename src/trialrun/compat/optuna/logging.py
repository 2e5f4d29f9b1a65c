"""As `optuna.logging`: above `INFO`, no line is written for a trial."""

from logging import CRITICAL, DEBUG, ERROR, INFO, WARNING

from trialrun.compat._refusal import refusing

__all__ = ["CRITICAL", "DEBUG", "ERROR", "INFO", "WARNING", "get_verbosity", "set_verbosity"]

_verbosity = INFO


def get_verbosity() -> int:
    return _verbosity


def set_verbosity(verbosity: int) -> None:
    global _verbosity
    _verbosity = verbosity


__getattr__ = refusing("optuna.logging")
