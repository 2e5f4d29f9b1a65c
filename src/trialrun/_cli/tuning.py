"""`tune`."""

import sys
from collections.abc import Callable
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


def _option(name: str, metavar: str, help: str, **settings: Any) -> Callable[[Any], Any]:
    return click.option(name, metavar=metavar, help=help, **settings)


def _switch(name: str, help: str) -> Callable[[Any], Any]:
    return click.option(name, is_flag=True, help=help)


@click.command(cls=options.ScriptCommand)
@_option("--minimize", "METRIC", "A metric to lower. Repeat it for several.", multiple=True)
@_option("--maximize", "METRIC", "A metric to raise.", multiple=True)
@_option("--objective", "METRIC", "The metric; its name gives the direction.", multiple=True)
@_option("--require", "RULE", "On results, such as 'latency_ms <= 9'.", multiple=True)
@_option("--score", "kept|last|best|mean:N", "Where a trial is judged. [default: kept]")
@_option("--trials", "N", "The study's total. With no limit: every combination.", type=int)
@_option("--timeout", "TIME", "The search's time, such as 2h. No trial starts after it.")
@_option("--cost", "METRIC", "What to spend least of, such as tokens. With --timeout: seconds.")
@_option("--target", "SCORE", "Stop at this score.", type=float)
@_option("--patience", "N", "Stop after N trials with no gain.", type=int)
@_option(
    "--study", "NAME", "Resume this study, or begin it.", shell_complete=options.complete_study
)
@_option("--seed", "N", "Makes the search repeatable.", type=int)
@_option("--sampler", "NAME", "bayesian, random, grid, tpe or cmaes.")
@_option(
    "--pruner",
    "NAME[:SETTING=VALUE,...]",
    "bayesian, median, percentile, halving, hyperband, patience, threshold or none.",
)
@_option("--sample", "FRACTION", "Run this part of a grid.", type=float)
@_option("--candidates", "CSV", "Run exactly these rows.")
@_option("--first", "'A=1 B=2'|CSV", "Try these points first.", multiple=True)
@_option("--constraint", "RULE", "Such as 'width % heads == 0'.", multiple=True)
@_option("--repeats", "N", "Average N seeds for each point.", type=int, default=1)
@_option("--warm-start", "STUDY|QUERY", "Learn from earlier runs.", multiple=True)
@_switch("--accept-changes", "Resume although code, data or arguments changed: no score would.")
@_option("--workers", "N", "Trials at once.", type=int)
@_option("--gpus", "IDS|all", "Devices to divide among them, such as 0,1.")
@_option("--gpus-per-trial", "N", "Such as 2, or 0.5 for two trials on a device.", type=float)
@_option("--cpus-per-trial", "N", "By default, the cores are divided evenly.", type=float)
@_option("--ray", "ADDRESS", "Run trials on this Ray cluster.")
@_switch("--cold", "Start each trial as a fresh process, not as a fork.")
@_switch("--in-place", "Run in this folder, not in private copies of it.")
@_option("--share", "PATH", "A file or folder that trials share, as they do data/.", multiple=True)
@_option("--trial-timeout", "TIME", "Fail a trial that runs longer.")
@_option("--retries", "N", "Further attempts at a failed trial.", type=int, default=0)
@_option("--keep-files", "best:K", "Only the best K trials keep their files.", default="all")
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
    from trialrun._study.candidates import read_candidates

    if "=" not in text:
        return [row.values for row in read_candidates(text, "first")]
    words = [word for part in split(text, " ") for word in split(part) if word]
    return [options.as_given(options.flag_pairs(words))]


def _confirm(yes: bool, count: int) -> None:
    if count > 0 and not yes and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        options.confirm(f"This will train {plural(count, 'run')}. Go on?")
