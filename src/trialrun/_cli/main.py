"""The `trialrun` command."""

import gc
import os
import sys
from contextlib import ExitStack, suppress


def main() -> None:
    gc.set_threshold(1_000_000)  # a command makes few cycles, and listing makes many objects
    with ExitStack() as cleanup:
        process = None
        is_script = not any(word.startswith("--command") for word in sys.argv)
        if sys.argv[1:2] == ["run"] and is_script and sys.platform != "win32":  # start it early
            from trialrun._exec.supervision.job_process import JobProcess

            with suppress(OSError):
                process = cleanup.enter_context(JobProcess(trial=False))
        from trialrun._cli.group import answer

        code = answer(process)
    try:
        sys.stdout.flush()
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    gc.freeze()  # skips the garbage collection at exit
    sys.exit(code)
