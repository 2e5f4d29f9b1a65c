"""`run`, `rerun`, `resume` and `stop`."""

from contextlib import ExitStack
from typing import Any

import click

from trialrun._api.arguments import RunConfig
from trialrun._cli import options
from trialrun._lifecycle import Ending
from trialrun._log import logger
from trialrun._run.outcome import Outcome
from trialrun._store.write.attempt import Attempt


@click.command(cls=options.ScriptCommand)
@options.script_options
@options.name_options
@click.option("--view", is_flag=True, help="Open its page, which follows the training.")
@options.dir_option
@click.pass_obj
def run(process: Any, /, words: tuple[str, ...], view: bool, **given: Any) -> int:
    """Run a script, a notebook or a command, and record it.

    With no script named, it is train.py, or the only one here. Exits with the script's code.
    """
    from trialrun._api.launching import launch
    from trialrun._exec.config import ExecConfig
    from trialrun._exec.supervision.job_process import JobProcess
    from trialrun._exec.targets.find_target import find_script

    name, pairs = options.script_and_pairs(words, given)
    with ExitStack() as cleanup:
        if not process:
            process = cleanup.enter_context(JobProcess(False, kept=bool(given["command"])))
        script = find_script(name, *options.script_details(given))
        config = options.build(RunConfig, given, options.as_given(pairs))
        job = script, config, options.build(ExecConfig, given), process
        if not view:
            return _report(*launch(*job))
        from trialrun._cli.viewing import following

        return _report(*launch(*job, cleanup.enter_context(following())))


@click.command()
@click.argument(
    "words", nargs=-1, metavar="[RUN] [FLAG=VALUE]...", shell_complete=options.complete_run
)
@options.name_options
@options.where_option
@options.dir_option
def rerun(words: tuple[str, ...], where: str | None, **given: Any) -> int:
    """Run a run's recorded source and flags again."""
    from trialrun._api.managing import chosen
    from trialrun._api.rerun import rerun_record

    runs = [word for word in words if "=" not in word]
    pairs = options.flag_pairs(word for word in words if "=" in word)
    config = RunConfig(options.as_given(pairs), **given)
    if not runs and not where:
        runs = ["latest"]
    code = 0
    for record in chosen(runs or None, where, config.dir):
        attempt, outcome = rerun_record(record, config)
        code = _report(attempt, outcome) or code
        if outcome.ending is Ending.INTERRUPTED:
            break
    return code


@click.command()
@options.run_argument
@click.argument("secrets", nargs=-1, metavar="[SECRET=VALUE]...")
@click.option(
    "--accept-changes", is_flag=True, help="Go on although a file that it wrote has changed."
)
@options.dir_option
def resume(run: str, secrets: tuple[str, ...], accept_changes: bool, dir: str | None) -> int:
    """Carry on with a run that was cut off, in the same record."""
    from trialrun._api.rerun import resume_record

    given = options.as_given(options.flag_pairs(secrets))
    return _report(*resume_record(run, RunConfig(given, dir=dir), accept_changes))


@click.command()
@options.runs_argument
@click.option("--study", metavar="NAME", help="A study.", shell_complete=options.complete_study)
@options.dir_option
def stop(runs: tuple[str, ...], study: str | None, dir: str | None) -> None:
    """Stop runs or a study, as a first Ctrl-C does, from any machine that shares the folder."""
    from trialrun._api import stopping
    from trialrun._values.formatting import plural

    asked = plural(len(stopping.stop(runs or None, study=study, dir=dir)), "run")
    if study is not None:
        asked = f"study {study} and its {asked}"
    logger.info(f"asked {asked} to stop.")


def _report(attempt: Attempt, outcome: Outcome) -> int:
    reason = f" ({outcome.reason})" if outcome.reason else ""
    id = attempt.dir.name
    logger.info(f"run {id} {outcome.ending.status}{reason}. See: trialrun show {id}")
    code = outcome.exit_code or 0
    if code < 0:  # it was killed by a signal, which a shell reports as 128 plus its number
        return 128 - code
    return code
