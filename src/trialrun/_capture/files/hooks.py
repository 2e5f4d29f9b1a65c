"""The audit hooks and patches that tell a run's `ReadWatcher` what this process does with files."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from trialrun._capture.audit import listen
from trialrun._capture.files import asking, sought
from trialrun._capture.files.computed import ComputedPaths
from trialrun._capture.files.torch_weights import watch_weights
from trialrun._capture.files.writes import Change, absolute_path, watch_python, watch_savers
from trialrun._capture.patches import Patches
from trialrun._capture.pausing import is_unwatched
from trialrun._run import active
from trialrun._run.channel import RemoteClient
from trialrun._run.state import RunState

if TYPE_CHECKING:
    from trialrun._capture.files.reads import ReadWatcher

watchers: dict[RunState | None, ReadWatcher] = {}


def watch_computed_paths(tree: str, listener: Callable[[str], object], patches: Patches) -> None:
    """Tell `listener` of each absolute path that the project's code makes, tests or passes on."""
    watcher = watchers.get(active.current())
    if watcher is not None:
        watcher.computed = ComputedPaths(tree, listener)
        watcher.computed.watch(patches)


def knows_flags() -> bool:
    """Whether this process has declared the run's flags, as its children have not."""
    watcher = watchers.get(active.current())
    return watcher is not None and watcher.writes.knows_flags


def watch_native_files(patches: Patches) -> None:
    def hdf5(original: Any, file: Any, name: Any, mode: str = "r", *args: Any, **more: Any) -> Any:
        if mode in ("r", "r+", "a"):
            flags = os.O_RDONLY
        else:
            flags = os.O_WRONLY
        _on_open((name, mode, flags), is_store=mode == "a")
        return original(file, name, mode, *args, **more)

    watch_savers(_on_change, patches)
    asking.watch_tests(_on_test, patches)
    run = active.current()
    if run is None or run.objective:  # a function's run is not yet active
        watch_weights(_on_weights_copied, _on_weights_loaded, _before_torch_saves, patches)
        for name in ("torch.utils.tensorboard", "tensorboardX"):
            patches.when_imported(
                name, lambda module: patches.wrap(module.SummaryWriter, "add_scalar", _add_scalar)
            )
    patches.when_imported("h5py", lambda module: patches.wrap(module.File, "__init__", hdf5))


@cache
def install() -> None:
    listen("open", _on_open)
    listen("sqlite3.connect", lambda args: _on_open((args[0], "r", os.O_RDONLY), is_store=True))
    listen("http.client.connect", _on_connect)
    listen("os.system", lambda args: _on_program(args[0]))
    listen("subprocess.Popen", lambda args: _on_program(args[1]))
    listen("shutil.copyfile", _on_copy)
    listen("os.listdir", partial(_on_listing, is_by_name=True))
    listen("os.scandir", _on_listing)
    listen("glob.glob/2", lambda args: _on_glob(args[2] or ".", args[0]))
    listen("pathlib.Path.glob", lambda args: _on_glob(*args))
    listen("pathlib.Path.rglob", lambda args: _on_glob(args[0] / "**", args[1]))
    watch_python(_on_change)


def _watcher() -> ReadWatcher | None:
    """A forked child is watched only if there is a supervisor that it can tell."""
    if not watchers or is_unwatched():
        return None
    run = active.current()
    if run and (run.pid == os.getpid() or isinstance(run.client, RemoteClient)):
        return watchers.get(run)
    return None


def _on_open(args: tuple[Any, ...], is_store: bool = False) -> None:
    if args[2] & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND):
        return
    watcher = _watcher()
    if watcher is None:
        return
    path = absolute_path(args[0])
    if path:
        watcher.on_read(path, is_store=is_store)


def _on_program(command: Any) -> None:
    watcher = _watcher()
    if watcher and asking.is_the_projects_call():
        watcher.on_program(command)


def _on_copy(args: tuple[Any, ...]) -> None:
    source, target = map(absolute_path, args)
    watcher = _watcher()
    if watcher and source and target:
        watcher.on_copy(source, target)


def _on_test(name: Any, is_there: bool) -> None:
    watcher, path = _watcher(), absolute_path(name)
    if watcher and path:
        if watcher.computed is not None:
            watcher.computed.add(path)
        if not is_there:
            watcher.on_sought(path, sought.MISSING)
        elif watcher.writes.is_trial:
            watcher.on_found(path)


def _on_glob(folder: Any, pattern: Any) -> None:
    watcher, top = _watcher(), absolute_path(folder)
    if watcher and top and absolute_path(pattern) and asking.is_the_projects_call():
        watcher.on_sought(os.path.join(top, os.fsdecode(pattern)), sought.PATTERN)


def _on_weights_copied(fingerprint: int) -> None:
    watcher = _watcher()
    if watcher:
        watcher.models.on_copy(fingerprint)


def _on_weights_loaded(fingerprint: int) -> None:
    watcher = _watcher()
    if watcher:
        watcher.models.on_load(fingerprint)


def _add_scalar(original: Any, writer: Any, *args: Any, **kwargs: Any) -> Any:
    run = active.current()
    if run:
        tag = args[0] if args else kwargs.get("tag")
        run.before_report({tag: None})
    return original(writer, *args, **kwargs)


def _before_torch_saves(name: Any, has_weights: bool) -> None:
    watcher, path = _watcher(), absolute_path(name)
    if watcher and path:
        watcher.models.before_writing(path, has_weights)


def _on_connect(args: tuple[Any, ...]) -> None:
    watcher = _watcher()
    if watcher:
        watcher.writes.has_connected = True


def _on_listing(args: tuple[Any, ...], is_by_name: bool = False) -> None:
    """Unless `is_by_name`, the listing may be a step of a `glob`, whose pattern says more."""
    frame = sys._getframe(2)
    if frame.f_code.co_name == "_scandir" and frame.f_globals["__name__"].startswith("trialrun"):
        frame = sys._getframe(4)  # past the wrapper by which a private folder's links are followed
    caller = frame.f_globals.get("__name__", "")
    if caller.startswith(("importlib", "_frozen_importlib", "trialrun", "shutil")):
        return
    folder = "." if args[0] is None else args[0]
    watcher, path = _watcher(), absolute_path(folder)
    if watcher and path:
        watcher.on_listing(path, is_by_name)


def _on_change(path: str, change: Change) -> None:
    watcher = _watcher()
    if watcher:
        watcher.on_change(path, change)
