"""Executing a script as `python` would, with the given values written into its source."""

from __future__ import annotations

import ast
import builtins
import os
import sys
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from itertools import pairwise
from types import ModuleType
from typing import Any

from trialrun._capture.flags.bridge import ParserBridge
from trialrun._capture.flags.child_bridge import ChildBridge
from trialrun._capture.flags.config_files import ConfigFiles
from trialrun._capture.flags.edits import Edits
from trialrun._capture.flags.overrides import FlagWatcher
from trialrun._capture.patches import Patches
from trialrun._exec.child.launches import Launches
from trialrun._exec.child.shadows import Shadows
from trialrun._exec.targets.target import ScriptTarget
from trialrun._flags.flag import Given, canonical
from trialrun._flags.nested import file_names
from trialrun._flags.scan.constants import Constant
from trialrun._flags.scan.literals import find_literals, with_values
from trialrun._flags.scan.parsing import parse_code
from trialrun._flags.scan.script_flags import ScriptFlags, declares_flags
from trialrun._run.protocol import TrialClient
from trialrun._run.state import RunState
from trialrun.integrations._registry import activate_flags

_RANK = "import sys; del sys.path[0]; from trialrun._exec.child.entry import rank; rank()"


def become_torchrun(ranks: int) -> None:
    """Exec torchrun, with a rendezvous on a free loopback port. Each rank runs `child.main`."""
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    os.execv(sys.executable, [*torchrun, *meeting, "--no-python", sys.executable, "-c", _RANK])


def run_with_flags(
    script: ScriptTarget, run: RunState, patches: Patches, launches: Launches, leads: bool
) -> None:
    flags = script.flags or ScriptFlags(script.label)
    watcher = FlagWatcher(run, script.path) if leads else None
    bridge = ParserBridge(run.resolver, flags, watcher)
    bridge.learn_secret = run.log.secrets.learn_fields
    if leads:
        connect(script, patches, bridge, launches)
    elif list(script.arguments) == launches.facts.arguments:
        bridge.on_claim = launches.edits.note_claim  # the leader may leave the parsing to this one
        connect(script, patches, bridge, launches)
    else:
        bridge = connect_child(script, run.resolver.given, run.client, patches)
    try:
        run_script(script, bridge, launches.edits)
    except SystemExit as exit:
        if not exit.code:
            bridge.reject_unknown(ended=True)
        raise
    finally:
        if watcher:
            watcher.finish()
    bridge.reject_unknown(ended=True)


def connect(
    script: ScriptTarget, patches: Patches, bridge: ParserBridge, launches: Launches
) -> None:
    """Have the script's parsers and configuration files get their flags through `bridge`."""
    files = ConfigFiles(bridge, patches, script.config_folders, launches.edits)
    bridge.files = files
    bridge.scan = script.scan
    bridge.resolver.on_receive = files.consider
    bridge.is_claimed_elsewhere = launches.edits.is_claimed
    launches.on_launch = files.hand_to_child
    launches.on_script = bridge.note_program
    files.add(script.given_files())
    files.consider(script.arguments)
    activate_flags(patches, bridge)


def connect_child(
    script: ScriptTarget, given: Given, client: TrialClient, patches: Patches
) -> ParserBridge:
    """In a process that the script has started with arguments of its own. It records no flags."""
    bridge = ChildBridge(given, client, script.flags or ScriptFlags(script.label), script.path)
    bridge.scan = script.scan
    activate_flags(patches, bridge)
    return bridge


