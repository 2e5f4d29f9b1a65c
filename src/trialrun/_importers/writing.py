"""Recording a foreign run. It is built under a temporary name, so it appears whole."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from trialrun._errors import UsageError
from trialrun._importers.foreign import ForeignRun, ForeignStudy
from trialrun._log import logger
from trialrun._search.objective import Objective
from trialrun._status import Status
from trialrun._store import layout
from trialrun._store.json import clean_text, dumps, number_text
from trialrun._store.masking.secrets import Secrets
from trialrun._store.read.system import system_log
from trialrun._store.record import read_record
from trialrun._store.studies import StudyFolder
from trialrun._store.study_names import StudyKey, StudyNames
from trialrun._store.write.media_writer import MediaWriter
from trialrun._study.opening.adoption import rescore

_IN_HEADER = ("name", "note", "tags", "start")
_PLACE: tuple[str, ...] = ("study", "study_id", "trial")


class ImportedStudy:
    """The study that holds a foreign one: that of an earlier import, or a new one."""

    def __init__(self, root: Path, study: ForeignStudy) -> None:
        (metric, direction), *further = study.objectives.items() or [(None, "minimize")]
        settings: dict[str, Any] = {"objective": metric, "direction": direction}
        settings["imported"] = study.key
        if further:
            settings |= {"further_objectives": further, "format": layout.NEWEST_FORMAT}
        stem = study.name.strip().encode()[:60].decode(errors="ignore") or "imported"
        folder = _folder_for(root, stem, settings)
        number = 1
        while folder is None:
            number += 1
            folder = _folder_for(root, f"{stem}-{number}", settings)
        self.folder: StudyFolder = folder
        self.settings = folder.settings()
        self._space = study.space
        self._highest = max(self.folder.numbers(), default=0)
        _check_objectives(self.settings, study)

    @property
    def is_adopted(self) -> bool:
        """Whether `tune` has gone on with it."""
        return "source" in self.settings

    def number_for(self, id: str, wanted: int | None) -> int:
        """The trial number of the run `id`, which an interrupted import may have claimed."""
        for number in (wanted, self._highest):
            if number and (self.folder.claimed(number) or {}).get("id") == id:
                return number
        number = wanted or self._highest + 1
        while not self.folder.claim(number, {"id": id}):
            number = max(number, self._highest) + 1
        self._highest = max(self._highest, number)
        return number

    def finish(self) -> None:
        if self._space and not self.is_adopted:
            self.folder.write_space({"space": self._space})


def _check_objectives(settings: dict[str, Any], study: ForeignStudy) -> None:
    was = settings.get("imported_objectives") or Objective.from_settings(settings).names
    if len(study.objectives) > 1 and set(was) != study.objectives.keys():
        raise UsageError(
            f"the objectives of {study.name!r} were named {', '.join(was)} when it was first "
            f"imported, and are now {', '.join(study.objectives)}, so its new trials cannot be "
            "ranked with the old. Import it into another runs folder, with --dir."
        )


def _folder_for(root: Path, name: str, settings: dict[str, Any]) -> StudyFolder | None:
    """`None` if other studies have the name. The id is the same wherever it is imported."""
    source = settings["imported"]
    folders = [StudyFolder(root, StudyKey(name, id)) for id in StudyNames(root).ids(name)]
    folders = folders or [StudyFolder(root, name)]
    key = StudyKey(name, layout.id_from(sha256(ascii(source).encode()).digest()))
    for folder in folders:
        if folder.create(settings, key) or folder.settings().get("imported") == source:
            return folder
    return None


class RunWriter:
    def __init__(self, root: Path, source: str, copies_files: bool) -> None:
        self._root, self._source, self._copies_files = root, source, copies_files
        self._secrets = Secrets.from_environment()
        self.studies: dict[str, ImportedStudy] = {}

    def write(self, run: ForeignRun) -> str:
        """Returns "new", "updated" or "unchanged"."""
        folder = self._root / layout.id_from(bytes.fromhex(run.key))
        was: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            was = layout.read_document(folder / layout.HEADER)
        earlier = was.get("imported", {}).get("stamp", "")
        copies = self._copies_files or earlier.endswith("True")  # a link never replaces a copy
        stamp = f"{run.stamp} {copies}"
        if earlier == stamp or (folder / layout.owner_log(2)).exists():  # it has gone on here
            return "unchanged"
        if was:
            study = StudyFolder(self._root, StudyKey.of_run(was))
            if study.exists():
                _check_objectives(study.settings(), run.study)
        layout.prepare_root(self._root)
        with layout.draft_in(self._root) as draft:
            draft.mkdir()
            fields = self._write_events(draft, run, copies)
            header = {name: fields[name] for name in _IN_HEADER if fields.get(name) is not None}
            place = {name: was[name] for name in _PLACE if name in was}
            place = place or self._place(run, folder.name)
            origin = {"source": self._source, "stamp": stamp}
            header = self._secrets.hide_record(header | place) | {"imported": origin}
            document = {"format": layout.FORMAT, "id": folder.name, **header}
            (draft / layout.HEADER).write_bytes(dumps(document))
            _move_in(draft, folder)
        study = StudyFolder(self._root, StudyKey.of_run(place))
        if study.exists():
            settings = study.settings()
            if "source" in settings:
                rescore(read_record(folder), settings)
        return "updated" if was else "new"

    def _place(self, run: ForeignRun, id: str) -> dict[str, Any]:
        if run.study.key not in self.studies:
            self.studies[run.study.key] = ImportedStudy(self._root, run.study)
        study = self.studies[run.study.key]
        return {**study.folder.header(), "trial": study.number_for(id, run.trial)}

    def _write_events(self, draft: Path, run: ForeignRun, copies: bool) -> dict[str, Any]:
        media = MediaWriter(str(draft), 1, self._secrets, "imported")
        last = 0.0

        def add_media(name: str, item: Any, place: dict[str, Any]) -> None:
            if item.problem:
                logger.warning(f"{name!r} is left out: {item.problem}", topic=name, scope=self)
                return
            entry = place | {"name": clean_text(name), "kind": item.kind}
            media.add(entry, item.suffix, item.data)

        def log(values: Mapping[str, Any], time: float, step: float | None, fold: Any) -> None:
            nonlocal last
            last = max(last, time)
            place = {"t": time, "step": step, "fold": fold}
            place = {key: value for key, value in place.items() if value is not None}
            numbers = {}
            for name, value in values.items():
                if isinstance(value, list):
                    for each in value:
                        add_media(name, each._encoded, place)
                elif value - value:  # NaN or an infinity
                    numbers[name] = number_text(value)
                else:
                    numbers[name] = value
            if numbers:
                events.write(dumps(place | {"m": numbers}))

        with open(draft / layout.owner_log(1), "wb") as events:
            fields = run.read(log)
            artifacts = fields.pop("artifacts", {}).items()
            notes = [_bring(each, draft / layout.FILES / at, copies) for at, each in artifacts]
            fields["dropped"] = "; ".join(filter(None, [*notes, fields.get("dropped")])) or None
            system = fields.pop("system", None)
            if system:
                system_log(draft, 1).write_bytes(b"".join(map(dumps, system)))
            if not fields["status"]:
                reason = "it had not ended when it was imported; import it again once it has"
                fields |= {"status": Status.LOST, "reason": reason}
            end = fields.pop("end") or max(last, fields["start"])
            rest = {n: x for n, x in fields.items() if n not in _IN_HEADER and x is not None}
            rest = {"pid": None, "no_retry": True, **self._secrets.hide_record(rest)}
            events.write(dumps({"t": end, "set": rest}))
        return fields


def _bring(source: Path, files: Path, copies: bool) -> str | None:
    """Copy or link the files. Returns where they are, if they are not in the record."""
    if not any(source.iterdir()):
        return None
    bring = shutil.copy2 if copies else os.symlink
    for at, _, names in os.walk(source):
        target = files / os.path.relpath(at, source)
        target.mkdir(parents=True, exist_ok=True)
        for name in names:
            bring(os.path.join(at, name), target / name)
    if copies:
        return None
    return f"linked to {source}"


def _move_in(draft: Path, folder: Path) -> None:
    """An earlier import's files are replaced, its header last. Labels and other files stay."""
    if not folder.exists():
        draft.rename(folder)
        return
    paths = [Path(at, name) for at, _, names in os.walk(draft) for name in names]
    for path in sorted(paths, key=lambda path: path == draft / layout.HEADER):
        target = folder / path.relative_to(draft)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)
