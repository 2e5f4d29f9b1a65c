"""`show`, `history`, `output` and `diff`."""

import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from trialrun._cli import options
from trialrun._cli.text_table import COLOURS, width_of
from trialrun._errors import UsageError
from trialrun._store.catalog.judged import final_metrics, judged_by
from trialrun._store.json import strict_json
from trialrun._store.read import terminal_text
from trialrun._store.record import (
    Record,
    described_flags,
    left_out,
    no_such_metric,
    stored,
    whereabouts,
)
from trialrun._values.conversion import format_value, is_number
from trialrun._values.formatting import format_duration, format_short

_LISTED = 15


@click.command()
@options.run_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@options.dir_option
def show(run: str, as_json: bool, dir: str | None) -> None:
    """Describe a run.

    RUN is an id, a unique prefix, a name, a folder, `latest` or `best:STUDY`.
    """
    record = options.catalog(dir).get(run)
    if as_json:
        click.echo(strict_json(record.to_dict()))
    else:
        click.echo("\n".join(_describe(record)))


def _describe(record: Record) -> Iterator[str]:
    status = click.style(record.status, fg=COLOURS.get(record.status), bold=True)
    yield terminal_text.printable(" ".join(filter(None, [record.id, record.name]))) + f"  {status}"
    problem = record.error or record.reason
    if problem:
        yield from (f"  {terminal_text.printable(line)}" for line in problem.splitlines())
    yield from _section("", _facts(record))
    yield from _section("flags", described_flags(record))
    statistics = stored(record).get("statistics", {})
    yield from _section("metrics", {name: _metric(*each[:4]) for name, each in statistics.items()})
    yield from _section("where it is scored", _where_scored(record))
    media_counts = {name: len(items) for name, items in record.media().items()}
    yield from _section("media", media_counts, _LISTED)
    yield from _section("peaks", stored(record).get("peaks") or {})
    yield from _section("properties", record.properties)
    yield from _section("model", {k: v for k, v in record.model.items() if k != "summary"})
    for part in ("files", "plots"):
        doubts = {name: record.uncertain.get(name, "") for name in getattr(record, part)}
        yield from _section(part, doubts, _LISTED)
    missing = left_out(record)
    missing.pop(f"{record.dir.parent.name}/", None)  # the runs folder is always left out
    yield from _section("left out", missing, _LISTED)


def _where_scored(record: Record) -> dict[str, str]:
    """The metrics at the point where the run is scored, unless those are simply its last ones."""
    values = final_metrics(record)
    if "judged" not in stored(record):  # outside a study too, a library may keep an earlier model
        values |= {n: x for n, x in (stored(record).get("kept") or {}).items() if is_number(x)}
    if all(repr(value) == repr(record.metrics.get(name)) for name, value in values.items()):
        return {}
    return {name: f"{value:.6g}" for name, value in values.items()}


def _facts(record: Record) -> dict[str, Any]:
    git = record.git or {}
    summary = stored(record)
    commit = (git.get("commit") or "")[:10]
    if commit and git.get("dirty"):
        commit += " with changes"
    study = start = duration = context = None
    if record.study:
        study = f"{record.study}, trial {record.trial}"
    if record.start:
        start = f"{record.start.astimezone():%Y-%m-%d %H:%M:%S}"
    if record.duration is not None:
        duration = format_duration(record.duration)
    if len(record.context) > 1:
        context = ", ".join(f"{name} {value}" for name, value in record.context.items())
    scores = {"score": record.score}
    if "scores" in summary:
        scores = {f"score: {name}": each for name, each in summary["scores"].items()}
    attempt = record.attempt if record.attempt > 1 else None
    facts = {
        "script": record.script,
        "command": shlex.join(record.command),
        "study": study,
        **scores,
        "scored by": judged_by(record),
        "breaks": " and ".join(record.unmet),
        "start": start,
        "duration": duration,
        "exit code": record.exit_code or None,
        "attempt": attempt,
        "rerun of": summary.get("rerun_of"),
        "tags": ", ".join(record.tags),
        "note": record.note,
        "archived": record.archived or None,
        "git": commit,
        "host": record.host,
        "context": context,
        "isolation": summary.get("isolation"),
        "files": whereabouts(record),
        "dir": str(record.dir),
    }
    return {name: value for name, value in facts.items() if value not in (None, "")}


def _metric(last: float, least: float, greatest: float, count: int) -> str:
    text = f"{last:.6g}"
    if count > 1:
        text += f"  (min {format_short(least)}, max {format_short(greatest)}, {count} values)"
    return text


def _section(title: str, rows: Mapping[str, Any], most: int | None = None) -> Iterator[str]:
    if not rows:
        return
    yield ""
    if title:
        yield click.style(title, bold=True)
    names = list(rows)[:most]
    width = max(map(width_of, names))
    for name in names:
        gap = " " * (width - width_of(name))
        yield terminal_text.printable(f"  {name}{gap}  {format_value(rows[name])}").rstrip()
    if len(names) < len(rows):
        yield f"  and {len(rows) - len(names)} more"


@click.command()
@options.run_argument
@click.argument("metrics", nargs=-1)
@options.dir_option
def history(run: str, metrics: tuple[str, ...], dir: str | None) -> None:
    """Print a run's metrics as CSV, a row for each step."""
    from trialrun._store.catalog.tables import write_csv
    from trialrun._store.read.history import rows_by_step

    record = options.catalog(dir).get(run)
    for name in metrics:
        if name not in record.metrics:
            raise no_such_metric(record, name)
    write_csv(rows_by_step(record.dir, metrics or list(record.metrics)), sys.stdout)


@click.command()
@options.run_argument
@click.option("--raw", is_flag=True, help="Every byte, with redraws and escapes.")
@options.dir_option
def output(run: str, raw: bool, dir: str | None) -> None:
    """Print a run's console."""
    chunks = terminal_text.raw_output(options.catalog(dir).get(run).dir)
    if raw:
        sys.stdout.buffer.writelines(chunks)
    else:
        sys.stdout.writelines(terminal_text.folded(chunks, colours=sys.stdout.isatty()))


@click.command()
@options.runs_argument
@options.where_option
@options.dir_option
def diff(runs: tuple[str, ...], where: str | None, dir: str | None) -> None:
    """Show what differs between two runs.

    With one run, the other is the latest. With none, they are the latest two.
    """
    from trialrun._api import managing, reading

    pair: Sequence[Any] = runs
    if where is not None:
        pair = managing.chosen(runs, where, dir)[::-1]
    if len(pair) > 2 or (where is not None and len(pair) < 2):
        raise UsageError(f"diff takes two runs, got {len(pair)}. For more, use `trialrun compare`.")
    styles: dict[str, dict[str, Any]] = {
        r"(\+\+\+|---) |\w": {"bold": True},
        r"\+": {"fg": "green"},
        "-": {"fg": "red"},
        "@@": {"fg": "cyan"},
    }
    for line in str(reading.diff(*pair, dir=dir)).split("\n"):
        style = next((each for start, each in styles.items() if re.match(start, line)), {})
        click.echo(click.style(terminal_text.printable(line.expandtabs()), **style))
