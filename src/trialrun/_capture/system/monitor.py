"""Sampling the runs of this process from one thread, and recording fewer readings as they age."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from trialrun._log import logger
from trialrun._store.json import dumps
from trialrun._store.write.attempt import Attempt

if TYPE_CHECKING:
    from trialrun._capture.system.gpus import Gpu
    from trialrun._capture.system.processes import ProcessTree

SECONDS = 1.0  # between samples, at least
_REST = 200  # and so many times as long as a round of them takes
_LINE_SHARE = 1 / 300  # a line covers this share of the run so far
_LONGEST_LINE = 300.0  # seconds
_PEAKED = ("memory_mb", "memory_percent", "celsius")  # a line has their greatest, and others' mean

_monitors: set[SystemMonitor] = set()
_thread_pid = 0


class SystemMonitor:
    def __init__(self, attempt: Attempt, pid: Callable[[], int]) -> None:
        global _thread_pid
        self._attempt, self._pid = attempt, pid
        self._lock = threading.Lock()
        self._tree: ProcessTree | None = None
        self._gpus: dict[int, Gpu] | None = {}  # `None` once the driver has failed
        self._window: list[dict[str, float]] = []
        self._peaks: dict[str, float] = {}
        self._began = self._written_at = time.monotonic()
        self._written_memory = 0.0
        self._kills = deque[int](maxlen=2)  # at the last two samples
        if _thread_pid != os.getpid():
            _thread_pid = os.getpid()
            _monitors.clear()
            threading.Thread(target=_sample_all, name="trialrun-system", daemon=True).start()
        _monitors.add(self)

    def count_oom_kills(self) -> None:
        """Call this before a process starts, to be able to ask `saw_oom_kill` when it ends."""
        self._kills.append(oom_kills())

    def sample(self) -> None:
        with logger.guard("system readings", self._attempt.log):
            values = self._read()
            if not values:
                return
            with self._lock:
                if self not in _monitors:
                    return
                self.count_oom_kills()
                self._window.append(values)
                self._peaks |= {n: max(x, self._peaks.get(n, x)) for n, x in values.items()}
                now = time.monotonic()
                span = min((now - self._began) * _LINE_SHARE, _LONGEST_LINE)
                # A run that is about to be killed for memory must not wait for its next line.
                has_grown = values["memory_mb"] > 1.1 * self._written_memory
                if now - self._written_at >= span or has_grown:
                    self._write()

    def close(self) -> None:
        with self._lock, logger.guard("system readings", self._attempt.log):
            _monitors.discard(self)
            if self._peaks:
                self._write()
                self._attempt.log.set(peaks={n: round(x, 2) for n, x in self._peaks.items()})

    @property
    def saw_oom_kill(self) -> bool:
        """Whether the kernel has just killed a process of this machine for lack of memory."""
        return oom_kills() > self._kills[0]

    def _read(self) -> dict[str, float]:
        import psutil

        from trialrun._capture.system.processes import ProcessTree

        with suppress(psutil.Error):
            if self._tree is None:
                pid = self._pid()
                if not pid:
                    return {}
                self._tree = ProcessTree(pid, is_new=pid != os.getpid())
                if pid == os.getpid():  # rates need an earlier sample
                    return {n: x for n, x in self._tree.read().items() if n.endswith(_PEAKED)}
            return self._tree.read() | self._read_gpus(self._tree)
        return {}

    def _read_gpus(self, tree: ProcessTree) -> dict[str, float]:
        from trialrun._capture.system.gpus import gpus_used_by

        gpus = self._gpus
        self._gpus = None  # it stays so if the driver raises below
        with logger.guard("GPU readings", self._attempt.log):
            if gpus is None:
                return {}
            new = [gpu for gpu in gpus_used_by(tree.members) if gpu.number not in gpus]
            if new:
                gpus |= {gpu.number: gpu for gpu in new}
                names = {f"gpu{number}": gpu.name for number, gpu in gpus.items()}
                self._attempt.log.set(devices={"gpus": names, **new[0].versions})
            self._gpus = gpus
            return {name: x for gpu in gpus.values() for name, x in gpu.read().items()}
        return {}

    def _write(self) -> None:
        from trialrun._store.read.system import system_log

        window = self._window
        self._window = []
        line = {"t": round(time.time(), 2)}
        for name in {name: None for sample in window for name in sample}:
            values = [sample[name] for sample in window if name in sample]
            if name.endswith(_PEAKED):
                line[name] = round(max(values), 2)
            else:
                line[name] = round(sum(values) / len(values), 2)
        if window and not self._attempt.log.is_superseded():
            self._written_at = time.monotonic()
            self._written_memory = line["memory_mb"]
            with open(system_log(self._attempt.dir, self._attempt.number), "ab") as log:
                log.write(dumps(line))


def oom_kills() -> int:
    """How many processes the kernel has killed for memory, also for a container's limit."""
    with suppress(OSError, IndexError, ValueError), open("/proc/vmstat", "rb") as file:
        return int(file.read().partition(b"\noom_kill ")[2].split()[0])
    return 0


def _sample_all() -> None:
    costs = deque([0.0], maxlen=3)  # the least counts, as one round also loads the libraries
    while True:
        time.sleep(max(SECONDS, _REST * min(costs)))
        began = time.thread_time()
        for monitor in _monitors.copy():
            monitor.sample()
        costs.append(time.thread_time() - began)
