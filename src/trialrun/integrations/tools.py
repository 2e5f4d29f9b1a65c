"""What a source of flags needs to describe its flags, and to convert their values."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from trialrun._capture.flags.bridge import called_by_project, caller
from trialrun._capture.pausing import unwatched
from trialrun._errors import FlagError
from trialrun._flags.flag import Flag, canonical, is_seed, option_name
from trialrun._flags.nested import Keys, config_flag, dotted, get_at, leaves, set_at
from trialrun._flags.scan.modules import is_installed
from trialrun._flags.typed import plain, typed_flag
from trialrun._libraries import LIBRARIES
from trialrun._log import logger
from trialrun._run.active import current
from trialrun._run.hp import restore
from trialrun._search.objective import MAX_OBJECTIVES
from trialrun._store.write.events import single_numbers
from trialrun._values.conversion import format_value, to_jsonable

__all__ = [
    "COMMAND",
    "Flag",
    "FlagError",
    "Keys",
    "called_by_project",
    "canonical",
    "config_flag",
    "dotted",
    "format_value",
    "get_at",
    "is_installed",
    "is_seed",
    "leaves",
    "of_sub_command",
    "option_name",
    "plain",
    "reads_the_command_line",
    "record_returned",
    "restore",
    "set_at",
    "to_jsonable",
    "typed_flag",
    "unwatched",
]

COMMAND = "command"  # the flag that picks a sub-command, where the script gives it no name


def of_sub_command(flag: Flag, under: str) -> Flag:
    """Mark `flag` as part of the sub-commands `under`, if any, which makes it optional."""
    about = f"{under}{flag.help}".strip()
    required = flag.required and not under
    return flag._replace(help=about, required=required, in_sub_command=bool(under))


def reads_the_command_line(args: Sequence[str] | None, *libraries: str) -> bool:
    """Whether a package that hands `args` to a parser of `libraries` is the script's front end.

    It is not if it does so while it is imported, or for options of its own.
    """
    package, _ = caller(*libraries)
    if any(each.uses_argparse and each.name == package for each in LIBRARIES):
        return False
    frame: Any = sys._getframe()
    while frame is not None:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return False
        frame = frame.f_back
    return args is None or list(args) == sys.argv[1:]


def record_returned(value: Any, to: str) -> None:
    """Record the `value` that the script's main function returned `to` a library.

    It is a number, a sequence of them, or a mapping, whose numbers are kept by name.
    """
    run = current()
    if run is None:
        return
    with logger.guard(f"the value that {to}'s function returned", run.log):
        numbers = _numbers_in(value)
        if run.objective:
            run.log.set(returned=list(map(list, numbers.items())))
        elif numbers:
            run.log.metrics(numbers, via="tracker")


def _numbers_in(value: Any) -> dict[str, float]:
    if isinstance(value, Mapping):
        return single_numbers({f"returned/{key}": value[key] for key in value})
    if not (isinstance(value, Sequence) or getattr(value, "ndim", 0) == 1):
        return single_numbers({"returned": value})
    if isinstance(value, bytes) or len(value) > MAX_OBJECTIVES:
        return {}
    numbers = single_numbers({f"returned_{at}": each for at, each in enumerate(value)})
    if len(numbers) < len(value):
        return {}
    return numbers
