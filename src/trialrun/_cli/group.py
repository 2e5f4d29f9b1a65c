"""The list of commands, each loaded when it is called, and how errors become exit codes."""

import signal
import sys
from importlib import import_module
from keyword import iskeyword
from typing import Any

import click

from trialrun import __version__
from trialrun._errors import TrialrunError, UsageError
from trialrun._log import logger

_LISTED = (  # each module and its commands, in the order of the help
    ("running", "run"),
    ("tuning", "tune"),
    ("flags", "flags"),
    ("running", "rerun resume stop"),
    ("listing", "ls studies"),
    ("showing", "show history output diff"),
    ("viewing", "view compare ui"),
    ("managing", "tag note copy archive restore purge"),
    ("importing", "import"),
    ("completion", "completion"),
)
_MODULES = {name: module for module, names in _LISTED for name in names.split()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> Any:
        if cmd_name not in _MODULES:
            return None
        function = cmd_name
        if iskeyword(function):
            function += "_"
        return getattr(import_module(f"trialrun._cli.{_MODULES[cmd_name]}"), function)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _MODULES and not ctx.resilient_parsing:
            from trialrun._errors import suggest

            hint = suggest(args[0], _MODULES, "commands")
            if args[0].endswith((".py", ".ipynb")):
                hint = f"To record a script: trialrun run {args[0]}"
            elif args[0] in ("rm", "remove", "delete"):
                hint = "To delete runs, `archive` them and then `purge`."
            raise UsageError(f"there is no command {args[0]!r}. {hint}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as interrupt:  # click would turn it into a plain failure
            return 128 + getattr(interrupt, "number", signal.SIGINT)
        except BrokenPipeError:
            return 0


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="trialrun")
@click.option("--dir", metavar="FOLDER", help="Where runs are kept. Every command takes it too.")
def trialrun(dir: str | None) -> None:
    """Record, tune and compare machine-learning training runs."""


def answer(process: object) -> int:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        return int(trialrun.main(prog_name="trialrun", standalone_mode=False, obj=process) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        return 128 + signal.SIGINT
    except TrialrunError as error:
        logger.info(f"error: {error}")
        if isinstance(error, UsageError):
            return 2
        return 1
    except OSError as error:
        logger.info(f"error: {error}")
        return 1
