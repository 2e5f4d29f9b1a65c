"""Finding runs in a runs folder."""

import gc
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any

from trialrun._errors import UsageError, nearest, suggest
from trialrun._search.objective import Objective
from trialrun._store import layout
from trialrun._store.catalog.index import Index, Progress
from trialrun._store.catalog.merged_studies import separated
from trialrun._store.catalog.query import Names, Query, select
from trialrun._store.catalog.ranking import ranking
from trialrun._store.catalog.tables import Records
from trialrun._store.read.summary import Summary
from trialrun._store.record import Record, read_record, stored
from trialrun._store.studies import StudyFolder, study_names
from trialrun._store.study_names import NO_ID, StudyNames

RunRef = str | layout.StrPath | Record


class Catalog:
    """A snapshot of the runs in a runs folder."""

    def __init__(self, root: Path, progress: Progress = iter) -> None:
        self.root = root
        self._progress = progress

    @cached_property
    def everything(self) -> list[Record]:
        """All runs, newest first, including archived ones."""
        collecting = gc.isenabled()
        root = str(self.root)
        gc.disable()  # it would walk all the summaries again and again, and find nothing to free
        try:
            with self._index() as found:
                summaries = found.summaries()
            labelled = self._studies.labelled
            apart = separated(self.root, summaries.values())
            records = []
            for name, each in summaries.items():
                label = apart.get(each["id"])
                if label:
                    summary = each | {"study": label}
                else:
                    summary = labelled(each)
                records.append(Record(f"{root}/{name}", summary))
        finally:
            if collecting:
                gc.enable()
        return newest_first(records)

    @cached_property
    def _studies(self) -> StudyNames:
        return StudyNames(self.root)

    @cached_property
    def names(self) -> Names:
        return Names(self.everything)

    def select(
        self,
        where: str | None = None,
        sort: str | Sequence[str] | None = None,
        limit: int | None = None,
        study: str | None = None,
        archived: bool = False,
    ) -> Records:
        return self.first(where, sort, limit, study, archived)[0]

    def first(
        self,
        where: str | None,
        sort: str | Sequence[str] | None,
        limit: int | None,
        study: str | None,
        archived: bool,
    ) -> tuple[Records, int]:
        """The first `limit` runs that match, and how many match in all."""
        check_limit(limit)
        if limit is not None and "everything" not in vars(self):
            key = None if study is None else self._studies.find(study)
            if study is None or key:
                indexed_as = str(key) if key else None
                found = self._first_by_index(where, sort, limit, indexed_as, archived)
                if not self._may_be_merged(found[0], f"{where} {sort}"):
                    return found
        records = self.everything if study is None else self.trials(study)
        chosen = [record for record in records if record.archived == archived]
        if where is not None or sort:
            names = self.names if study is None else Names(records)
            chosen = select(chosen, names, where, sort)
        return Records(chosen[:limit]), len(chosen)

    def _may_be_merged(self, found: Records, query: str) -> bool:
        """Whether a study without an id is involved. It takes every run to tell those apart."""
        if "study" in query:
            return any(key.id == NO_ID for key in self._studies.all())
        return any(each.study and "study_id" not in stored(each) for each in found)

    def _first_by_index(
        self, where: Any, sort: Any, limit: int, study: str | None, archived: bool
    ) -> tuple[Records, int]:
        """Read only the parts of each run that the query names, and load only those to return."""
        top = f"{self.root}/"
        labelled = self._studies.labelled

        def ordered(runs: Iterator[tuple[str, Summary]]) -> list[str]:
            records = ((folder, Record(top + folder, labelled(each))) for folder, each in runs)
            rows: list[tuple[Any, ...]] = [
                (folder, *query.values(record), stored(record).get("start") or 0)
                for folder, record in records
                if query.matches(record)
            ]
            rows.sort(key=itemgetter(-1), reverse=True)
            return [row[0] for row in query.sorted(rows)]

        with self._index() as found:
            names = self.names = Names.of_summaries(found.names(None))
            if study is not None:
                names = Names.of_summaries(found.names(study))
            query = Query(names, where, sort)
            parts = [("start",), *query.parts]
            if ("study",) in parts:
                parts.append(("study_id",))
            folders = found.scan(parts, study, archived, ordered)
            shown = folders[:limit]
            summaries = found.summaries(shown)
        shown = [name for name in shown if name in summaries]
        records = (Record(self.root / name, labelled(summaries[name])) for name in shown)
        return Records(records), len(folders)

    @contextmanager
    def _index(self, only: str | None = None) -> Iterator[Index]:
        try:
            with Index(self.root, self._progress, only) as found:
                yield found
        except OSError as error:
            raise UsageError(f"cannot read {self.root}: {error.strerror}.") from None

    def trials(self, study: str) -> list[Record]:
        everything = self.everything
        key = self._studies.find(study)
        label = self._studies.label(key) if key else study
        records = [record for record in everything if record.study == label]
        if not records and not StudyFolder(self.root, study).exists():
            known = suggest(study, self.studies(), "studies")
            raise UsageError(f"there is no study {study!r} in {self.root}. {known}")
        return records

    def studies(self) -> list[str]:
        named = {record.study for record in self.everything if record.study}
        return sorted(named.union(study_names(self.root)))

    def get(self, ref: RunRef) -> Record:
        """By id, unique prefix, name (its newest run), folder, `latest` or `best:STUDY`."""
        if isinstance(ref, Record):
            return read_record(ref.dir)
        text = str(ref)
        if layout.RUN_ID.fullmatch(text):
            with self._index(only=text) as found:
                summary = found.summaries([text]).get(text)
                if summary:
                    return Record(self.root / text, self._studies.labelled(summary))
        if text == "latest":
            return self.latest(1)[0]
        if text.startswith("best:"):
            return self._best(text.removeprefix("best:"))
        matches = [record for record in self.everything if record.id == text]
        if not matches:
            matches = [record for record in self.everything if record.name == text]
        if matches:
            return min(matches, key=lambda record: record.archived)
        if text and layout.is_run(Path(text)):
            return read_record(Path(text).absolute())
        return self._by_prefix(text)

    def latest(self, count: int) -> list[Record]:
        records = list(self.select(limit=count))
        if len(records) < count:
            how_many = "is only one run" if records else "are no runs"
            raise UsageError(
                f"there {how_many} in {self.root}. "
                "Record one with `trialrun run SCRIPT`, or name another folder with --dir."
            )
        return records

    def _best(self, study: str) -> Record:
        trials = self.trials(study)
        if trials and not StudyFolder(self.root, study).exists():
            raise UsageError(
                f"study {study!r} has lost its settings, as in a merge of runs folders, so its "
                f"best is not known. See `trialrun ls --study {shlex.quote(study)} --sort score`."
            )
        ranked = ranking(trials, Objective.from_settings(StudyFolder(self.root, study).settings()))
        if not ranked:
            problem = f"study {study!r} has no completed trial with a finite score"
            if any(trial.unmet for trial in trials):
                problem += " that meets its requirement"
            raise UsageError(f"{problem}. See `trialrun ls --study {study}`.")
        return ranked[0][1]

    def _by_prefix(self, text: str) -> Record:
        matches = [record for record in self.everything if text and record.id.startswith(text)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            ids = ", ".join(record.id for record in matches[:8])
            raise UsageError(f"{text!r} starts {len(matches)} ids ({ids}). Give more of it.")
        close = nearest(text, {record.name for record in self.everything if record.name})
        hint = f"Did you mean {close!r}? " if close else ""
        raise UsageError(
            f"there is no run {text!r} in {self.root}. {hint}"
            "Give an id, a name, a folder, `latest` or `best:STUDY`; `trialrun ls` lists them."
        )


def check_limit(limit: int | None) -> None:
    if limit is not None and limit < 0:
        raise UsageError(f"limit is a count of runs, got {limit}.")


def newest_first(records: Iterable[Record]) -> list[Record]:
    return sorted(records, key=lambda record: stored(record).get("start") or 0, reverse=True)
