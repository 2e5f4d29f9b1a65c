"""A study's folder: its settings, and a claim for each trial number."""

import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from trialrun._errors import TrialrunError, UsageError, suggest
from trialrun._search.objective import Objective
from trialrun._store import layout
from trialrun._store.json import dumps
from trialrun._store.study_names import NO_ID, StudyKey, StudyNames, encoded
from trialrun._store.write.attempt import delete_folder

SETTINGS = layout.STUDY_SETTINGS
SPACE = "space.json"
STATE = "state.json"
STOP = "stop.json"
STOPPED = "it was stopped on request"
_ID_TRIES = 50


class StudyFolder:
    def __init__(self, root: Path, name: str | StudyKey) -> None:
        """`name` may be `NAME@ID`. The study need not exist yet."""
        self.root = root
        self._key = None
        if isinstance(name, StudyKey):
            self._key = name
            name = name.name
        self._asked = name
        if not name.strip() or (len(encoded(name)) > 200 and self.key is None):
            raise UsageError(f"a study's name is 1 to about 60 characters, got {name!r:.80}.")

    @property
    def key(self) -> StudyKey | None:
        """`None` until the study has a folder. Raises if several have the name."""
        if self._key is None:
            self._key = StudyNames(self.root).find(self._asked)
        return self._key

    @property
    def name(self) -> str:
        """What names this study alone, as the runs folder is now."""
        if self.key is None:
            return self._asked
        return StudyNames(self.root).label(self.key)

    @property
    def path(self) -> Path:
        return _path_of(self.root, self.key or StudyKey(self._asked, NO_ID))

    def header(self) -> dict[str, str]:
        """The fields by which a run belongs to this study, which exists."""
        assert self.key is not None
        return self.key.header()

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

    def create(self, settings: dict[str, Any], key: StudyKey | None = None) -> bool:
        """Create the study's folder and settings. False if the study already exists."""
        try:
            if self.key is None:
                self._key = self._agree_on(key or StudyKey(self._asked, layout.new_id()))
            if self.exists():
                return False
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise layout.unwritable(self.root, error) from None
        return self._claim(SETTINGS, settings)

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
            claim = self.claimed(number)
            if claim:
                layout.replace_file(self.path / f"trial-{number}.json", dumps(claim | fields))

    def claimed(self, number: int) -> dict[str, Any] | None:
        """What was claimed under `number`: `None` if nothing, and `{}` if it cannot be read."""
        return self._claimed(f"trial-{number}.json")

    def claim_inputs(self, number: int, inputs: dict[str, Any]) -> bool:
        """Add to what is known of the trials' inputs. False if another process has the number."""
        return self._claim(f"inputs-{number}.json", {"inputs": inputs})

    def inputs(self, number: int) -> dict[str, Any] | None:
        return self._claimed(f"inputs-{number}.json")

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
        with suppress(OSError):
            self._id_file().unlink()
        self._key = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_key": None, "_asked": state.get("name")} | state)  # an earlier release

    def _id_file(self) -> Path:
        name = self._key.name if self._key else self._asked
        return self.root / layout.STUDIES / f"{encoded(name)}.json"

    def _agree_on(self, proposed: StudyKey) -> StudyKey:
        """Commands that begin a study of one name at the same time all get the first one's id."""
        path = self._id_file()
        layout.prepare_root(self.root)
        path.parent.mkdir(exist_ok=True)
        claim = dumps({"format": layout.FORMAT, "id": proposed.id})
        for _ in range(_ID_TRIES):
            if layout.claim_file(path, claim):
                return proposed
            with suppress(FileNotFoundError, ValueError):
                id = str(layout.read_document(path).get("id"))
                if id == NO_ID or layout.RUN_ID.fullmatch(id):
                    return proposed._replace(id=id)
            time.sleep(0.02)  # without hard links, a claim is empty for a moment
        layout.replace_file(path, claim)  # it is damaged
        return proposed

    def _read(self, name: str) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return layout.read_document(f"{self.path}/{name}")
        return {}

    def _claimed(self, name: str) -> dict[str, Any] | None:
        try:
            return layout.read_document(f"{self.path}/{name}")
        except FileNotFoundError:
            return None
        except (OSError, ValueError):
            return {}

    def _claim(self, name: str, content: dict[str, Any]) -> bool:
        try:
            return layout.claim_file(
                f"{self.path}/{name}", dumps({"format": layout.FORMAT, **content})
            )
        except OSError as error:
            raise layout.unwritable(self.root, error) from None


@lru_cache(maxsize=64)  # a search asks for it several times in each trial
def _path_of(root: Path, key: StudyKey) -> Path:
    return root / layout.STUDIES / key.folder_name


def study_names(root: Path) -> list[str]:
    names = StudyNames(root)
    top = root / layout.STUDIES
    keys = (key for key in names.all() if (top / key.folder_name / SETTINGS).exists())
    return sorted(map(names.label, keys))
