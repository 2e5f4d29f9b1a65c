"""Finding the `SystemExit` that ends a program. Python does not show it to `atexit` handlers."""

import gc
import sys
from contextlib import suppress
from types import FrameType
from typing import Any, NoReturn

from trialrun._capture.patches import Patches

UNKNOWN_EXIT = "it exited with a code that could not be seen; use `with tr.start():` to record it"


class ExitWatcher:
    def __init__(self) -> None:
        self._main: FrameType | None = None  # the script's outermost frame
        self.raised: SystemExit | None = None

    def watch(self, patches: Patches) -> None:
        def exit(original: Any, code: Any = None, /) -> NoReturn:
            self.raised = SystemExit(code)
            raise SystemExit(code)

        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__":
                self._main = frame
            frame = frame.f_back
        main = sys.modules.get("__main__")
        for name, value in list(getattr(main, "__dict__", {}).items()):
            if value is sys.exit:  # after `from sys import exit`
                patches.wrap(main, name, exit)
        patches.wrap(sys, "exit", exit)

    def has_raised(self) -> bool:
        """Whether the script, which has ended, did so by an exception."""
        from opcode import opname

        if self._main is None or hasattr(sys, "ps1"):
            return False
        last_instruction = opname[self._main.f_code.co_code[self._main.f_lasti]]
        return not last_instruction.startswith("RETURN")

    def on_flush(self) -> None:
        """Python flushes the streams as the script ends, while it still holds the exception."""
        with suppress(ValueError):
            sys._getframe(2)
            return  # the script is still running
        if self.has_raised():
            alive = [each for each in gc.get_objects() if issubclass(type(each), SystemExit)]
            alive = [each for each in alive if each is not self.raised]
            if alive:
                self.raised = SystemExit(alive[-1].code)
