"""Record, tune and compare machine-learning training runs."""

from trialrun import _old_pickles as _old_pickles

__version__ = "0.1.0"
_RENDERER = "trialrun._web.notebook"  # which draws records: see `_store.record.RecordRenderer`

TYPE_CHECKING = False  # importing `typing` would take longer than all of this

if TYPE_CHECKING:
    from trialrun import hooks as hooks
    from trialrun import integrations as integrations
    from trialrun import pruners as pruners
    from trialrun import samplers as samplers
    from trialrun._api.launching import run as run
    from trialrun._api.learning import learn as learn
    from trialrun._api.learning import predict as predict
    from trialrun._api.managing import archive as archive
    from trialrun._api.managing import copy as copy
    from trialrun._api.managing import note as note
    from trialrun._api.managing import purge as purge
    from trialrun._api.managing import restore as restore
    from trialrun._api.managing import tag as tag
    from trialrun._api.reading import diff as diff
    from trialrun._api.reading import get as get
    from trialrun._api.reading import runs as runs
    from trialrun._api.recording import start as start
    from trialrun._api.rerun import rerun as rerun
    from trialrun._api.rerun import resume as resume
    from trialrun._api.stopping import stop as stop
    from trialrun._api.study import Study as Study
    from trialrun._api.study import studies as studies
    from trialrun._api.tuning import tune as tune
    from trialrun._api.viewing import compare as compare
    from trialrun._api.viewing import ui as ui
    from trialrun._api.viewing import view as view
    from trialrun._errors import Exhausted as Exhausted
    from trialrun._errors import Pruned as Pruned
    from trialrun._errors import TrialrunError as TrialrunError
    from trialrun._errors import UsageError as UsageError
    from trialrun._loop.hook import Hook as Hook
    from trialrun._loop.loop import Loop as Loop
    from trialrun._media.kinds import Audio as Audio
    from trialrun._media.kinds import Histogram as Histogram
    from trialrun._media.kinds import Image as Image
    from trialrun._media.kinds import Table as Table
    from trialrun._media.kinds import Text as Text
    from trialrun._run.active import active_run as active_run
    from trialrun._run.active import flags as flags
    from trialrun._run.active import hp as hp
    from trialrun._run.active import log as log
    from trialrun._run.active import run_dir as run_dir
    from trialrun._run.flags import Flags as Flags
    from trialrun._run.hp import HyperParameters as HyperParameters
    from trialrun._run.run import Run as Run
    from trialrun._store.catalog.diff import Diff as Diff
    from trialrun._store.catalog.tables import Records as Records
    from trialrun._store.read.history import History as History
    from trialrun._store.read.media import MediaItem as MediaItem
    from trialrun._store.record import Record as Record
    from trialrun._tabular.trained import Trained as Trained

# Each public name is loaded from its module at first use, so that `import trialrun` costs nothing.
_HOMES = {
    "_api.launching": ("run",),
    "_api.learning": ("learn", "predict"),
    "_api.managing": ("archive", "copy", "note", "purge", "restore", "tag"),
    "_api.reading": ("diff", "get", "runs"),
    "_api.recording": ("start",),
    "_api.stopping": ("stop",),
    "_api.rerun": ("rerun", "resume"),
    "_api.study": ("Study", "studies"),
    "_api.tuning": ("tune",),
    "_api.viewing": ("compare", "ui", "view"),
    "_errors": ("Exhausted", "Pruned", "TrialrunError", "UsageError"),
    "_loop.hook": ("Hook",),
    "_tabular.trained": ("Trained",),
    "_loop.loop": ("Loop",),
    "_media.kinds": ("Audio", "Histogram", "Image", "Table", "Text"),
    "_run.active": ("active_run", "flags", "hp", "log", "run_dir"),
    "_run.flags": ("Flags",),
    "_run.hp": ("HyperParameters",),
    "_run.run": ("Run",),
    "_store.catalog.diff": ("Diff",),
    "_store.read.history": ("History",),
    "_store.read.media": ("MediaItem",),
    "_store.record": ("Record",),
    "_store.catalog.tables": ("Records",),
}
_PACKAGES = ("hooks", "integrations", "pruners", "samplers")

if not TYPE_CHECKING:
    __all__ = sorted([*_PACKAGES, *(name for names in _HOMES.values() for name in names)])

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in _PACKAGES:
            return import_module(f"trialrun.{name}")
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"trialrun.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'trialrun' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
