"""What a tree of processes uses."""

import time
from contextlib import suppress

import psutil

_MB = 1e6


class ProcessTree:
    def __init__(self, pid: int, is_new: bool) -> None:
        """A process that `is_new` began with the run, so all that it has used counts."""
        self._root = psutil.Process(pid)
        self.members = [self._root]
        self._time, self._totals = time.monotonic(), self._read_totals()
        if is_new:
            self._time -= time.time() - self._root.create_time()
            self._totals = {name: 0.0 for name in self._totals if not name.startswith("machine")}

    def read(self) -> dict[str, float]:
        """Memory now, and rates since the last reading. Raises `psutil.Error` once it has ended."""
        self.members = [self._root, *self._root.children(recursive=True)]
        now, totals = time.monotonic(), self._read_totals()
        rates = {
            name: max(total - self._totals[name], 0) / max(now - self._time, 1e-3)
            for name, total in totals.items()
            if name in self._totals
        }
        self._time, self._totals = now, totals
        memory = self._memory()
        if not memory:
            raise psutil.ZombieProcess(self._root.pid)
        machine = psutil.virtual_memory().percent
        return rates | {"memory_mb": memory / _MB, "machine_memory_percent": machine}

    def _memory(self) -> int:
        """Forked workers share most of their pages, which the proportional size counts once."""
        total = 0
        for process in self.members:
            with suppress(psutil.Error):
                if len(self.members) > 1:
                    with suppress(psutil.AccessDenied, AttributeError):
                        total += process.memory_full_info().pss
                        continue
                total += process.memory_info().rss
        return total

    def _read_totals(self) -> dict[str, float]:
        """A process's counters include those of its children that have ended."""
        totals = {"cpu_percent": 0.0}
        for process in self.members:
            with suppress(psutil.Error, AttributeError):  # macOS counts no process's disk
                totals["cpu_percent"] += 100 * sum(process.cpu_times()[:4])
                io = process.io_counters()
                for name, amount in ("read", io.read_bytes), ("write", io.write_bytes):
                    key = f"disk_{name}_mb_per_s"
                    totals[key] = totals.get(key, 0.0) + amount / _MB
        with suppress(OSError):  # no system counts a process's traffic
            cards = psutil.net_io_counters(pernic=True)
            outer = [each for name, each in cards.items() if name not in ("lo", "lo0")]
            totals["machine_network_in_mb_per_s"] = sum(each.bytes_recv for each in outer) / _MB
            totals["machine_network_out_mb_per_s"] = sum(each.bytes_sent for each in outer) / _MB
        return totals
