"""As `optuna.logging`: above `INFO`, no line is written for a trial."""

import sys
from dataclasses import dataclass
from logging import CRITICAL, DEBUG, ERROR, FATAL, INFO, WARN, WARNING, Logger, getLogger

from trialrun._log import logger
from trialrun.compat._refusal import refusing

__all__ = ["CRITICAL", "DEBUG", "ERROR", "FATAL", "INFO", "WARN", "WARNING"]
__all__ += ["disable_default_handler", "enable_default_handler", "get_logger"]
__all__ += ["disable_propagation", "enable_propagation", "get_verbosity", "set_verbosity"]


@dataclass
class _Logging:
    verbosity: int = INFO
    prints: bool = True
    propagates: bool = False


_settings = _Logging()


def get_verbosity() -> int:
    return _settings.verbosity


def set_verbosity(verbosity: int) -> None:
    _settings.verbosity = verbosity


def get_logger(name: str) -> Logger:
    return getLogger(name)


def disable_default_handler() -> None:
    _settings.prints = False


def enable_default_handler() -> None:
    _settings.prints = True


def disable_propagation() -> None:
    _settings.propagates = False


def enable_propagation() -> None:
    _settings.propagates = True


def _inform(message: str) -> None:
    """To stderr, and to the handlers that the program gave the logger `optuna`."""
    if _settings.verbosity > INFO:
        return
    if _settings.prints:
        logger.info(message)
    theirs = getLogger("optuna")
    record = theirs.makeRecord(theirs.name, INFO, __file__, 0, message, (), None)
    optunas = getattr(sys.modules.get("optuna.logging"), "_default_handler", None)
    handlers = list(theirs.handlers)
    if _settings.propagates:
        handlers += getLogger().handlers
    for handler in handlers:
        if handler is not optunas and handler.level <= INFO:
            handler.handle(record)


__getattr__ = refusing("optuna.logging")
