"""The supervisor's loop: it serves a process's streams and requests until the process ends."""

from __future__ import annotations

import selectors
import time
from _socket import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from trialrun._exec.job_spec import JobServer
from trialrun._exec.supervision.job_process import JobProcess
from trialrun._exec.supervision.streams import OutputStream
from trialrun._run.channel import pack, serve, unpack

TICK_SECONDS = 0.1
DRAIN_SECONDS = 0.5  # the longest that we keep reading from a child that outlives the script
_PENDING_BYTES = 2**17  # more than a pipe or a pseudo-terminal holds


def run_until_exit(
    process: JobProcess,
    server: JobServer,
    on_output: Callable[[OutputStream, bytes], None],
    tick: Callable[[], None],
) -> int:
    """Serve the process until it exits, and return its exit code.

    What it printed before a call is passed to `on_output` before the call is answered.
    """
    clients: dict[socket, bytearray] = {}

    def read(stream: OutputStream) -> int:
        data = stream.read()
        if data is None:
            with suppress(KeyError):
                selector.unregister(stream.reader)
        elif data:
            on_output(stream, data)
        return len(data or b"")

    def read_pending() -> None:
        """All that has been printed so far, even if another process keeps on printing."""
        for stream in process.streams:
            left = _PENDING_BYTES
            while left > 0:
                size = read(stream)
                if not size:
                    break
                left -= size

    def accept() -> None:
        client = socket(fileno=process.listener._accept()[0])  # type: ignore[attr-defined]
        client.setblocking(True)
        clients[client] = bytearray()
        selector.register(client, selectors.EVENT_READ, partial(answer, client))

    def answer(client: socket) -> None:
        with suppress(OSError):
            data = client.recv(1 << 16)
            if data:
                clients[client] += data
                read_pending()
                for count, method, args in unpack(clients[client]):
                    client.sendall(pack((count, serve(server, method, args))))
                return
        selector.unregister(client)
        del clients[client]
        client.close()

    with selectors.DefaultSelector() as selector:
        selector.register(process.listener, selectors.EVENT_READ, accept)
        for stream in process.streams:
            selector.register(stream.reader, selectors.EVENT_READ, partial(read, stream))
        watch = process.exit_watch()
        if watch is not None:
            selector.register(watch, selectors.EVENT_READ, lambda: None)
        try:
            next_tick = 0.0
            while (code := process.poll()) is None:
                for key, _ in selector.select(TICK_SECONDS):
                    key.data()
                if time.monotonic() >= next_tick:
                    tick()
                    next_tick = time.monotonic() + TICK_SECONDS
        finally:
            for client in clients:
                client.close()
        read_pending()
        for stream in process.streams:
            deadline = time.monotonic() + DRAIN_SECONDS
            while read(stream) and time.monotonic() < deadline:
                pass
    return code
