"""`import`."""

import errno
import shlex
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click

from trialrun._cli import options
from trialrun._errors import TrialrunError, UsageError
from trialrun._log import logger
from trialrun._store import layout
from trialrun._values.formatting import headline, plural, some

_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


@click.command("import")
@click.argument("path", type=click.Path())
@click.option(
    "--copy-files", is_flag=True, help="Copy MLflow's artifacts, and do not link to them."
)
@options.dir_option
def import_(path: str, copy_files: bool, dir: str | None) -> None:
    """Bring in the runs of MLflow, Optuna or TensorBoard.

    PATH is an mlruns folder, a SQLite file, an Optuna journal, or a folder of event files. It is
    never changed. A second import adds only what is new.
    """
    from rich.console import Console
    from rich.progress import track

    from trialrun._importers.recognising import open_store
    from trialrun._importers.writing import RunWriter

    root = layout.runs_root(dir)
    source = Path(path.removeprefix("sqlite:///")).expanduser().resolve()
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory(prefix="trialrun-import-") as scratch:
        try:
            store = open_store(source, Path(scratch))
        except (TrialrunError, OSError):
            raise
        except Exception as error:  # the library's own
            raise UsageError(f"cannot read {source}: {_cause(error)}") from None
        writer = RunWriter(root, f"{store.tool}, {source}", copy_files)
        console = Console(stderr=True)
        is_hidden = not sys.stderr.isatty()
        for label, load in track(
            store.runs, "Importing", store.total, console=console, transient=True, disable=is_hidden
        ):
            try:
                run = load()
                if run is None:
                    counts["left out"] += 1
                else:
                    counts[writer.write(run)] += 1
            except TrialrunError:
                raise
            except Exception as error:
                if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
                    raise layout.unwritable(root, error) from None
                counts["damaged"] += 1
                logger.warning(f"{label} is damaged, and is skipped: {_cause(error)}")
    for study in writer.studies.values():
        study.finish()
    tally = ", ".join(f"{count} {what}" for what, count in counts.items())
    tally = tally.replace("left out", "deleted or never started")
    summary = f"{store.tool} has {plural(store.total, 'run')} in {source}"
    if tally:
        summary += f": {tally}"
    logger.info(f"{summary}.")
    names = [shlex.quote(study.folder.name) for study in writer.studies.values()]
    if names:
        logger.info(f"studies: {some(names)}. To see one: trialrun ls --study {names[0]}")
    if counts["damaged"] == store.total > 0:
        raise TrialrunError("no run could be read.")


def _cause(error: Exception) -> str:
    return f"{headline(str(error)) or type(error).__name__:.300}"
