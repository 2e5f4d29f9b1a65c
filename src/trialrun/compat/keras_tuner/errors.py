"""As `keras_tuner.errors`."""

__all__ = [
    *("FailedTrialError", "FatalError"),
    *("FatalRuntimeError", "FatalTypeError", "FatalValueError"),
]


class FailedTrialError(Exception):
    """Fails a trial, with no retry."""


class FatalError(Exception):
    """Ends the search."""


class FatalValueError(FatalError, ValueError):
    pass


class FatalTypeError(FatalError, TypeError):
    pass


class FatalRuntimeError(FatalError, RuntimeError):
    pass