def run_script(script: ScriptTarget, bridge: ParserBridge, edits: Edits) -> None:
    path = str(script.path)
    module = script.module
    if module:
        program = path
        folder = os.getcwd()
    else:
        program = os.path.relpath(path)
        folder = os.path.dirname(os.path.realpath(path))
    sys.argv = [program, *script.arguments]
    if not bridge.script_flags.parser:  # else its values are placed once they are parsed
        placed = bridge.resolver.paths.placed_word
        sys.argv[1:] = [placed(word, before) for before, word in pairwise(sys.argv)]
    sys.path.insert(0, folder)
    Shadows(folder).install()
    constants = _set_constants(script, bridge, edits)
    tree = ast.parse(script.path.read_bytes(), path)
    if bridge.files and _may_open_config(tree, bridge.script_flags):
        bridge.files.expect()
        _add_overriding_files(tree, bridge, bridge.files)
    bridge.prepare_files()
    main = ModuleType("__main__")
    if bridge.watcher:
        bridge.watcher.watch_script(tree, vars(main), constants)
    vars(main).update(
        __file__=path,
        __cached__=None,
        __builtins__=builtins,
        __loader__=SourceFileLoader("__main__", path),
    )
    if module:
        from importlib.util import find_spec

        if path.endswith("__main__.py"):
            module += ".__main__"
        main.__spec__ = find_spec(module)
        if main.__spec__ is not None:
            main.__package__ = main.__spec__.parent
    sys.modules["__main__"] = main
    exec(compile(tree, path, "exec", dont_inherit=True), vars(main))


def offer_literals(bridge: ParserBridge, constants: Mapping[str, Constant]) -> dict[ast.expr, Any]:
    """Record the constants. Returns the new value for the node of each that changes."""
    changed = bridge.offer_all(each.flag for each in constants.values())
    bridge.receive({n: each.flag.default for n, each in constants.items()} | changed, changed)
    given = {constants[name].node: value for name, value in changed.items()}
    return given | _private_paths(bridge, constants, given)


def _private_paths(
    bridge: ParserBridge, constants: Mapping[str, Constant], given: Mapping[ast.expr, Any]
) -> dict[ast.expr, Any]:
    new = {}
    for name, each in constants.items():
        if each.node in given or not isinstance(each.node, ast.Name):  # a name follows another
            value = given.get(each.node, each.flag.default)
            private = bridge.resolver.paths.placed(name, value)
            if private is not value:
                new[each.node] = private
    return new


def _set_constants(script: ScriptTarget, bridge: ParserBridge, edits: Edits) -> dict[str, Constant]:
    """Record the script's constants, write those that were given, and return them all.

    If the script also declares flags, only the constants that were given count.
    """
    tree = parse_code(edits.original(script.path))
    if tree is None:  # Python reports the error
        return {}
    folders = [script.path.parent, script.cwd]
    constants, _, modules = find_literals(tree, folders, lambda p: parse_code(edits.original(p)))
    new: dict[ast.expr, Any] = {}
    if constants and declares_flags(tree):
        bridge.resolver.on_receive(each.flag.default for each in constants.values())
        wanted = bridge.resolver.wanted()
        others = {
            name: each
            for name, each in constants.items()
            if wanted.isdisjoint(map(canonical, (name, *each.flag.aliases)))
        }
        constants = {name: each for name, each in constants.items() if name not in others}
        new = _private_paths(bridge, others, {})
    new |= offer_literals(bridge, constants)
    if new:
        for path, module in {**modules, script.path: tree}.items():
            own = {node: new[node] for node in ast.walk(module) if node in new}
            if own:
                edits.put(path, with_values(edits.original(path), own))
        if "numba" in bridge.script_flags.imports and not script.tree:
            # Numba compiles constants in, and judges its cache by the user's unchanged file.
            os.environ["NUMBA_CACHE_DIR"] = f"{edits.folder}/numba"
    return constants


def _add_overriding_files(tree: ast.Module, bridge: ParserBridge, files: ConfigFiles) -> None:
    """A file that the script names itself must get a given value too, if it outranks the parser."""
    if bridge.script_flags.texts and bridge.script_flags.parser:
        from trialrun._flags.scan.copies import merges_over_arguments

        if merges_over_arguments(tree):
            files.consider(sorted(bridge.script_flags.texts), only_with_given=True)


def _may_open_config(tree: ast.Module, flags: ScriptFlags) -> bool:
    words = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return bool(flags.texts or file_names([*words, *(f.origin for f in flags.flags.values())]))
