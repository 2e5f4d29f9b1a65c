"""Proxies for `sys.stdout` and `sys.stderr`, to observe what Python prints."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any, TextIO


class StreamProxy:
    def __init__(self, stream: TextIO, listener: Callable[[str], None]) -> None:
        self.stream = stream
        self._listener = listener

    def write(self, text: str) -> int:
        if isinstance(text, str):  # else the stream refuses it, which is how click tests for text
            self._listener(text)
        return self.stream.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "stream"), name)


def watch_streams(
    listener: Callable[[str], None], terminals_only: bool, kind: type[StreamProxy] = StreamProxy
) -> Callable[[], None]:
    """Pass each text to `listener` just before it is written. Returns a function to undo this."""
    proxies = {}
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and (not terminals_only or stream.isatty()):
            proxies[name] = kind(stream, listener)
            setattr(sys, name, proxies[name])

    def undo() -> None:
        for name, proxy in proxies.items():
            if getattr(sys, name) is proxy:
                setattr(sys, name, proxy.stream)

    return undo
