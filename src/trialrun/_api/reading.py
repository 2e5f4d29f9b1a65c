"""Reading runs back."""

from collections.abc import Sequence

from trialrun._help import with_arguments
from trialrun._store.catalog.catalog import Catalog, RunRef
from trialrun._store.catalog.diff import Diff, compare
from trialrun._store.catalog.tables import Records
from trialrun._store.layout import StrPath, runs_root
from trialrun._store.record import Record


@with_arguments(
    limit="The most runs to return.", study="Only the trials of the study with this name."
)
def runs(
    where: str | None = None,
    sort: str | Sequence[str] | None = None,
    limit: int | None = None,
    *,
    study: str | None = None,
    archived: bool = False,
    dir: StrPath | None = None,
) -> Records:
    """The runs that match a query, newest first."""
    return Catalog(runs_root(dir)).select(where, sort, limit, study, archived)


@with_arguments()
def get(run: RunRef = "latest", *, dir: StrPath | None = None) -> Record:
    """The record of one run."""
    return Catalog(runs_root(dir)).get(run)


@with_arguments(
    old="A run, named as for `get`. By default, the one before the latest.",
    new="The run to compare it with. By default, the latest.",
)
def diff(
    old: RunRef | None = None, new: RunRef | None = None, *, dir: StrPath | None = None
) -> Diff:
    """What differs between two runs."""
    catalog = Catalog(runs_root(dir))
    if old is None:
        old = catalog.latest(2)[1]
    if new is None:
        new = "latest"
    return compare(catalog.get(old), catalog.get(new))
