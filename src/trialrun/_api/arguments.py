"""Arguments that several public functions share."""

import atexit
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._errors import UsageError
from trialrun._flags.flag import FlagValue, Given, canonical
from trialrun._store import layout
from trialrun._store.layout import StrPath
from trialrun._store.masking.secrets import Secrets
from trialrun._store.write.labels import as_tags
from trialrun._values.conversion import to_jsonable


class RunConfig(NamedTuple):
    """The flags and labels that a user gives for a run, or for each trial of a search."""

    flags: Any = None
    flags_file: StrPath | None = None
    profile: str | None = None
    name: str | None = None
    tags: str | Iterable[str] = ()
    note: str | None = None
    properties: Mapping[str, Any] | None = None
    dir: StrPath | None = None

    def given(self, folders: Iterable[Path]) -> dict[str, FlagValue]:
        """The values in the flags file, overridden by the flags that were given directly."""
        from trialrun._flags.files.yaml_file import file_flags

        layers = (file_flags(self.flags_file, self.profile, folders), given_flags(self.flags))
        return {canonical(name): each for layer in layers for name, each in layer.items()}

    def header(self, secrets: Secrets) -> dict[str, Any]:
        """The run's labels and the command that started it. `secrets` learns those in it."""
        properties = self.properties or {}
        if not isinstance(properties, Mapping):
            raise UsageError(f"properties is a dict, got {properties!r:.60}.")
        texts = {"name": self.name, "note": self.note}
        command = ["python", *sys.orig_argv[1:]]
        if sys.argv and "__main__" in sys.modules:
            program = Path(sys.argv[0])
            if "trialrun" in (program.stem, program.parent.name):
                command = ["trialrun", *sys.argv[1:]]
        secrets.learn_arguments(command)
        return {name: str(text) for name, text in texts.items() if text is not None} | {
            "tags": as_tags(self.tags or ()),
            "properties": to_jsonable(properties),
            "command": command,
        }


def given_flags(flags: Any) -> dict[str, FlagValue]:
    """Read flags from a dict, an argparse namespace or a dataclass."""
    if flags is not None and not isinstance(flags, Mapping):
        if not hasattr(flags, "__dict__"):
            raise UsageError(f"flags is a dict such as {{'lr': 0.01}}, got {flags!r:.60}.")
        flags = vars(flags)
    given = {}
    for name, value in (flags or {}).items():
        if not isinstance(value, FlagValue):
            value = FlagValue(to_jsonable(value), "flags=")
        given[str(name)] = value
    return given


def secrets_among(given: Given) -> Secrets:
    secrets = Secrets.from_environment()
    secrets.learn_fields({name: each.value for name, each in given.items()})
    return secrets


def recording_root(dir: layout.StrPath | None) -> Path:
    """The runs folder. In a distributed job, all ranks but the first get a temporary one."""
    from trialrun._run.active import is_further_rank

    if not is_further_rank():
        return layout.runs_root(dir)
    import shutil
    import tempfile

    scratch = tempfile.mkdtemp(prefix="trialrun-rank-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    return Path(scratch)
