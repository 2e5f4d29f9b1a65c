"""As `optuna.logging`: above `INFO`, no line is written for a trial."""

from logging import CRITICAL, DEBUG, ERROR, INFO, WARNING, Logger, getLogger

from trialrun.compat._refusal import refusing

__all__ = ["CRITICAL", "DEBUG", "ERROR", "INFO", "WARNING", "get_verbosity", "set_verbosity"]
__all__ += ["disable_default_handler", "enable_default_handler", "get_logger"]

_verbosity = INFO


def get_verbosity() -> int:
    return _verbosity


def set_verbosity(verbosity: int) -> None:
    global _verbosity
    _verbosity = verbosity


def get_logger(name: str) -> Logger:
    return getLogger(name)


def disable_default_handler() -> None:
    set_verbosity(CRITICAL)


def enable_default_handler() -> None:
    set_verbosity(INFO)


__getattr__ = refusing("optuna.logging")
