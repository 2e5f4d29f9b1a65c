"""Flags in a process that the script has started, such as a data loader's worker."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from trialrun._capture.flags.bridge import ParserBridge
from trialrun._capture.stack import callers
from trialrun._flags.flag import Flag, Given
from trialrun._flags.nested import file_names
from trialrun._flags.scan.modules import project_modules
from trialrun._flags.scan.script_flags import ScriptFlags
from trialrun._run.protocol import ABSENT, TrialClient
from trialrun._run.resolver import Resolver


class ChildBridge(ParserBridge):
    """The script's own parsers have the given values for defaults, as if they had been edited."""

    def __init__(self, given: Given, client: TrialClient, flags: ScriptFlags, script: Path) -> None:
        super().__init__(Resolver(lambda: given, client, lambda **fields: None), flags)
        self._script = script

    def offer(self, flag: Flag) -> Any:
        if file_names([flag.origin]):  # the file has its values, unless the script has derived it
            return ABSENT
        if not (self._is_called_by_the_script() or self._passes_on_its_arguments):
            return ABSENT
        return super().offer(flag)

    def yield_to_argv(self, name: str, value: Any) -> None:
        """The script has chosen this process's arguments."""

    def _is_called_by_the_script(self) -> bool:
        files = {frame.f_code.co_filename for frame in callers()}
        if str(self._script) in files:
            return True
        return not self._modules.isdisjoint(map(os.path.realpath, files))

    @cached_property
    def _modules(self) -> set[str]:
        modules = project_modules(self._script, [self._script.parent])
        return set(map(os.path.realpath, modules))

    @cached_property
    def _passes_on_its_arguments(self) -> bool:
        """Given flags are not among the script's arguments, so a child would else miss them."""
        return b"argv[1:]" in self._script.read_bytes()
