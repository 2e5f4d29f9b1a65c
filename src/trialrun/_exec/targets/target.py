"""What a job executes: a script or a function. Notebooks and commands are kinds of script."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from trialrun._errors import UsageError
from trialrun._flags.nested import file_names
from trialrun._flags.scan.modules import is_installed

if TYPE_CHECKING:
    from trialrun._flags.files.config_file import ConfigFile
    from trialrun._flags.scan.script_flags import ScriptFlags


class ScriptTarget(NamedTuple):
    path: Path
    module: str | None  # its dotted name, if it is run as by `python -m`
    arguments: tuple[str, ...]  # passed to the script unchanged
    cwd: Path
    root: Path  # of the project whose source is recorded
    flags: ScriptFlags | None = None  # once they have been read
    ranks: int | None = None
    config_files: tuple[str, ...] = ()  # that it opens by paths of its own
    tree: str = ""  # its private folder, under which each file has its real path

    @property
    def kind(self) -> str:
        """A "script" runs in trialrun's own process. A "notebook" or a "command" does not."""
        return "script"

    @property
    def entry(self) -> str | None:
        """The script's path in the project; `None` for an installed module."""
        if not self.path.is_relative_to(self.root) or "site-packages" in self.path.parts:
            return None
        return self.path.relative_to(self.root).as_posix()

    @property
    def label(self) -> str:
        return self.module or self.entry or self.path.name

    @property
    def folders(self) -> list[Path]:
        """The folders that the script uses, starting with the working folder."""
        folders = [self.cwd, self.root]
        if self.entry:
            folders.append(self.path.parent)
        return folders

    def read_flags(self) -> ScriptFlags:
        """The flags that can be known without running the script."""
        flags = self.scan()
        flags.add_files(self.given_files())
        if not flags.parser:  # a library's parser may read the files itself
            self.add_named_files(flags, [each.default for each in flags.flags.values()])
        return flags

    def add_named_files(self, flags: ScriptFlags, values: Iterable[Any]) -> None:
        words = file_names([*self.arguments, *values])
        if words:
            from trialrun._flags.files.config_file import named_files

            flags.add_files(named_files(words, self.config_folders))

    @property
    def config_folders(self) -> list[Path]:
        return [self.cwd, self.path.parent]

    def given_files(self) -> Iterator[ConfigFile]:
        for path in self.config_files:
            from trialrun._flags.files.config_file import ConfigFile

            yield ConfigFile(self.cwd / path)

    def scan(self) -> ScriptFlags:
        from trialrun._flags.scan.script_flags import read_script_flags
        from trialrun.integrations._registry import installed_sources

        roots = [self.cwd]
        if self.module:  # add the folder that holds its top package
            depth = self.module.count(".")
            if self.path.stem == "__main__":
                depth += 1
            roots.append(self.path.parents[depth])
        flags = read_script_flags(self.path, self.label, roots)
        others = installed_sources(flags.imports)
        described = [each for each in others if each.parser_calls or each.config_calls]
        if described:
            flags = read_script_flags(self.path, self.label, roots, others=described)
        if others != described:  # any call of such a library may declare flags
            flags.dynamic = flags.declares = True
        return flags

    def with_ranks(self, ranks: int | None) -> Self:
        from importlib.util import find_spec

        if ranks is not None and self.kind != "script":
            raise UsageError(f"ranks are for a Python script, not a {self.kind}. Leave them out.")
        if ranks is not None and find_spec("torch") is None:
            raise UsageError("ranks are started by torchrun, a part of PyTorch: pip install torch")
        return self._replace(ranks=ranks)

    def moved(self, place: Callable[[str], str], cwd: str) -> Self:
        """This target in a private folder, where `place` gives each path's counterpart."""
        from trialrun._flags.scan.script_flags import ScriptFlags

        flags = self.flags or ScriptFlags(self.label)  # the label is of its own path
        path = Path(place(str(self.path)))
        tree = cwd.removesuffix(os.path.realpath(self.cwd))
        return self._replace(path=path, cwd=Path(cwd), flags=flags, tree=tree)

    def for_another_machine(self) -> Self:
        return self

    def header(self) -> dict[str, Any]:
        """The header fields that a run stores for a rerun."""
        header = {
            "script": self.label,
            "entry": self.entry,
            "module": self.module,
            "arguments": list(self.arguments),
            "project": str(self.root),
            "cwd": str(self.cwd),
        }
        if self.kind != "script":
            header["kind"] = self.kind
        if self.config_files:
            header["config_files"] = list(self.config_files)
        return header


class FunctionTarget(NamedTuple):
    """A function that takes a `Run`. For other processes it is pickled, closures by value."""

    function: Callable[..., Any] | Path | bytes  # the function, its pickle file, or its pickle
    cwd: Path
    sys_path: tuple[str, ...] = ()
    ranks: None = None
    caches: tuple[tuple[str, int], ...] = ()  # to empty, as an import may fill them from defaults

    def pickled_into(self, folder: str) -> Self:
        """Return a target that loads the function from `folder`, which must outlive the trials."""
        from trialrun._exec.in_process.filled_caches import empty_for_copies
        from trialrun._exec.in_process.pickling import FunctionPickler

        caches = empty_for_copies(self.function)
        path = Path(folder, "function.pickle")
        with open(path, "wb") as file:
            try:
                FunctionPickler(file).dump(self.function)
            except Exception as error:
                raise UsageError(
                    "a function that runs in other processes must be picklable, and this one is "
                    f"not: {error}. Open files, locks and connections inside it, or use one worker."
                ) from None
        sys_path = tuple(map(os.path.abspath, sys.path))
        return self._replace(function=path, sys_path=sys_path, caches=caches)

    def moved(self, place: Callable[[str], str], cwd: str) -> Self:
        return self._replace(sys_path=tuple(map(place, self.sys_path)), cwd=Path(cwd))

    def for_another_machine(self) -> Self:
        data = self.function
        if isinstance(data, Path):
            data = data.read_bytes()
        own = tuple(folder for folder in self.sys_path if not is_installed(folder))
        return self._replace(function=data, sys_path=own)


Target = ScriptTarget | FunctionTarget


def is_command(target: Target) -> bool:
    return isinstance(target, ScriptTarget) and target.kind == "command"


def is_notebook(target: Target) -> bool:
    return isinstance(target, ScriptTarget) and target.kind == "notebook"
