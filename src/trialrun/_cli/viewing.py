"""`ui`, `view` and `compare`, and the page that `run --view` opens."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import click

from trialrun._cli import options
from trialrun._errors import TrialrunError, UsageError
from trialrun._log import logger

if TYPE_CHECKING:
    from trialrun._api.viewing import Subject
    from trialrun._store.write.attempt import Attempt
    from trialrun._web.server.thread import Server

server_options = options.together(
    options.shared("--port", type=int, metavar="N"),
    options.shared("--host", default="127.0.0.1", metavar="ADDRESS"),
    options.shared("--token", is_flag=True),
    click.option("--allow-host", multiple=True, metavar="NAME",
                 help="Another host name to accept, such as a proxy's."),
    click.option("--browser/--no-browser", default=True, help="Open the page."),
    options.dir_option,
)  # fmt: skip
save_option = options.shared("--save", metavar="FILE")


@click.command()
@server_options
def ui(dir: str | None, browser: bool, **serving: Any) -> None:
    """Serve pages of every run and study, live."""
    from trialrun._api.viewing import serve
    from trialrun._store.layout import runs_root

    _stay(serve(runs_root(dir), **serving), "/", browser)


@click.command()
@click.argument("run", required=False, shell_complete=options.complete_run)
@click.option("--study", metavar="NAME", help="A study.", shell_complete=options.complete_study)
@save_option
@server_options
def view(run: str | None, study: str | None, dir: str | None, **how: Any) -> None:
    """Open the page of a run, by default the latest, or of a study."""
    from trialrun._api.viewing import run_subject, study_subject

    if study is None:
        if run is None:
            run = "latest"
        _show(run_subject(run, dir), **how)
    elif run is None:
        _show(study_subject(study, dir), **how)
    else:
        raise UsageError(f"view takes a run or a study, got {run!r} and {study!r}. Keep one.")


@click.command()
@options.runs_argument
@options.where_option
@save_option
@server_options
def compare(runs: tuple[str, ...], where: str | None, dir: str | None, **how: Any) -> None:
    """Open a comparison of two or more runs.

    With one run, the other is the latest. With none, they are the latest two.
    """
    from trialrun._api.viewing import comparison_subject

    _show(comparison_subject(runs, where, dir), **how)


def _show(subject: Subject, save: str | None, browser: bool, **serving: Any) -> None:
    from trialrun._api.viewing import serve
    from trialrun._values.formatting import format_size

    if save is None:
        _stay(serve(subject.root, subject.records, **serving), subject.path, browser)
    else:
        logger.info(f"saved {save} ({format_size(subject.save(save).stat().st_size)}).")


def _announce(server: Server, path: str, browser: bool) -> None:
    from trialrun._api.viewing import open_browser

    logger.info(f"serving {server.url(path)}")
    if browser and not server.token:  # any user could read the token in the browser's argv
        open_browser(server.url(path))


def _stay(server: Server, path: str, browser: bool) -> None:
    with suppress(KeyboardInterrupt):  # Ctrl-C is the normal way to stop
        _announce(server, path, browser)
        logger.info("press Ctrl-C to stop.")
        server.wait()


@contextmanager
def following() -> Iterator[Callable[[Attempt], None]]:
    """Yield a callback that opens a starting run's page. On a terminal, it is served afterwards."""
    from trialrun._api.viewing import serve
    from trialrun._web.pages.context import run_path

    servers = []

    def started(attempt: Attempt) -> None:
        try:
            servers.append(serve(attempt.dir.parent))
        except TrialrunError as error:
            logger.warning(f"the run goes on without its page: {error}")
        else:
            _announce(servers[0], run_path(attempt.dir.name), browser=True)

    yield started
    for server in servers:
        with suppress(KeyboardInterrupt):
            if _at_terminal():
                logger.info("its page is still served: press Enter to stop.")
                sys.stdin.readline()
            server.stop()


def _at_terminal() -> bool:
    """Whether we are a terminal's foreground job. A background job is stopped if it reads."""
    with suppress(OSError):
        return sys.stderr.isatty() and os.tcgetpgrp(0) == os.getpgrp()
    return False
