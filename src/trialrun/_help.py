"""What the arguments mean: the one source of the commands' help and the functions' docstrings."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_HAS_STAR_ARGS = 0x04  # `inspect.CO_VARARGS`

# By the name of the parameter. Each text must suit both an option and a function's argument.
HELP = {
    # The objective, and when to stop.
    "minimize": "A metric to lower. There may be several.",
    "maximize": "A metric to raise. There may be several.",
    "objective": "A metric whose name gives the direction, such as val_loss.",
    "require": "A rule that the winner's results must meet, such as 'latency_ms <= 9'.",
    "score": "Where a trial is judged: kept, last, best or mean:N. The default is kept.",
    "trials": "The study's total of trials. With no limit, every combination is run.",
    "timeout": "The search's time, such as 2h. No trial starts after it.",
    "cost": "A metric to spend least of, such as tokens. With a timeout, the default is seconds.",
    "target": "Stop at this score.",
    "patience": "Stop after this many trials with no gain.",
    # How to search.
    "study": "The name of the study to resume, or to begin.",
    "seed": "Makes the search repeatable.",
    "sampler": "What chooses the points: bayesian, random, grid, tpe or cmaes.",
    "pruner": "What stops poor trials early: bayesian, median, percentile, halving, hyperband,\n"
    "patience, threshold or none.",
    "sample": "Run this part of a grid, such as 0.25.",
    "candidates": "A CSV file, whose rows are exactly the points to run.",
    "first": "Points to try before any other.",
    "constraint": "A rule that a trial's flags must meet, such as 'width % heads == 0'.",
    "repeats": "Average this many seeds for each point.",
    "warm_start": "Learn from earlier runs: a study's name, or a query.",
    "accept_changes": "Resume although code, data or arguments changed: no score would.",
    # Where trials run.
    "workers": "How many trials run at once.",
    "gpus": "The devices to divide among the workers, such as 0,1 or all.",
    "gpus_per_trial": "Such as 2, or 0.5 for two trials on a device.",
    "cpus_per_trial": "The cores for each trial. By default, they are divided evenly.",
    "ray": "The address of a Ray cluster to run the trials on.",
    "cold": "Start each trial as a fresh process, not as a fork.",
    "in_place": "Run in this folder, not in private copies of it.",
    "share": "A file or folder that all trials share: a write changes your own.",
    "trial_timeout": "Fail a trial that runs longer than this, such as 30m.",
    "retries": "The number of further attempts at a failed trial.",
    "keep_files": "With best:K, only the best K trials keep their files.",
    # What to run, and what to record of it.
    "module": "A module to run in place of a script, as `python -m` does.",
    "command": "Any program, with no shell. Each {FLAG} in it is a flag.",
    "config_file": "A YAML, JSON or TOML file that the script opens itself. Its keys are flags.",
    "flags_file": "A file of flags' values in place of flags.yml, or `none` to ignore that.",
    "profile": "A profile of the flags file.",
    "metrics": "Read a metric from printed lines: its name, and a regular expression.",
    "tensorboard": "A further folder in which to read event files.",
    "files": "Whether to record the files that a run writes.",
    "exclude": "A pattern of files not to record.",
    "max_files_size": "A cap on each run's files, such as 200MB. By default there is none, or\n"
    "1GB for files that stay in your folder.",
    "ranks": "Start this many processes with torchrun.",
    "name": "A name for the run.",
    "note": "A note on the run.",
    "tags": "Tags by which to find the run. There may be several.",
    "properties": "Metadata that is not a flag or a metric.",
    # Reading and managing runs.
    "dir": "Where runs are kept. The default is $TRIALRUN_DIR, else ./trialruns.",
    "where": "A query that selects runs, such as 'val_loss < 0.3'.",
    "sort": "A key to sort by. One that starts with - descends.",
    "archived": "List the archived runs instead.",
    "files_only": "Copy only the files that the run wrote.",
    "save": "Write one HTML file that works offline, at this path.",
    "host": "The address to listen on. Any but loopback requires the printed token.",
    "port": "The port to listen on. The default is the first free one from 8300.",
    "token": "Require a token on loopback too, as a shared machine needs.",
}

# What only a function's docstring says.
_IN_PYTHON = {
    "timeout": "A number is in seconds.",
    "sampler": "Or an object from `tr.samplers`.",
    "pruner": "Or an object from `tr.pruners`.",
    "candidates": "Or a DataFrame, or a list of dicts.",
    "first": "A list of dicts, a DataFrame or a CSV file.",
    "constraint": "Or a function of the flags, or a list of rules.",
    "callbacks": "Functions to call with the `Record` of each trial that ends.",
    "metrics": "As a dict, such as {'loss': r'loss=(\\S+)'}.",
    "properties": "As a dict.",
    "space": "The flags to search, such as {'lr': '1e-4..1e-1:log', 'opt': ['adam', 'sgd']}.",
    "flags": "The values of flags, such as {'epochs': 20}.",
    "args": "Raw arguments for the script, as after `--` on the command line.",
    "run": "A `Record`; an id, a unique prefix, a name or a folder; `latest`; or `best:STUDY`.",
    "runs": "A run, named as for `get`, or several.",
}


def with_arguments(**own: str) -> Callable[[F], F]:
    """End a function's docstring with its arguments. `own` texts replace the shared ones."""

    def document(function: F) -> F:
        doc = function.__doc__
        if doc is None:  # under `python -OO`
            return function
        lines = ["Args:"]
        for name in _parameters(function):
            texts = [own[name]] if name in own else [HELP.get(name), _IN_PYTHON.get(name)]
            first, *rest = "\n".join(filter(None, texts)).split("\n")
            lines.append(f"    {name}: {first}")
            lines.extend(f"        {line}" for line in rest)
        margin = doc[len(doc.rstrip(" ")) :]  # that of the closing quotes, if they have a line
        function.__doc__ = f"{doc.rstrip()}\n\n" + "".join(f"{margin}{line}\n" for line in lines)
        return function

    return document


def _parameters(function: Callable[..., Any]) -> list[str]:
    """The parameters' names in order, without `inspect`, which is slow to import."""
    code = function.__code__
    named = code.co_argcount + code.co_kwonlyargcount
    names = list(code.co_varnames[:named])
    if code.co_flags & _HAS_STAR_ARGS:
        names.insert(code.co_argcount, code.co_varnames[named])
    return [name for name in names if name != "self"]
