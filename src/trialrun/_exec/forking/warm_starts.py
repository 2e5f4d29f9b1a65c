"""A search's fork server, which is replaced by one that preloads less when a trial objects."""

import json
import os
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress

from trialrun._exec.forking.forkserver import ForkServer
from trialrun._values.formatting import some


class WarmStarts:
    """Thread-safe. `tell` is given a line for the user whenever trials become slower to start."""

    def __init__(
        self, modules: list[str], environment: Mapping[str, str], tell: Callable[[str], None]
    ) -> None:
        self._modules = modules
        self._environment = environment
        self._tell = tell
        self._lock = threading.Lock()
        self._reports, self._theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._reports.setblocking(False)
        self._mismatched: set[str] = set()  # the `folder` of each process that has objected
        self._server: ForkServer | None = None
        try:
            self._replace_server()
        except BaseException:
            self.close()
            raise

    def start(self, output: int, lifeline: int, environment: dict[str, str]) -> None:
        """A `Starter`. With no server it raises `ConnectionError`, so the trial starts cold."""
        with self._lock:
            self._read_reports()
            if self._server is None:
                raise ConnectionError
            self._server.start(output, lifeline, environment)

    def take_mismatch(self, folder: str | None = None) -> bool:
        """Whether the process with this folder, or else any, ended itself over its libraries."""
        with self._lock:
            self._read_reports()
            taken = {each for each in self._mismatched if folder in (each, None)}
            self._mismatched -= taken
            return bool(taken)

    def close(self) -> None:
        self._close_server()
        self._reports.close()
        self._theirs.close()

    def _read_reports(self) -> None:
        with suppress(BlockingIOError):
            while True:
                address, module, reason = json.loads(self._reports.recv(1 << 16))
                self._mismatched.add(os.path.dirname(address))
                self._preload_less(module, reason)

    def _preload_less(self, module: str, reason: str) -> None:
        """The later imports go too, since they may load the same modules in its place."""
        if module not in self._modules:  # another trial has objected first
            return
        at = self._modules.index(module)
        dropped = self._modules[at:]
        self._modules = self._modules[:at]
        if self._modules:
            names = some([name for name in dropped if name.rpartition(".")[0] not in dropped])
            self._tell(f"trials import {names} themselves, which is slower: the script {reason}.")
        else:
            self._tell(f"trials start cold: the script {reason}.")
        self._replace_server()

    def _replace_server(self) -> None:
        self._close_server()
        self._server = ForkServer(self._modules, self._environment, self._theirs.fileno())
        problem = self._server.problem()
        if problem is not None:
            self._close_server()
            self._tell(f"trials start cold: {problem}.")

    def _close_server(self) -> None:
        if self._server is not None:
            self._server.close()
        self._server = None
