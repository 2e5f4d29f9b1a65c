"""Recording a script's configuration file when it opens it, and handing it a changed copy."""

from __future__ import annotations

import builtins
import io
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trialrun._capture.patches import Patches
from trialrun._flags.flag import canonical
from trialrun._flags.modules import is_installed
from trialrun._flags.nested import SUFFIXES, file_names
from trialrun._run import active

if TYPE_CHECKING:
    from trialrun._capture.bridge import ParserBridge
    from trialrun._flags.config_file import ConfigFile

# The functions that parse a file's text, by module.
_LOADERS = {"json": "loads", "tomllib": "loads", "tomllib._parser": "loads", "yaml": "load"}


class ConfigFiles:
    def __init__(
        self,
        bridge: ParserBridge,
        patches: Patches,
        folders: Sequence[Path],
        tree: str = "",
    ) -> None:
        """Under `tree`, a private folder, each has its real path."""
        self._bridge, self._patches, self._folders, self._tree = bridge, patches, folders, tree
        self.unopened: dict[str, ConfigFile] = {}  # by real path
        self._changed: dict[str, ConfigFile] = {}
        self._written: dict[str, Path] = {}  # where the script's writes to a changed file go
        self._opened: ConfigFile | None = None  # and yet to be parsed
        self._known: set[str] = set()
        self._is_busy = self._is_patched = False

    def add(self, files: Iterable[ConfigFile]) -> None:
        for file in files:
            self.expect()
            if (real := self._real(file.path)) not in self._known:
                self._known.add(real)
                self.unopened[real] = file

    def consider(self, words: Iterable[Any]) -> None:
        """Add the files that these arguments or values name."""
        if names := file_names(words):
            from trialrun._flags.config_file import named_files

            was_busy, self._is_busy = self._is_busy, True
            try:
                self.add(named_files(names, self._folders))
            finally:
                self._is_busy = was_busy

    def holding(self, name: str) -> ConfigFile | None:
        """A file that has this flag, and that the script has yet to open."""
        for file in self.unopened.values():
            names = {name, name.removeprefix(f"{canonical(file.path.stem)}.")}
            if not names.isdisjoint(map(canonical, file.values)):
                return file
        return None

    def expect(self) -> None:
        """Patch `open`. In `open(parse().config)` it is looked up before the file is known."""
        if self._is_patched:
            return
        self._is_patched, original = True, builtins.open
        modules = [each for each in list(sys.modules.values()) if _has_imported(each, original)]
        for module in (builtins, io, *modules):
            self._patches.wrap(module, "open", self._open)
        for name in ("replace", "rename"):
            self._patches.wrap(os, name, self._rename)
        for library, name in _LOADERS.items():
            wrap = partial(self._patches.wrap, name=name, around=self._load)
            self._patches.when_imported(library, wrap)

    def protect(self, changed: ConfigFile) -> None:
        """A library has read the file itself, and flags were set in what it returned."""
        self.expect()
        self._changed[self._real(changed.path)] = changed

    def _load(self, original: Any, *args: Any, **options: Any) -> Any:
        loaded, file = original(*args, **options), self._opened
        if file is not None and isinstance(loaded, dict) and not self._is_busy:
            self._opened = None
            if set(map(str, loaded)) == {keys[0] for keys in file.keys.values()}:
                self._bridge.watch_loaded(file, loaded)
        return loaded

    def _real(self, path: Any) -> str:
        with suppress(TypeError, ValueError):
            if (text := os.fsdecode(path)).lower().endswith(SUFFIXES):
                return os.path.realpath(text).removeprefix(self._tree)
        return ""

    def _open(self, original: Any, file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
        real = "" if self._is_busy else self._real(file)
        if real in self.unopened:
            given = self.unopened.pop(real)
            if "r" in mode and not self._bridge.is_parsing:  # else a library's flags stand for it
                self._opened = self._bridge.take_file(given)
                if self._opened is not given:
                    self._changed[real] = self._opened
        if real not in self._changed:
            return original(file, mode, *args, **options)
        options |= dict(zip(("buffering", "encoding", "errors", "newline"), args, strict=False))
        if "b" not in mode:
            options["encoding"] = "utf-8"
        if real in self._written or mode.strip("rbt"):
            return original(self._target_of_writes(real), mode, **options)
        # The file object keeps the original's name, from which a loader finds what it includes.
        options["opener"] = lambda path, flags: _descriptor_of(self._changed[real].text)
        return original(file, mode, **options)

    def _rename(self, original: Any, src: Any, dst: Any, **options: Any) -> Any:
        if (real := self._real(dst)) not in self._changed:
            return original(src, dst, **options)
        self._target_of_writes(real).write_bytes(Path(src).read_bytes())
        return os.unlink(src)

    def _target_of_writes(self, real: str) -> Path:
        """Else the changed values would reach the user's file."""
        if real not in self._written:
            file = self._changed[real]
            target = self._written[real] = active.run_dir() / file.name
            target.write_text(file.text, "utf-8")
            if run := active.current():
                run.client.warn_once(
                    real,
                    f"the script writes to {file.name}, in which flags were set. Your file is "
                    "unchanged, and what it wrote is in the run's files.",
                )
        return self._written[real]


def _has_imported(module: Any, function: Any) -> bool:
    """As by `from io import open`, in a module of the project."""
    names = getattr(module, "__dict__", {})
    return names.get("open") is function and not is_installed(names.get("__file__") or "<")


def _descriptor_of(text: str) -> int:
    """Of a file with no name, so that no secret in it is left on the disk."""
    import tempfile

    with tempfile.TemporaryFile() as file:
        file.write(text.encode())
        file.seek(0)
        return os.dup(file.fileno())
