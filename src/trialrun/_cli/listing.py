"""`ls` and `studies`."""

import re
import shlex
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from trialrun._cli import options
from trialrun._cli.text_table import GAP, clip, print_table, terminal_width, width_of
from trialrun._errors import UsageError
from trialrun._log import logger
from trialrun._search.objective import Objective
from trialrun._status import Status
from trialrun._store.catalog.catalog import Catalog, check_limit
from trialrun._store.catalog.judged import result_scope
from trialrun._store.catalog.query import Names, value_getter
from trialrun._store.catalog.ranking import front_of, ranking
from trialrun._store.catalog.tables import Records, table, write_csv
from trialrun._store.json import strict_json
from trialrun._store.record import Record, given_first, stored
from trialrun._store.studies import StudyFolder
from trialrun._values.conversion import identity, split
from trialrun._values.formatting import format_duration, format_short

SCREENFUL = 50
MOST_COLUMNS = 40
_LONGEST = 32

Getter = Callable[[Record], Any]


@click.command()
@options.where_option
@options.shared("--sort", multiple=True, metavar="KEY")
@click.option("--limit", type=int, metavar="N", help=f"[default: all; {SCREENFUL} on a terminal]")
@click.option("--study", metavar="NAME", help="Its trials.", shell_complete=options.complete_study)
@click.option("--front", is_flag=True, help="Only trials that no other of their study beats.")
@click.option("--columns", metavar="A,B,...", help="Columns to show, such as lr,min(val_loss).")
@click.option("--all", "everything", is_flag=True, help="Every row and column.")
@options.shared("--archived", is_flag=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@options.dir_option
def ls(columns: str | None, everything: bool, as_json: bool, as_csv: bool, **query: Any) -> None:
    """List runs, newest first, with the columns that differ."""
    if as_json and (as_csv or columns):
        raise UsageError("--json prints whole records. Leave out --csv and --columns.")
    catalog = options.catalog(query.pop("dir"))
    width = None
    if not (everything or as_json or as_csv):
        width = terminal_width()
    is_screenful = width is not None and query["limit"] is None
    if is_screenful:
        query["limit"] = SCREENFUL
    if query.pop("front"):
        records, count = _front(catalog, **query)
        studies_with_front = _studies_of(records)
    else:
        records, count = catalog.first(**query)
        studies_with_front = _studies_of(r for r in records if "scores" in stored(r))
    _explain_repeats(catalog, studies_with_front)
    if as_json:
        click.echo(strict_json([record.to_dict() for record in records]))
        return
    wanted = _wanted_columns(catalog, columns, query["sort"])
    if as_csv and columns:
        rows = ([get(record) for get in wanted.values()] for record in records)
        write_csv([list(wanted), *rows], sys.stdout)
        return
    if as_csv:
        write_csv(table(records), sys.stdout)
        return
    if not records:
        missing = "runs yet" if catalog.names.is_empty else "run matches"
        logger.info(f"no {missing} in {catalog.root}.")
        return
    needed_most = re.findall(r"[\w/@.]+", query["where"] or "")
    if width:
        for study in _studies_of(records):
            objectives = _objective(catalog.root, study).names
            scores = [f"scores.{name}" for name in objectives]
            needed_most += [*objectives, *scores, "front", "unmet"]
    optional = {}
    if not columns:
        optional = _differing(records, everything)
        multi_objective = _studies_of(r for r in records if "scores" in stored(r))
        if multi_objective:
            optional = _with_front(optional, records, _on_front(catalog, multi_objective))
    _print_runs(records, wanted, optional, width, needed_most)
    if is_screenful and count > SCREENFUL:
        logger.info(f"{count - SCREENFUL} more runs: give --limit or --all.")
    for record in records:
        if record.status == Status.DAMAGED:
            logger.warning(f"{record.error}")


def _studies_of(records: Iterable[Record]) -> set[str]:
    return {record.study for record in records if record.study}


def _wanted_columns(
    catalog: Catalog, columns: str | None, sort: Iterable[str]
) -> dict[str, Getter]:
    """The id, the columns that were asked for, and those that the rows are sorted by."""
    asked = [key for key in split(columns or "") if key]
    asked += [key.lstrip("-") for key in sort]
    wanted = {"id": value_getter("run", "id")}
    for key in asked:
        wanted[key] = catalog.names.expression(key, "column")
    return wanted


def _on_front(catalog: Catalog, studies: Iterable[str]) -> set[Record]:
    objectives = {name: _objective(catalog.root, name) for name in studies}
    fronts = (front_of(catalog.trials(name), each) for name, each in objectives.items())
    return {result.record for front in fronts for result in front}


def _explain_repeats(catalog: Catalog, studies: Iterable[str]) -> None:
    for name in sorted(studies):
        repeats = _objective(catalog.root, name).repeats
        if repeats > 1:
            logger.info(
                f"the front of {name} is of the means of {repeats} runs, but a row has one run's "
                f"values. For the means: trialrun studies {shlex.quote(name)}"
            )


def _front(catalog: Catalog, limit: int | None, **query: Any) -> tuple[Records, int]:
    check_limit(limit)
    matching = catalog.select(**query)
    front = _on_front(catalog, _studies_of(matching))
    records = Records(record for record in matching if record in front)
    return records[:limit], len(records)


def _with_front(
    getters: dict[str, Getter], records: Sequence[Record], front: set[Record]
) -> dict[str, Getter]:
    """Marks the front. An objective's score has its own column where it is not the last value."""

    def front_mark(record: Record) -> str:
        if record in front:
            return "*"
        return ""

    first = {"status": getters["status"], "front": front_mark}
    for name in dict.fromkeys(name for record in records for name in record.scores):
        last, score = value_getter("metrics", name), value_getter("scores", name)
        differs = any(repr(score(r)) != repr(last(r)) for r in records if name in r.scores)
        if differs:
            first[f"scores.{name}"] = score
        else:
            first[name] = last
    return first | {name: get for name, get in getters.items() if name not in (*first, "score")}


def _differing(records: Sequence[Record], everything: bool) -> dict[str, Getter]:
    """Getters for the columns that differ, in display order. Stops early at `MOST_COLUMNS`."""
    names = Names(records)
    names.scopes["run"] = dict.fromkeys(
        ("name", "script", "study", "trial", "score", "unmet", "tags")
    )
    names.scopes["flags"] = dict.fromkeys((*given_first(records[0]), *names.scopes["flags"]))
    found: dict[str, Getter] = {"status": value_getter("run", "status")}
    for scope, each in names.scopes.items():
        shows_alike = len(records) == 1 or everything or scope == "metrics"
        limit = len(found) + MOST_COLUMNS // 2
        for name in each:
            shown = scope
            if scope == "metrics":
                shown = result_scope(records, name)
            get = value_getter(shown, name)
            first = identity(get(records[0]))
            is_filled = first not in (None, ())
            if (shows_alike and is_filled) or any(identity(get(r)) != first for r in records):
                found[names.label(shown, name)] = get
            if len(found) >= limit and not everything:
                break
    found["start"] = _start
    found["duration"] = _duration
    return found


def _start(record: Record) -> str | None:
    if record.start is None:
        return None
    return f"{record.start.astimezone():%m-%d %H:%M}"


def _duration(record: Record) -> str | None:
    if record.duration is None:
        return None
    return format_duration(record.duration)


def _print_runs(
    records: Sequence[Record],
    wanted: dict[str, Getter],
    optional: dict[str, Getter],
    width: int | None,
    needed_most: Sequence[str],
) -> None:
    getters = {"id": wanted["id"]} | optional
    for name, get in wanted.items():
        getters.setdefault(name, get)
    cells = {name: [_cell(get(record)) for record in records] for name, get in getters.items()}
    if width is not None:
        sure = {*wanted, "status", "score", *needed_most}
        judged = [name for name in cells if re.match(r"(scores\.)?(val|eval|test)", name)][:2]
        room = width + len(GAP)
        for name in sorted(cells, key=lambda name: (name not in sure, name not in judged)):
            needed = max(map(width_of, [name, *cells[name]])) + len(GAP)
            if needed <= room or name in wanted:
                room -= needed
            else:
                del cells[name]
    print_table(list(cells), list(zip(*cells.values(), strict=True)))
    hidden = [name for name in getters if name not in cells]
    if hidden:
        logger.info(f"no room for {clip(', '.join(hidden), 120)}: give --columns or --all.")


def _objective(root: Path, study: str) -> Objective:
    with suppress(UsageError):  # a damaged run may hold a name that no study can have
        return StudyFolder(root, study).objective()
    return Objective()


def _cell(value: Any) -> str:
    if value is None or value == []:
        return ""
    return clip(format_short(value), _LONGEST)


@click.command()
@click.argument("name", required=False, shell_complete=options.complete_study)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@options.dir_option
def studies(name: str | None, as_json: bool, dir: str | None) -> None:
    """List studies, or sum one up."""
    if name is not None and not as_json:
        from trialrun._api.study import Study

        click.echo(Study(name, dir=dir).summary())
        return
    catalog = options.catalog(dir)
    names = catalog.studies() if name is None else [name]
    found = [_study_row(catalog, study, as_json) for study in names]
    if as_json:
        click.echo(strict_json(found))
    elif found:
        for each in found:
            each["statuses"] = ", ".join(f"{n} {status}" for status, n in each["statuses"].items())
        rows = [["" if x is None else format_short(x) for x in each.values()] for each in found]
        print_table(list(found[0]), rows, longest=60)
    else:
        logger.info(f"no studies yet in {catalog.root}. Begin one with `trialrun tune`.")


def _study_row(catalog: Catalog, study: str, as_json: bool) -> dict[str, Any]:
    trials = catalog.select(study=study)
    objective = _objective(catalog.root, study)
    row: dict[str, Any] = {
        "name": study,
        "objective": objective.metric,
        "direction": None,
        "trials": len(trials),
        "statuses": dict(Counter(trial.status for trial in trials)),
        "score": None,
        "best": None,
    }
    if objective.metric:
        row["direction"] = objective.direction
    ranked = ranking(trials, objective)
    if ranked:
        score, best = ranked[0]
        row |= {"score": score, "best": best.id}
    if as_json:
        row["objectives"] = {each.name: each.direction for each in objective.each if each.metric}
        row["front"] = [result.record.id for result in front_of(trials, objective)]
    elif objective.further:
        row["objective"] = ", ".join(objective.names)
        row["direction"] = ", ".join(each.direction for each in objective.each)
    return row
