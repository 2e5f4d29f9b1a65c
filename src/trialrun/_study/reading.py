"""A stored study as a `Search`, for those who only look: summaries and pages."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from trialrun._errors import UsageError
from trialrun._space.domains import domain_from_json
from trialrun._space.search import Search, Trial
from trialrun._store.record import Record
from trialrun._store.studies import StudyFolder, sign_of
from trialrun._study.results import read_result


def read_search(folder: StudyFolder, records: Iterable[Record]) -> Search:
    """A trial for each record that has ended, repeats included, under its own number."""
    settings = folder.settings()
    search = Search(sign=sign_of(settings), score=settings.get("score", "last"))
    with suppress(UsageError, KeyError, TypeError, AttributeError):
        stored = folder.notes()["space"]
        search.space = {name: domain_from_json(domain) for name, domain in stored.items()}
    for record in records:
        if record.status in ("completed", "pruned", "failed"):
            with suppress(OSError):
                result = read_result(record.dir, settings["objective"])
                flags = {name: each for name, each in result.flags.items() if name in search.space}
                search.add(
                    Trial(record.trial or 0, flags, record.status, record.score, *result[1:])
                )
    return search
