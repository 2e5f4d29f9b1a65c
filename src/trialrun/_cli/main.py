"""The `trialrun` command."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack, suppress


def main() -> None:
    with ExitStack() as cleanup:
        process = None
        if sys.argv[1:2] == ["run"] and sys.platform != "win32":  # it loads while we do
            from trialrun._workers.process import Process

            with suppress(OSError):
                process = cleanup.enter_context(Process(trial=False))
        from trialrun._cli.group import answer

        code = answer(process)
    try:
        sys.stdout.flush()
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(code)
