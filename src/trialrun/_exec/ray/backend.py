"""Trials on a Ray cluster, seen from the coordinator. No disk is shared with the nodes."""

import logging
import os
import socket
import time
from contextlib import suppress
from signal import SIGINT
from typing import Any, Self, cast

from trialrun._capture.snapshot.snapshot import Snapshot
from trialrun._errors import TrialrunError, UsageError, needed
from trialrun._exec.config import ExecConfig
from trialrun._exec.job import Job, Worker
from trialrun._exec.job_spec import run_spec_of
from trialrun._exec.ray.actor import ProjectBundle, TrialActor, bundle_project
from trialrun._exec.ray.relay import LedgerRelay
from trialrun._exec.targets.target import Target
from trialrun._exec.workdir.outputs.collecting import recover
from trialrun._lifecycle import Ending
from trialrun._log import logger
from trialrun._run.channel import serve
from trialrun._run.outcome import Outcome
from trialrun._store import layout
from trialrun._store.write.events import TAKEN_OVER
from trialrun._store.write.sync import receive

_CLIENT = "A ray:// address needs pip install 'ray[client]', here and on the head node."
_NODE = "This machine must be a node of the cluster: run `ray start --address HOST:PORT` here."


class RayCluster:
    def __init__(self, address: str, config: ExecConfig) -> None:
        self._config, cpus, gpus = config, config.cpus_per_trial, config.gpus_per_trial
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        ray = needed("ray", "ray")
        self.ray, self._needs = ray, {"CPU": cpus or 1, "GPU": gpus or 0}
        self._ours = not ray.is_initialized()
        if self._ours:
            _check_reachable(address)
            try:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except (ConnectionError, ImportError, RuntimeError, ValueError) as error:
                needs = _CLIENT if address.startswith("ray://") else _NODE
                raise UsageError(
                    f"cannot join the Ray cluster at {address}: {error}\n{needs}"
                ) from None
        # Disable Ray's silent restarts: the study retries a lost trial as a new attempt.
        self.actors = ray.remote(num_cpus=cpus or 1, num_gpus=gpus or 0, max_restarts=0)(TrialActor)

    def room(self) -> int:
        """How many trials the living nodes can hold at once."""
        nodes = [node["Resources"] for node in self.ray.nodes() if node["Alive"]]
        needs = {kind: need for kind, need in self._needs.items() if need}
        room = sum(int(min(node.get(k, 0) / need for k, need in needs.items())) for node in nodes)
        if not room:
            asked = " and ".join(f"{need:g} {kind}" for kind, need in needs.items())
            offers = {", ".join(f"{node.get(k, 0):g} {k}" for k in self._needs) for node in nodes}
            raise UsageError(
                f"each trial asks for {asked}, and no node has that: they offer "
                f"{'; '.join(sorted(offers))}. Ask for less, or add a node."
            )
        return room

    def workers(self, target: Target, snapshot: Snapshot) -> list[Worker]:
        room = self.room()
        bundle = self.ray.put(bundle_project(target, self._config, snapshot))
        return [RayWorker(self, bundle, target) for _ in range(self._config.workers or room)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._ours:
            self.ray.shutdown()


def _check_reachable(address: str) -> None:
    """Fail quickly on an unreachable address, which Ray would retry for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition("://")[2].rpartition(":")
    if not (host and port.isdigit() and int(port) < 2**16):
        raise UsageError(f"a Ray address is HOST:PORT, ray://HOST:PORT or auto; got {address!r}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        raise UsageError(
            f"no Ray cluster answers at {address}: {error}. Start one with `ray start --head`."
        ) from None


class RayWorker:
    def __init__(self, cluster: RayCluster, bundle: ProjectBundle, target: Target) -> None:
        self._cluster, self._bundle, self._target = cluster, bundle, target
        self._signals: list[int] = []
        self._passed = 0

    def execute(self, job: Job) -> Outcome:
        ray = self._cluster.ray
        if job.snapshot is not None:
            job.snapshot.record(job.attempt)
        recover(job.attempt)
        relay = LedgerRelay(job.attempt.dir)
        actor, job.attempt.on_stop = self._cluster.actors.remote(), lambda: None  # it is polled
        try:
            outcome = Outcome(Ending.INTERRUPTED, reason="stopped while it waited for a node")
            if self._begin(actor, job, relay):
                outcome = self._follow(actor, job, relay)
            is_cut_off = outcome.ending is Ending.INTERRUPTED
            return outcome.unless_stopped(job.attempt) if is_cut_off else outcome
        except ray.exceptions.OutOfMemoryError:
            return Outcome(Ending.LOST, reason="Ray killed it, as its node ran out of memory")
        except (ray.exceptions.RayActorError, ray.exceptions.NodeDiedError) as error:
            if "ModuleNotFoundError" in str(error) or "ImportError" in str(error):
                raise TrialrunError(f"trialrun must be installed on each node: {error}") from None
            return Outcome(Ending.LOST, reason="its node, or Ray's worker there, died")
        finally:
            relay.end()
            with suppress(Exception):
                ray.kill(actor)

    def interrupt(self, signal: int) -> None:
        self._signals.append(signal)

    def _begin(self, actor: Any, job: Job, relay: LedgerRelay) -> bool:
        ray, attempt = self._cluster.ray, job.attempt
        held = [attempt.dir / name for name in (layout.HEADER, layout.LABELS, layout.OUTPUTS)]
        held += (attempt.dir / layout.FILES).rglob("*")  # an earlier attempt's checkpoints
        files = {str(p.relative_to(attempt.dir)): p.read_bytes() for p in held if p.is_file()}
        spec = run_spec_of(job, attempt.dir.name, self._target)
        begun = actor.begin.remote(self._bundle, spec, files, job.retried, relay.of_ended_trials())
        checked = time.monotonic()
        while not ray.wait([begun], timeout=0.2)[0]:
            if self._signals or attempt.stop_request:
                return False
            if time.monotonic() > checked + 10:  # the only node that could hold it may have died
                checked = time.monotonic()
                self._cluster.room()
        fields = ray.get(begun)
        attempt.log.set(**fields)
        relay.runs_on(fields["host"])
        return True

    def _follow(self, actor: Any, job: Job, relay: LedgerRelay) -> Outcome:
        answers, attempt, arrived, was_stopped = list[Any](), job.attempt, True, False
        while True:
            signals = self._signals[self._passed :]
            self._passed += len(signals)
            if attempt.stop_request and not was_stopped:
                was_stopped, signals = True, signals or [SIGINT]
            polled = actor.poll.remote(answers, signals, relay.of_other_trials())
            chunks, ledger, request, outcome = self._cluster.ray.get(polled)
            relay.add_own(ledger)
            if attempt.log.is_superseded():
                return Outcome(Ending.INTERRUPTED, reason=TAKEN_OVER)
            try:
                receive(attempt.dir, chunks)
            except (OSError, ValueError) as error:
                arrived = False
                attempt.log.note_cut("what the node sent", error)
            if outcome is not None:
                with suppress(self._cluster.ray.exceptions.RayError):
                    left = self._cluster.ray.get(actor.finish.remote(arrived))
                    if left:
                        logger.warning(
                            f"some files of run {attempt.dir.name} are only in {left}.",
                            topic="node",
                            scope=attempt.log,
                        )
                return cast(Outcome, outcome)
            answers = [serve(job.client, *request)] if request else []
