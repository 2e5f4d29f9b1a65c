"""In the process that writes a file: noting what its code shows of the file's origin."""

import os

from trialrun._capture import hidden
from trialrun._capture.dependence import is_downloading, of_write
from trialrun._capture.journal import Journal
from trialrun._capture.used_so_far import flags_used
from trialrun._capture.writes import WRITES, Change
from trialrun._exec.workdir.ledger import Ledger, Mark
from trialrun._flags.flag import canonical
from trialrun._run import active


def before_change(
    path: str, change: Change, is_outside: bool, ledger: Ledger, journal: Journal
) -> None:
    if is_outside:
        path = os.path.realpath(path)
        if hidden.entry_name(path) is not None:
            if not hidden.is_the_projects(path):
                return
            ledger.claim(path)
        if change in WRITES and is_downloading():
            ledger.note(Mark.DOWNLOADS, path)
    run = active.current()
    is_new = change in WRITES and not (change is Change.EDIT and os.path.lexists(path))
    if run is None or not (ledger.is_trial and is_new):
        return
    with run.log.warn.guard("what its files depend on"):
        flags = list(map(canonical, run.resolver.received))
        found = of_write(flags)
        for name in found.flags:
            journal.note("flows", f"{name} {path}")
        if is_outside and not found.is_vague:
            journal.note("traced", path)
            for name in flags_used(flags):
                journal.note("after", f"{name} {path}")
