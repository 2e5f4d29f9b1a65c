"""Supervising a trial on a Ray node, and mirroring its folder back to the coordinator."""

import os
import queue
import sys
import tempfile
import threading
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._capture.snapshot.environment import describe_python
from trialrun._capture.snapshot.snapshot import Snapshot
from trialrun._capture.snapshot.source import is_private
from trialrun._exec.config import ExecConfig
from trialrun._exec.forking.forkserver import ForkServer
from trialrun._exec.job import Job
from trialrun._exec.process_worker import ProcessWorker
from trialrun._exec.ray.relay import LedgerFile, Records, by_disk, is_by
from trialrun._exec.targets.target import Target
from trialrun._exec.workdir.isolation import Isolation
from trialrun._exec.workdir.plan.copies import CopyBudget, CopyPlan
from trialrun._exec.workdir.plan.project import Project
from trialrun._run.channel import Caller, RemoteClient, RunSpec
from trialrun._run.outcome import Outcome, outcome_of
from trialrun._store import layout, liveness
from trialrun._store.masking.secrets import Secrets
from trialrun._store.write.attempt import Attempt, delete_folder
from trialrun._store.write.sync import Chunk, FolderSync

Request = tuple[str, tuple[Any, ...]]  # a method of `TrialClient`, and its arguments
SENT_BYTES = 64 * 2**20  # of small files, beside the source


class ProjectBundle(NamedTuple):
    """The parts of a project that are sent to the nodes."""

    target: Target
    config: ExecConfig
    root: Path
    files: dict[Path, bytes]  # the source, and other small files
    folders: list[str]


class TrialNews(NamedTuple):
    chunks: list[Chunk]  # the changes to its folder
    ledger: Records  # what it has written outside
    request: Request | None
    outcome: Outcome | None  # once it has ended


def bundle_project(target: Target, config: ExecConfig, snapshot: Snapshot) -> ProjectBundle:
    """Bundle the source and small files. Larger files must be on each node at the same path."""
    root = snapshot.root
    files = {root / path: data for path, data in snapshot.originals.items()}
    shared = {os.path.normpath(root / path) for path in config.share}
    entered = (str(path.parent) for path in files)

    def skip(path: str) -> bool:
        return path in shared or Path(path) in files or path.endswith("/.git")

    budget = CopyBudget(entries=5_000, bytes=SENT_BYTES)
    plan = CopyPlan([str(root)], str(root), entered, skip, budget)
    for path in map(Path, (*plan.copies, *plan.own_links)):
        with suppress(OSError):
            hidden = any(part[0] == "." for part in path.relative_to(root).parts[:-1])
            if not hidden and path.stat().st_size <= SENT_BYTES and not is_private(path.name):
                files[path] = path.read_bytes()
    return ProjectBundle(target.for_another_machine(), config, root, files, plan.folders)


class TrialActor(Caller):
    """A Ray actor that lives for one attempt."""

    def begin(
        self,
        bundle: ProjectBundle,
        spec: RunSpec,
        files: dict[str, bytes],
        retried: bool,
        ledger: bytes,
    ) -> dict[str, Any]:
        """Start the trial in a folder named `spec.dir` with `files`. Returns host and context."""
        import ray

        self._home = Path(tempfile.mkdtemp(prefix="trialrun-"))
        folder = self._home / "runs" / spec.dir
        _write(folder, files)
        log = FileIO(folder / layout.owner_log(spec.attempt), "a")
        attempt = Attempt(folder, spec.attempt, log, Secrets(spec.secrets))
        attempt.log.earlier = spec.earlier or {}
        self._sync = FolderSync(folder)  # only later changes: the coordinator has the rest
        (folder / layout.ENVIRONMENT).write_bytes(describe_python())
        self._requests: queue.Queue[Request | None] = queue.Queue()
        self._answers: queue.Queue[Any] = queue.Queue()
        self._outcome: Outcome | None = None
        # Ray kills a dying actor's children. The reaper, which must clean up, is a grandchild.
        starter = None
        if sys.platform == "linux":
            self._parent = ForkServer((), {})
            if not self._parent.problem():
                starter = self._parent.start
        target, config = bundle.target, bundle.config
        project = Project([target.cwd, bundle.root], folder.parent, bundle.files, config.share)
        project.folders = bundle.folders
        isolation = Isolation(project, starter)
        self._run, self._ledger = folder.name, LedgerFile(self._home / "ledger")
        self._ledger.append(ledger)
        self._ledger.news()  # the coordinator has these
        isolation.use_ledger(str(self._ledger.path))
        self._worker = ProcessWorker(target, config, isolation, starter=starter)
        job = Job(attempt, None, lambda: spec.given, RemoteClient(self, spec), retried)
        threading.Thread(target=self._work, args=(job,), daemon=True).start()
        where, host = ray.get_runtime_context(), liveness.host_name()
        context = {"type": "ray", "job_id": where.get_job_id(), "node": host}
        context |= {"node_id": where.get_node_id(), "gpus": ",".join(map(str, ray.get_gpu_ids()))}
        return {"host": host, "context": {name: each for name, each in context.items() if each}}

    def poll(self, answers: list[Any], signals: list[int], ledger: bytes) -> TrialNews:
        """`ledger` has what other trials have written outside since the last call."""
        self._ledger.append(ledger)
        for answer in answers:
            self._answers.put(answer)
        for number in signals:
            self._worker.interrupt(number)
        outcome, request = self._outcome, None
        if outcome is None:
            with suppress(queue.Empty):
                request = self._requests.get(timeout=0.01 if self._sync.behind else 0.2)
        chunks = self._sync.changes(last=outcome is not None)
        own = by_disk([each for each in self._ledger.news() if is_by(self._run, each)])
        if outcome is None or self._sync.behind:
            return TrialNews(chunks, own, request, None)
        return TrialNews(chunks, own, None, outcome._replace(exception=None))

    def finish(self, arrived: bool) -> str | None:
        """Delete the trial's folder if all of it has `arrived`. Else return its location."""
        if arrived and not any((self._home / "runs" / layout.VIEWS).glob("[!.]*")):
            delete_folder(self._home)
            return None
        return f"{liveness.host_name()}:{self._home}"

    def exchange(self, method: str, args: tuple[Any, ...]) -> Any:
        self._requests.put((method, args))
        return self._answers.get()

    def _work(self, job: Job) -> None:
        try:
            self._outcome = self._worker.execute(job)
        except Exception as error:
            self._outcome = outcome_of(error)
        self._requests.put(None)


def _write(folder: Path, files: dict[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
