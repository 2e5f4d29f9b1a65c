"""A trial on a cluster's node: supervised there as on one machine, and mirrored back."""

from __future__ import annotations

import os
import queue
import shutil
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._capture.environment import describe_python
from trialrun._capture.snapshot import Snapshot
from trialrun._flags.modules import is_installed
from trialrun._run.channel import RemoteLink
from trialrun._space.flag import Given
from trialrun._store import layout, liveness
from trialrun._store.attempt import Attempt
from trialrun._store.secrets import Secrets
from trialrun._workers.apart import ProcessWorker
from trialrun._workers.job import Job, Outcome, outcome_of
from trialrun._workers.mirror import Mirror, Piece
from trialrun._workers.supervisor import Capture
from trialrun._workers.survey import Survey
from trialrun._workers.warm import WarmParent

_FUNCTION = ".trialrun-function"


class Parcel(NamedTuple):
    """A project, as it goes out to the nodes."""

    spec: dict[str, Any]
    capture: Capture
    root: str
    files: dict[str, bytes]  # the source, and what else is small
    folders: list[str]
    links: list[str]  # too big to send: there only if the node has them at the same path
    shared: list[str]


def pack(
    spec: dict[str, Any], capture: Capture, snapshot: Snapshot, share: Sequence[str]
) -> Parcel:
    root, files = snapshot.root, dict(snapshot.originals)
    share = [os.path.normpath(path) for path in share]
    survey = Survey(root, files, share)
    for path in survey.copies:
        if path not in snapshot.source.left_out or "secrets" not in snapshot.source.left_out[path]:
            with suppress(OSError):
                files[path] = (root / path).read_bytes()
    if "function" in spec:
        files[_FUNCTION] = Path(spec["path"]).read_bytes()
        folders = [each for each in spec["sys_path"] if not is_installed(each)]
        spec = spec | {"path": f"{root}/{_FUNCTION}", "sys_path": folders}
    shared = [*survey.shared, *share]
    return Parcel(spec, capture, str(root), files, survey.folders, survey.links, shared)


class Station:
    """A Ray actor that lives for one attempt."""

    def begin(
        self,
        parcel: Parcel,
        id: str,
        number: int,
        given: dict[str, Given],
        secrets: list[str],
        link: dict[str, Any],
        files: dict[str, bytes],
    ) -> dict[str, Any]:
        """Start the trial, and say where it runs."""
        import ray

        self._home = Path(tempfile.mkdtemp(prefix="trialrun-"))
        self._root, self._place = parcel.root, self._home / "project"
        folder = self._home / "runs" / id
        _write(folder, files)
        log = FileIO(folder / layout.owner_log(number), "a")
        attempt = Attempt(folder, number, log, Secrets(secrets))
        self._mirror = Mirror(folder)  # from here on: the coordinator has all that came before
        (folder / layout.ENVIRONMENT).write_bytes(describe_python())
        spec = self._unpack(parcel) | link
        self._requests: queue.Queue[dict[str, Any] | None] = queue.Queue()
        self._answers: queue.Queue[dict[str, Any]] = queue.Queue()
        self._outcome: Outcome | None = None
        # Ray kills a dying actor's children. The keeper, which must clean up, is a grandchild.
        self._parent = WarmParent((), {}) if sys.platform == "linux" else None
        starter = self._parent.start if self._parent and not self._parent.problem() else None
        self._worker = ProcessWorker(spec, parcel.capture, starter=starter)
        job = Job(attempt, None, lambda: given, RemoteLink(self, spec))
        threading.Thread(target=self._work, args=(job,), daemon=True).start()
        where, host = ray.get_runtime_context(), liveness.host_name()
        context = {"type": "ray", "job_id": where.get_job_id(), "node": host}
        context |= {"node_id": where.get_node_id(), "gpus": ",".join(map(str, ray.get_gpu_ids()))}
        return {"host": host, "context": {name: each for name, each in context.items() if each}}

    def exchange(
        self, answer: dict[str, Any] | None, signals: list[int]
    ) -> tuple[list[Piece], dict[str, Any] | None, tuple[Any, ...] | None]:
        """What is new in the run's folder; the trial's next question; and, at last, its outcome."""
        if answer is not None:
            self._answers.put(answer)
        for number in signals:
            self._worker.interrupt(number)
        outcome, request = self._outcome, None
        if outcome is None:
            with suppress(queue.Empty):
                request = self._requests.get(timeout=0.01 if self._mirror.behind else 0.2)
        pieces = self._mirror.news(last=outcome is not None)
        if outcome is None or self._mirror.behind:
            return pieces, request, None
        shutil.rmtree(self._home, ignore_errors=True)
        error = outcome.error and outcome.error.replace(str(self._place), self._root)
        return pieces, None, tuple(outcome._replace(error=error, exception=None))

    def ask(self, op: str, **fields: Any) -> dict[str, Any]:
        self._requests.put({"op": op, **fields})
        return self._answers.get()

    def _work(self, job: Job) -> None:
        try:
            self._outcome = self._worker.execute(job)
        except Exception as error:
            self._outcome = outcome_of(error)
        self._requests.put(None)

    def _unpack(self, parcel: Parcel) -> dict[str, Any]:
        place, spec = self._place, parcel.spec
        _write(place, parcel.files)
        for path in parcel.folders:
            (place / path).mkdir(parents=True, exist_ok=True)
        for path in (*parcel.links, *parcel.shared):
            if os.path.exists(real := f"{parcel.root}/{path}") and not (place / path).exists():
                (place / path).parent.mkdir(parents=True, exist_ok=True)
                (place / path).symlink_to(real)

        def moved(path: str) -> str:
            inside = Path(path).is_relative_to(parcel.root)
            return str(place / Path(path).relative_to(parcel.root)) if inside else path

        shared = [str(place / path) for path in parcel.shared]
        view = {"places": {parcel.root: str(place)}, "shared": shared, "linked": bool(parcel.links)}
        folders = [moved(each) for each in spec.get("sys_path", ())]
        return spec | {
            "path": moved(spec["path"]),
            "cwd": str(place),
            "view": view,
            "sys_path": folders,
        }


def _write(folder: Path, files: dict[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
