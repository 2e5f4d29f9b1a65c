"""`tag`, `note`, `copy`, `archive`, `restore` and `purge`."""

import sys
from collections.abc import Callable, Sequence, Sized
from typing import Any

import click

from trialrun._api import managing
from trialrun._cli import options
from trialrun._errors import UsageError
from trialrun._log import logger
from trialrun._values.formatting import plural

_selecting = options.together(options.where_option, options.dir_option)


def _words(metavar: str) -> Callable[[Any], Any]:
    return click.argument("words", nargs=-1, metavar=metavar, shell_complete=options.complete_run)


def _runs(count: Sized) -> str:
    return plural(len(count), "run")


def _run_first(words: Sequence[str], where: str | None) -> tuple[str | None, Sequence[str]]:
    """Split off the first word as the run, unless a query selects the runs."""
    if words and where is None:
        return words[0], words[1:]
    return None, words


@click.command()
@_words("RUN [TAG]...")
@click.option("--remove", is_flag=True, help="Remove the tags.")
@_selecting
def tag(words: tuple[str, ...], remove: bool, where: str | None, dir: str | None) -> None:
    """Tag a run, or those that match --where."""
    run, tags = _run_first(words, where)
    if not tags:
        raise UsageError("give a run and at least one tag, as in `trialrun tag latest baseline`.")
    if remove:
        changed = managing.tag(run, remove=tags, where=where, dir=dir)
        logger.info(f"untagged {_runs(changed)}.")
    else:
        changed = managing.tag(run, *tags, where=where, dir=dir)
        logger.info(f"tagged {_runs(changed)}.")


@click.command()
@_words("RUN [TEXT]")
@_selecting
def note(words: tuple[str, ...], where: str | None, dir: str | None) -> None:
    """Set a run's note, or with no text print it. Empty text removes it."""
    run, text = _run_first(words, where)
    if text:
        logger.info(f"noted on {_runs(managing.note(run, ' '.join(text), where=where, dir=dir))}.")
        return
    for record in managing.chosen(run, where, dir):
        if record.note:
            click.echo(record.note)


@click.command()
@options.runs_argument
@click.argument("to", type=click.Path())
@options.shared("--files-only", is_flag=True)
@_selecting
def copy(
    runs: tuple[str, ...], to: str, files_only: bool, where: str | None, dir: str | None
) -> None:
    """Copy a run to the new folder TO, or several into it."""
    named: managing.Runs = runs or None
    if len(runs) == 1:  # it becomes TO itself, and not a folder inside that
        named = runs[0]
    copies = managing.copy(named, to, files_only=files_only, where=where, dir=dir)
    logger.info(f"copied {_runs(copies)} to {to}.")


@click.command()
@options.runs_argument
@_selecting
def archive(runs: tuple[str, ...], where: str | None, dir: str | None) -> None:
    """Hide runs from listings and from their studies."""
    archived = managing.archive(runs or None, where=where, dir=dir)
    logger.info(f"archived {_runs(archived)}. `trialrun restore` undoes it.")


@click.command()
@options.runs_argument
@_selecting
def restore(runs: tuple[str, ...], where: str | None, dir: str | None) -> None:
    """Bring archived runs back."""
    logger.info(f"restored {_runs(managing.restore(runs or None, where=where, dir=dir))}.")


@click.command()
@options.runs_argument
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@_selecting
def purge(runs: tuple[str, ...], yes: bool, where: str | None, dir: str | None) -> None:
    """Delete archived runs for good: those named, or all."""
    records = managing.to_purge(runs or None, where, dir)
    if records and not yes:
        if sys.stdin is None or not sys.stdin.isatty():
            raise UsageError(
                f"this would delete {_runs(records)}, and stdin is not a terminal. Give --yes."
            )
        options.confirm(f"Delete {_runs(records)} for good?")
    logger.info(f"deleted {_runs(managing.purge(records, dir=dir))}.")
