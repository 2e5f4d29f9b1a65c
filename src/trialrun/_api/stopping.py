"""Stopping runs and studies through their folders."""

import time
from pathlib import Path

from trialrun._api.managing import Dir, Runs, chosen
from trialrun._errors import UsageError
from trialrun._help import with_arguments
from trialrun._status import Status
from trialrun._store import layout
from trialrun._store.catalog.catalog import Catalog
from trialrun._store.catalog.tables import Records
from trialrun._store.record import Record
from trialrun._store.studies import STOPPED, StudyFolder
from trialrun._store.write.stop_requests import StopRequest, request_stop
from trialrun._study.reporting.state import state_of

_ABOUT_TO_START = 0.3  # seconds in which a trial that was already chosen gets its folder


@with_arguments(study="The name of a study to stop, with its running trials.")
def stop(runs: Runs = None, *, study: str | None = None, dir: Dir = None) -> Records:
    """Ask runs, or a whole study, to end as on a first Ctrl-C. Returns the runs that were asked.

    It does not wait for them. A stopped trial's study goes on, and does not resume that trial.
    """
    if (runs is None) == (study is None):
        raise UsageError("name either a run, such as `latest`, or a study with --study NAME.")
    if study is not None:
        return _stop_study(layout.runs_root(dir), study)
    records = chosen(runs, None, dir)
    running = _ask(records, StopRequest(STOPPED, is_final=True))
    if not running:
        found = ", ".join(f"{record.id} is {record.status}" for record in records[:3])
        raise UsageError(f"only a running run can be stopped, and {found}.")
    return running


def _stop_study(root: Path, name: str) -> Records:
    folder = StudyFolder(root, name)
    if not state_of(folder, Catalog(root).trials(name)).is_running:
        raise UsageError(f"study {name!r} is not running. `trialrun studies` lists them all.")
    folder.request_stop()
    time.sleep(_ABOUT_TO_START)
    return _ask(Catalog(root).trials(name), StopRequest("its study was stopped", is_final=False))


def _ask(records: list[Record], request: StopRequest) -> Records:
    running = [record for record in records if record.status == Status.RUNNING]
    for record in running:
        request_stop(record.dir, record.attempt, request)
    return Records(running)
