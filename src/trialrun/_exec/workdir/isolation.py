"""Giving each of a command's trials a private folder, by the best means that the system allows."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from trialrun._capture.files.files import FileRules, file_system_now
from trialrun._exec.job import Job
from trialrun._exec.job_spec import JobServer, JobSpec, ReaperSetup
from trialrun._exec.supervision.event_loop import run_until_exit
from trialrun._exec.supervision.job_process import JobProcess, Starter
from trialrun._exec.targets.target import Target
from trialrun._exec.workdir.folders.changes import TREE, Changes
from trialrun._exec.workdir.folders.copied import CopiedFolder
from trialrun._exec.workdir.folders.folder import Workdir
from trialrun._exec.workdir.folders.overlaid import OverlaidFolder
from trialrun._exec.workdir.folders.restoring import hide, restore, supply
from trialrun._exec.workdir.folders.scratch import Scratch, discard
from trialrun._exec.workdir.folders.tree import Tree
from trialrun._exec.workdir.guard.ledger import Ledger, LedgerRules
from trialrun._exec.workdir.guard.write_guard import GuardRules
from trialrun._exec.workdir.outputs.collecting import TENTATIVE, collect, home_of, recover
from trialrun._exec.workdir.outputs.downloads import Downloads
from trialrun._exec.workdir.outputs.sharing import Adoption
from trialrun._exec.workdir.outside.files import OutsideFiles
from trialrun._exec.workdir.outside.unseen import UnseenWrites
from trialrun._exec.workdir.outside.watch import HeldWrites, WriteWatch
from trialrun._exec.workdir.plan.project import Project
from trialrun._lifecycle import Ending
from trialrun._log import logger
from trialrun._store import layout
from trialrun._store.files.outputs import Outputs
from trialrun._store.files.written import stamp_at
from trialrun._store.write.attempt import Attempt, delete_folder
from trialrun._values.formatting import some

if TYPE_CHECKING:  # it imports ctypes, which is slow
    from trialrun._exec.workdir.mounts.overlay import Mounts

_MOST_LOGGED = 100
_REMEDY = "Write to a relative path or to tr.run_dir(), or give --share PATH, or --in-place."


class Isolation:
    def __init__(self, project: Project, starter: Starter | None = None) -> None:
        self.project, self._starter = project, starter
        self.hidden: list[str] = []  # what earlier runs left, and no trial may start from
        self._lock = threading.RLock()
        self._open: dict[Workdir, Attempt] = {}
        self._adoptions: dict[Workdir, Adoption] = {}
        self._outside: dict[Workdir, OutsideFiles] = {}
        self._overlay: bool | None = None  # `None` until it has been tested
        self._scratch = Scratch(project.runs)
        self._watch: WriteWatch = HeldWrites()
        self._spares: list[Tree] = []
        self._downloads: Downloads | None = None
        self._ledger, self._is_parallel = "", False

    @contextmanager
    def for_search(self) -> Iterator[None]:
        """Meanwhile, later trials get what earlier ones downloaded, and their copies."""
        project, store = self.project, self._scratch.path / "downloads"
        self._downloads = Downloads(store, project.cwd, project.runs)
        try:
            yield
        finally:
            self._scratch.close()

    def join_study(self, study: str, is_parallel: bool) -> None:
        """Trials then know what the study's others wrote outside, in any command."""
        folder = Path(self.project.runs, layout.CACHE, "outside")
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            self._ledger, self._is_parallel = str(folder / study), is_parallel
        ledger = Ledger(LedgerRules(self._ledger, 0), f"{self.project.runs}/-")
        for path in ledger.left_by_others():  # they may have been read since an earlier command
            ledger.leave(path)

    def use_ledger(self, path: str) -> None:
        """For a trial on another machine, which is sent what the study's others wrote outside."""
        self._ledger = path

    def ledger_for(self, workdir: Workdir, attempt: Attempt, is_trial: bool) -> LedgerRules:
        began = (attempt.dir / layout.HEADER).stat().st_mtime_ns
        if attempt.number == 1:
            began = file_system_now(workdir.home)
        path = self._ledger or f"{workdir.home}/ledger"
        return LedgerRules(path, began, is_trial, self._is_parallel)

    def outside(self, workdir: Workdir, job: Job, rules: GuardRules) -> OutsideFiles:
        def on_input(path: str) -> None:
            if self._downloads is not None:
                self._downloads.add_data_folder(path)

        varied = job.client.varied_flags
        outside = OutsideFiles(workdir, job.attempt, rules, self._watch, on_input, varied)
        with self._lock:
            self._outside[workdir] = outside
        outside.begin()
        return outside

    def create(self, home: Path, temporary: str) -> Workdir:
        """`temporary` is a folder of the job's own, outside the runs folder."""
        with self._lock:
            if self._overlay is None:
                self._try_the_kernel(home)
                if not self.project.is_watched:
                    self._watch = UnseenWrites(self.project, self._scratch)
        if self._overlay and self.project.suits_overlay():
            return OverlaidFolder(self.project, home, temporary)
        with self._lock:
            spare = self._spares.pop() if self._spares else None
        return CopiedFolder(self.project, home, temporary, spare)

    @contextmanager
    def reporting_writes(self, workdir: Workdir) -> Iterator[None]:
        """For a script that is run only to learn its flags, which is not worth a copy of data."""
        before = self._watch.stamps_behind(workdir)
        yield
        changed = [path for path, stamp in before.items() if stamp_at(path) != stamp]
        if changed:
            logger.warning(
                f"{some(changed)} changed while the script ran as far as its parser. This system "
                "cannot keep native code or another program from writing there, and there is no "
                "copy. If the script did that, have it parse its arguments first."
            )

    def open(self, job: Job, temporary: str) -> Workdir:
        attempt = job.attempt
        recover(attempt)
        self.adopt()
        home = home_of(attempt)
        try:
            workdir = self.create(home, temporary)
            hidden, is_tentative = job.client.hidden_paths()
            hide(workdir, [*self.hidden, *hidden])
            if hidden:
                attempt.log.set(hidden=hidden[:_MOST_LOGGED])
            if is_tentative:
                (home / TENTATIVE).touch()
            if attempt.number > 1:
                restore(workdir, Outputs(attempt.dir))
            if self._downloads is not None:
                self._scratch.make()
                downloads = self._downloads.give(job)
                if downloads:
                    supply(workdir, downloads)
                    attempt.log.set(downloads=sorted(downloads)[:_MOST_LOGGED])
            workdir.baseline.save(home)
        except OSError as error:
            delete_folder(home)
            raise layout.unwritable(home, error) from None
        attempt.log.set(isolation=workdir.means + self._watch.label)
        with self._lock:
            self._open[workdir], self._adoptions[workdir] = attempt, Adoption()
        return workdir

    def begin(
        self, process: JobProcess, workdir: Workdir, target: Target, rules: GuardRules
    ) -> JobSpec:
        """Send the private folder's setup to the process's reaper, and return the job's spec."""
        zones = workdir.zones()
        zones[str(self._scratch.path)] = "protected"
        rules = rules._replace(zones=zones, general=self.project.general)
        mounts = workdir.mounts([process.folder, *filter(None, [rules.run])])
        guarded = rules if self.project.is_watched else None
        process.begin(ReaperSetup(rules.successor, mounts, guarded))
        moved = target.moved(workdir.place, workdir.tree + self.project.cwd)
        return JobSpec(moved, rules, workdir.view())

    def close(self, workdir: Workdir, job: Job, ending: Ending, rules: FileRules) -> str | None:
        """Record the trial's files. If its result cannot stand, return the reason instead."""
        with self._lock:
            attempt = self._open.pop(workdir)
            adoption, outside = self._adoptions.pop(workdir), self._outside.pop(workdir, None)
        if outside:
            outside.put_back()
        if attempt.log.is_superseded():
            return None
        if outside and ending.has_trained:
            outside.vouch()
        try:
            changes = workdir.changes()
            self._publish(workdir, adoption, changes)
            flows = outside.flows(changes.files) if outside else {}
            reason = self._settle(workdir, job, ending, changes, flows)
            if reason:
                delete_folder(attempt.dir / layout.FILES)  # the next attempt must not resume
            else:
                collect(attempt, workdir.baseline, rules, changes)
        except OSError as error:
            logger.warning(
                f"could not move the files of run {attempt.dir.name} into its record ({error}). "
                f"They are in {workdir.home}.",
                topic="files",
                scope=attempt.log,
            )
            return None
        self._release(workdir, changes)
        if self._downloads is None:  # no further run follows
            self._scratch.close()
        return reason

    def refusal(self, paths: list[str]) -> str:
        return (
            f"a write to {some(paths)} was refused: a trial leaves your files alone, and could not "
            f"be given a private copy under that path. {_REMEDY}"
        )

    def adopt(self) -> None:
        """Add to the project the files that running trials have created under shared paths."""
        if not os.path.isdir(self.project.cwd):  # a node that does not have the project
            return
        with self._lock:
            for workdir, attempt in self._open.items():
                with logger.guard("the shared paths", attempt.log):
                    self._adoptions[workdir].withdraw()
                    for path in self.project.shared:
                        private = workdir.private(path)
                        if os.path.realpath(private) == private:
                            self._adoptions[workdir].adopt(private, path)

    def first_runs_alone(self, has_reported: bool) -> bool:
        """Whether other trials should wait for the first, which may have to make a shared path."""
        missing = [path for path in self.project.asked if not os.path.lexists(path)]
        if not has_reported:
            return bool(missing)
        with self._lock:
            made = (os.path.lexists(each.private(path)) for each in self._open for path in missing)
            return not all(made)

    def _release(self, workdir: Workdir, changes: Changes) -> None:
        """Delete a private folder whose files are recorded. A search keeps its copies."""
        if self._downloads is not None:
            with suppress(OSError):
                spare = workdir.keep_for_next_trial(changes, self._scratch.path)
                if spare is not None:
                    with self._lock:
                        self._spares.append(spare)
        discard(workdir.home)

    def _settle(
        self,
        workdir: Workdir,
        job: Job,
        ending: Ending,
        changes: Changes,
        flows: dict[str, set[str]],
    ) -> str | None:
        if self._downloads is None:
            return None
        path_of, home = workdir.baseline.path_of, workdir.home
        outputs = changes.files.keys() - self.project.frozen.keys()
        wrote = {path_of(real): changes.files[real] for real in outputs}
        supplied = workdir.supplied.items()
        gone = [path for key, path in supplied if not os.path.lexists(f"{home}/{key}")]
        self._downloads.add_flows({path_of(real): flows[real] for real in outputs & flows.keys()})
        return self._downloads.settle(job, ending, wrote, gone)

    def _publish(self, workdir: Workdir, adoption: Adoption, changes: Changes) -> None:
        project = self.project
        if not os.path.isdir(project.cwd):  # a node that does not have the project
            return
        with self._lock:
            adoption.withdraw()
            for real in filter(project.is_shared, list(changes.files)):
                was_linked = TREE + real in workdir.baseline.stamps and real not in project.frozen
                if adoption.publish(changes.files[real], real, was_linked):
                    del changes.files[real]
                else:
                    logger.warning(
                        f"{real} is shared, and several trials made it at once. The project has "
                        "the first one's; each of the others is in its trial's record.",
                        topic=real,
                        scope=self,
                    )
            for real in filter(project.is_shared, changes.folders):
                os.makedirs(real, exist_ok=True)

    def _try_the_kernel(self, home: Path) -> None:
        """Test overlay and seccomp support by using them: too many settings can forbid either."""
        self._overlay = self.project.is_watched = False
        if sys.platform != "linux":
            return
        mounts = None
        with suppress(OSError):
            if self.project.suits_overlay():
                mounts = OverlaidFolder(self.project, home, str(home)).mounts([])
        if mounts and self._works(mounts, GuardRules()):
            self._overlay = self.project.is_watched = True
        elif self._works(None, GuardRules()):
            self.project.is_watched = True
        elif mounts and self._works(mounts, None):
            self._overlay = True
        delete_folder(home)

    def _works(self, mounts: "Mounts | None", rules: GuardRules | None) -> bool:
        with JobProcess(True, {}, self._starter) as process:
            process.begin(ReaperSetup("", mounts, rules, check=True))
            return run_until_exit(process, JobServer(), lambda *_: None, lambda: None) == 0
