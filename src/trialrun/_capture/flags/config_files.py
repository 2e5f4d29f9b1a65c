"""Recording a script's configuration file when it opens it, and writing the given values in it."""

from __future__ import annotations

import builtins
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trialrun._capture.flags.edits import Edits
from trialrun._capture.patches import Patches
from trialrun._errors import FlagError
from trialrun._flags.flag import canonical
from trialrun._flags.nested import SUFFIXES, file_names
from trialrun._flags.scan.modules import is_installed

if TYPE_CHECKING:
    from trialrun._capture.flags.bridge import ParserBridge
    from trialrun._flags.files.config_file import ConfigFile

# The functions that parse a file's text, by module.
_LOADERS = {"json": "loads", "tomllib": "loads", "tomllib._parser": "loads", "yaml": "load"}


class ConfigFiles:
    def __init__(
        self, bridge: ParserBridge, patches: Patches, folders: Sequence[Path], edits: Edits
    ) -> None:
        self._bridge, self._patches, self._folders, self._edits = bridge, patches, folders, edits
        self.unopened: dict[str, ConfigFile] = {}  # by real path
        self._opened: ConfigFile | None = None  # and yet to be parsed
        self._known: set[str] = set()
        self._is_busy = self._is_patched = False

    def add(self, files: Iterable[ConfigFile]) -> None:
        for file in files:
            self.expect()
            real = self._real(file.path)
            if real not in self._known:
                self._known.add(real)
                self.unopened[real] = file

    def consider(self, words: Iterable[Any], only_with_given: bool = False) -> None:
        """Add the files that these arguments or values name."""
        names = file_names(words)
        if not names:
            return
        from trialrun._flags.files.config_file import named_files

        with self._busy():
            files = list(named_files(names, self._folders))
        for file in files:
            if not only_with_given or self._has_a_given_flag(file):
                self.add([file])

    def holding(self, name: str) -> ConfigFile | None:
        """A file that has this flag, and that the script has yet to open."""
        return next((file for file in self.unopened.values() if _holds(file, name)), None)

    def expect(self) -> None:
        """Patch `open`. In `open(parse().config)` it is looked up before the file is known."""
        if self._is_patched:
            return
        self._is_patched = True
        original = builtins.open
        modules = [each for each in list(sys.modules.values()) if _has_imported(each, original)]
        if self._bridge.resolver.has_values():
            self._edits.redirect.install()
        self._redirected_open = builtins.open
        for module in (builtins, io, *modules):
            self._patches.wrap(module, "open", self._open)
        for library, name in _LOADERS.items():
            wrap = partial(self._patches.wrap, name=name, around=self._load)
            self._patches.when_imported(library, wrap)

    def prepare(self, file: ConfigFile) -> None:
        """Write the given values into a file. Its flags are recorded only once it is opened."""
        if not self._edits.is_edited(file.path):
            self._put(file, self._bridge.unrecorded().take_file(file))

    def hand_to_child(self, is_named: Callable[[str], bool]) -> None:
        """A child may read any known file. One that it names counts as opened."""
        for real, file in list(self.unopened.items()):
            if not self._has_a_given_flag(file):
                continue
            if is_named(real):
                self._take(self.unopened.pop(real))
            else:
                with suppress(FlagError):  # it is raised again if the file is opened
                    self.prepare(file)

    def take_what_children_opened(self) -> None:
        for real in list(self.unopened):
            if self._edits.was_opened_by_a_child(real):
                self._take(self.unopened.pop(real))

    def write_values(self, path: Path, values: Mapping[str, Any]) -> None:
        """A library has read the file itself, and these were set in what it returned."""
        from trialrun._flags.files.config_file import ConfigFile

        self.expect()
        with self._busy():
            file = ConfigFile(path)
        own = {name: value for name, value in values.items() if name in file.keys}
        if own:
            self._put(file, file.changed(own))

    def _has_a_given_flag(self, file: ConfigFile) -> bool:
        return any(_holds(file, name) for name in self._bridge.resolver.wanted())

    def _take(self, file: ConfigFile) -> ConfigFile:
        changed = self._bridge.take_file(file)
        self._put(file, changed)
        return changed

    def _put(self, file: ConfigFile, changed: ConfigFile) -> None:
        if changed is not file:
            with self._busy():
                self._edits.put(file.path, changed.encoded())

    @contextmanager
    def _busy(self) -> Iterator[None]:
        """Meanwhile, it is not the script that opens a file."""
        was_busy, self._is_busy = self._is_busy, True
        try:
            yield
        finally:
            self._is_busy = was_busy

    def _load(self, original: Any, *args: Any, **options: Any) -> Any:
        loaded = original(*args, **options)
        file = self._opened
        if file is not None and isinstance(loaded, dict) and not self._is_busy:
            self._opened = None
            if set(map(str, loaded)) == {keys[0] for keys in file.keys.values()}:
                self._bridge.watch_loaded(file, loaded)
        return loaded

    def _real(self, path: Any) -> str:
        with suppress(TypeError, ValueError):
            text = os.fsdecode(path)
            if text.lower().endswith(SUFFIXES):
                return self._edits.real(text)
        return ""

    def _open(self, original: Any, file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
        if self.unopened and not self._is_busy:
            known = self.unopened.pop(self._real(file), None)
            if known is not None and "r" not in mode:  # it is an output
                self._edits.withdraw(known.path)
            elif known is not None and not self._bridge.is_parsing:  # else a library has its flags
                self._opened = self._take(known)
        return self._redirected_open(file, mode, *args, **options)


def _holds(file: ConfigFile, name: str) -> bool:
    names = {name, name.removeprefix(f"{canonical(file.path.stem)}.")}
    return not names.isdisjoint(map(canonical, file.values))


def _has_imported(module: Any, function: Any) -> bool:
    """As by `from io import open`, in a module of the project."""
    names = getattr(module, "__dict__", {})
    return names.get("open") is function and not is_installed(names.get("__file__") or "<")
