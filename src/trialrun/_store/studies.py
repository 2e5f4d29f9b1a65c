"""A study's folder: its settings, and a claim for each trial number."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from trialrun._errors import TrialrunError, UsageError, suggest
from trialrun._search.objective import Objective
from trialrun._store import layout
from trialrun._store.attempt import delete_folder
from trialrun._store.json import dumps

SETTINGS = "study.json"
SPACE = "space.json"
STATE = "state.json"
STOP = "stop.json"
STOPPED = "it was stopped on request"


class StudyFolder:
    def __init__(self, root: Path, name: str) -> None:
        safe = quote(name, safe="", errors="backslashreplace").replace(".", "%2E")
        if not name.strip() or len(safe) > 200:
            raise UsageError(f"a study's name is 1 to about 60 characters, got {name!r:.80}.")
        self.root, self.name = root, name
        self.path = root / layout.STUDIES / safe

    def exists(self) -> bool:
        return (self.path / SETTINGS).exists()

    def settings(self) -> dict[str, Any]:
        if not self.exists():
            known = suggest(self.name, study_names(self.root), "studies")
            raise UsageError(f"there is no study {self.name!r} in {self.root}. {known}")
        try:
            settings = layout.read_document(self.path / SETTINGS)
            if not {"objective", "direction"} <= settings.keys():
                raise ValueError("it names no objective")
        except (OSError, ValueError) as error:
            raise TrialrunError(
                f"cannot read {self.path / SETTINGS}: {error}. The study's runs still list; "
                "delete that file and give the study's command again to carry on."
            ) from None
        return settings

    def objective(self) -> Objective:
        """The objective. It has no metric if the settings are unreadable, so listing works."""
        with suppress(TrialrunError):
            return Objective.from_settings(self.settings())
        return Objective()

    def create(self, settings: dict[str, Any]) -> bool:
        """Create the study's folder and settings. False if the study already exists."""
        return not self.exists() and self._claim(SETTINGS, settings, first=True)

    def replace_settings(self, settings: dict[str, Any]) -> None:
        try:
            layout.replace_file(self.path / SETTINGS, dumps({"format": layout.FORMAT, **settings}))
        except OSError as error:
            raise layout.unwritable(self.root, error) from None

    def claim(self, number: int, trial: dict[str, Any]) -> bool:
        """Claim a trial number. False if another process has it."""
        return self._claim(f"trial-{number}.json", trial)

    def amend(self, number: int, **fields: Any) -> None:
        """Add fields to a claim that this process made."""
        with suppress(OSError):
            if claim := self.claimed(number):
                layout.replace_file(self.path / f"trial-{number}.json", dumps(claim | fields))

    def claimed(self, number: int) -> dict[str, Any] | None:
        """What was claimed under `number`: `None` if nothing, and `{}` if it cannot be read."""
        try:
            return layout.read_document(f"{self.path}/trial-{number}.json")
        except FileNotFoundError:
            return None
        except (OSError, ValueError):
            return {}

    def numbers(self) -> list[int]:
        """The claimed trial numbers, in order."""
        stems = (path.stem.removeprefix("trial-") for path in self.path.glob("trial-*.json"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def read_space(self) -> dict[str, Any]:
        """The space and limits that the latest command saved. Any of it may be missing."""
        return self._read(SPACE)

    def write_space(self, space: dict[str, Any]) -> None:
        with suppress(OSError):  # later trials declare the space again
            layout.replace_file(self.path / SPACE, dumps({"format": layout.FORMAT, **space}))

    def read_state(self) -> dict[str, Any]:
        """The command that wrote last, and once it has ended, its `reason`."""
        return self._read(STATE)

    def write_state(self, **state: Any) -> None:
        with suppress(OSError):
            layout.replace_file(self.path / STATE, dumps({"format": layout.FORMAT, **state}))

    def request_stop(self) -> None:
        """The commands that are running the study start no further trial."""
        try:
            request = {"format": layout.FORMAT, "id": layout.new_id()}
            layout.replace_file(self.path / STOP, dumps(request))
        except OSError as error:
            raise layout.unwritable(self.root, error) from None

    def stop_request(self) -> str | None:
        """The latest request's id. It needs no clock, which machines may not share."""
        return self._read(STOP).get("id")

    def release(self, number: int) -> None:
        """Give up the claim of a trial that never trained."""
        with suppress(OSError):
            (self.path / f"trial-{number}.json").unlink()

    def delete(self) -> None:
        delete_folder(self.path)

    def _read(self, name: str) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return layout.read_document(f"{self.path}/{name}")
        return {}

    def _claim(self, name: str, content: dict[str, Any], first: bool = False) -> bool:
        try:
            if first:
                layout.prepare_root(self.root)
                self.path.mkdir(parents=True, exist_ok=True)
            return layout.claim_file(self.path / name, dumps({"format": layout.FORMAT, **content}))
        except OSError as error:
            raise layout.unwritable(self.root, error) from None


def study_names(root: Path) -> list[str]:
    found = (root / layout.STUDIES).glob(f"[!.]*/{SETTINGS}")
    return sorted(unquote(path.parent.name) for path in found)
