"""`tune`."""

import sys
from functools import partial
from typing import Any

import click

from trialrun._cli import options
from trialrun._errors import TrialrunError
from trialrun._flags.flag import COMMAND_LINE, FlagValue
from trialrun._flags.ranges import read_spec
from trialrun._status import Status
from trialrun._values.conversion import split
from trialrun._values.formatting import plural


@click.command(cls=options.ScriptCommand)
@options.shared("--minimize", metavar="METRIC", multiple=True)
@options.shared("--maximize", metavar="METRIC", multiple=True)
@options.shared("--objective", metavar="METRIC", multiple=True)
@options.shared("--require", metavar="RULE", multiple=True)
@options.shared("--score", metavar="kept|last|best|mean:N")
@options.shared("--trials", metavar="N", type=int)
@options.shared("--timeout", metavar="TIME")
@options.shared("--cost", metavar="METRIC")
@options.shared("--target", metavar="SCORE", type=float)
@options.shared("--patience", metavar="N", type=int)
@options.shared("--study", metavar="NAME", shell_complete=options.complete_study)
@options.shared("--seed", metavar="N", type=int)
@options.shared("--sampler", metavar="NAME")
@options.shared("--pruner", metavar="NAME[:SETTING=VALUE,...]")
@options.shared("--sample", metavar="FRACTION", type=float)
@options.shared("--candidates", metavar="CSV")
@options.shared("--first", metavar="'A=1 B=2'|CSV", multiple=True)
@options.shared("--constraint", metavar="RULE", multiple=True)
@options.shared("--repeats", metavar="N", type=int, default=1)
@options.shared("--warm-start", metavar="STUDY|QUERY", multiple=True)
@options.shared("--accept-changes", is_flag=True)
@options.shared("--workers", metavar="N", type=int)
@options.shared("--gpus", metavar="IDS|all")
@options.shared("--gpus-per-trial", metavar="N", type=float)
@options.shared("--cpus-per-trial", metavar="N", type=float)
@options.shared("--ray", metavar="ADDRESS")
@options.shared("--cold", is_flag=True)
@options.shared("--in-place", is_flag=True)
@options.shared("--share", metavar="PATH", multiple=True)
@options.shared("--trial-timeout", metavar="TIME")
@options.shared("--retries", metavar="N", type=int, default=0)
@options.shared("--keep-files", metavar="best:K", default="all")
@options.script_options
@options.label_options
@click.option("-y", "--yes", is_flag=True, help="Start a grid without asking.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
@options.dir_option
def tune(words: tuple[str, ...], yes: bool, quiet: bool, **given: Any) -> None:
    """Search for a script's best flags.

    \b
    lr=1e-4..1e-1:log   a range, on a log scale
    units=32..256:32    a range with a step
    opt=adam,sgd        choices
    epochs=20           one value
    """
    from trialrun._api.arguments import RunConfig
    from trialrun._api.tuning import find_target, search
    from trialrun._exec.config import ExecConfig
    from trialrun._study.config import StudyConfig

    script, pairs = options.script_and_pairs(words, given)
    given["space"] = {name: read_spec(name, text, COMMAND_LINE) for name, text in pairs.items()}
    given["first"] = [row for text in given["first"] for row in _points(text)]
    given |= {name: given[name] or None for name in ("first", "constraint", "warm_start")}
    run = options.build(RunConfig, given)
    target, flags = find_target(script, run, *options.script_details(given))
    configs = options.build(StudyConfig, given, flags), options.build(ExecConfig, given)
    study = search(target, run, *configs, not quiet, partial(_confirm, yes))
    click.echo(f"\n{study.summary()}")
    trials = study.trials
    if trials and all(trial.status in (Status.FAILED, Status.LOST) for trial in trials):
        raise TrialrunError(
            f"every trial failed. The last:\n{trials[-1].error or trials[-1].reason}"
        )


def _points(text: str) -> list[dict[str, FlagValue]]:
    from trialrun._study.space.candidates import read_candidates

    if "=" not in text:
        return [row.values for row in read_candidates(text, "first")]
    words = [word for part in split(text, " ") for word in split(part) if word]
    return [options.as_given(options.flag_pairs(words))]


def _confirm(yes: bool, count: int) -> None:
    if count > 0 and not yes and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        options.confirm(f"This will train {plural(count, 'run')}. Go on?")
