"""Finding the integrations, and loading each when its library is imported."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from trialrun._capture.patches import Patches
from trialrun._capture.snapshot.environment import distributions, package_folders
from trialrun._libraries import LIBRARIES, Library
from trialrun.integrations._source import FlagSource

if TYPE_CHECKING:
    from trialrun._capture.flags.bridge import ParserBridge

GROUP = "trialrun.integrations"

Loader = Callable[[], Any]  # imports an integration


@cache
def installed() -> list[tuple[str, Loader]]:
    """Other packages' integrations: the module that each patches, and what loads it."""
    # With 150 packages, `importlib.metadata` takes 30 ms to find none, and this loop 1 ms.
    for folder in distributions(package_folders()):
        with suppress(OSError), open(f"{folder}/entry_points.txt", "rb", buffering=0) as file:
            if GROUP.encode() in file.read():
                from importlib.metadata import entry_points

                return [(each.name, each.load) for each in entry_points(group=GROUP)]
    return []


def activate_flags(patches: Patches, bridge: ParserBridge) -> None:
    """Have each integration's `patch_flags` called when its library is imported."""

    def patch(library: Library, integration: Any, module: ModuleType) -> None:
        if library.config_calls:
            bridge.read_calls()
        # It is not guarded: after a fault, the script would train with other values than given.
        integration.patch_flags(module, patches, FlagSource(bridge, library.name))

    _activate(patches, "patch_flags", lambda library: library.flags, patch)


def activate_results(patches: Patches) -> None:
    """Have each integration's `patch_results` called when its library is imported."""

    def patch(library: Library, integration: Any, module: ModuleType) -> None:
        from trialrun.integrations._guard import GuardedPatcher

        integration.patch_results(module, GuardedPatcher(patches, module.__name__, library.kind))

    _activate(patches, "patch_results", lambda library: library.results, patch)


def _activate(
    patches: Patches,
    function: str,
    files_of: Callable[[Library], Any],
    patch: Callable[[Library, Any, ModuleType], None],
) -> None:
    def patch_built_in(library: Library, file: str, module: ModuleType) -> None:
        patch(library, import_module(f"{GROUP}.{file}"), module)

    def patch_installed(name: str, load: Loader, module: ModuleType) -> None:
        integration = load()
        if hasattr(integration, function):
            patch(_described(name, integration), integration, module)

    for library in LIBRARIES:
        for name, file in files_of(library).items():
            patches.when_imported(name, partial(patch_built_in, library, file))
    for name, load in installed():
        patches.when_imported(name, partial(patch_installed, name, load))


def _described(module: str, integration: Any) -> Library:
    """Another package's integration states in its own module what the registry holds for ours."""
    parser_calls = re.compile(getattr(integration, "PARSER_CALLS", "")).pattern
    config_calls = re.compile(getattr(integration, "CONFIG_CALLS", "")).pattern
    return Library(module.partition(".")[0], parser_calls=parser_calls, config_calls=config_calls)


def installed_sources(imports: Collection[str]) -> list[Library]:
    """Those of the imported libraries for which another package's integration declares flags."""
    sources = []
    for name, load in installed():
        if name.partition(".")[0] not in imports:
            continue
        with suppress(Exception):  # the script's own process warns of it
            integration = load()
            if hasattr(integration, "patch_flags"):
                sources.append(_described(name, integration))
    return sources


def metric_sources(calls: Collection[str]) -> list[str]:
    """Where the metrics of a script with these calls come from, other than what it prints."""
    rules = [
        (r"trialrun\.(log|start|Loop|learn)", "its own calls of trialrun"),
        *((each.metric_calls, each.metrics) for each in LIBRARIES if each.metric_calls),
        (r".*(SummaryWriter|create_file_writer)", "its TensorBoard event files"),
    ]
    sources = [about for rule, about in rules if any(re.fullmatch(rule, call) for call in calls)]
    packages = {call.partition(".")[0] for call in calls}
    for name, _ in installed():
        if name.partition(".")[0] in packages:
            sources.append(f"the installed integration for {name}")
    return sources
