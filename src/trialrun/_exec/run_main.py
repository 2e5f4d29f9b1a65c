"""Executing a script as `python` would, but with some of its constants replaced."""

from __future__ import annotations

import ast
import builtins
import os
import sys
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

from trialrun._capture.bridge import ParserBridge
from trialrun._capture.config_files import ConfigFiles
from trialrun._capture.overrides import FlagWatcher
from trialrun._capture.patches import Patches
from trialrun._exec.target import ScriptTarget
from trialrun._flags.constants import Constant
from trialrun._flags.flag import canonical
from trialrun._flags.literals import find_literals, replace_literals
from trialrun._flags.nested import file_names
from trialrun._flags.script_flags import ScriptFlags, declares_flags
from trialrun._run.resolver import Resolver
from trialrun._run.state import RunState
from trialrun.integrations._registry import activate

# The relaunch of a script, by a library that starts one process for each device.
FOLLOW = "import sys; del sys.path[0]; from trialrun._exec.child import follow; follow()"
# Python's own command follows this. It expects the working folder on the path.
_SPAWNED = (
    "import sys; _ = sys.path.pop(0); from trialrun._exec import child; "
    "sys.path.insert(0, _); child.spawned(); "
)
_RANK = FOLLOW.replace("follow", "rank")


def become_torchrun(ranks: int) -> None:
    """Exec torchrun, with a rendezvous on a free loopback port. Each rank runs `child.main`."""
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    os.execv(sys.executable, [*torchrun, *meeting, "--no-python", sys.executable, "-c", _RANK])


def run_with_flags(script: ScriptTarget, run: RunState, patches: Patches, leads: bool) -> None:
    watcher = FlagWatcher(run, script.path) if leads else None
    bridge = ParserBridge(run.resolver, script.flags or ScriptFlags(script.label), watcher)
    bridge.learn_secret = run.log.secrets.hide_fields
    connect(script, patches, bridge)
    try:
        run_script(script, patches, bridge)
    except SystemExit as exit:
        if not exit.code:
            bridge.reject_unknown(ended=True)
        raise
    finally:
        if watcher:
            watcher.check()
    bridge.reject_unknown(ended=True)


def connect(script: ScriptTarget, patches: Patches, bridge: ParserBridge) -> None:
    """Have the script's parsers and configuration files get their flags through `bridge`."""
    files = ConfigFiles(bridge, patches, script.config_folders, script.tree)
    bridge.files, bridge.scan, bridge.resolver.on_receive = files, script.scan, files.consider
    files.add(script.given_files())
    files.consider(script.arguments)
    activate(patches, "patch_flags", bridge)


def run_script(script: ScriptTarget, patches: Patches, bridge: ParserBridge) -> None:
    path, module = str(script.path), script.module
    sys.argv = [path if module else os.path.relpath(path), *script.arguments]
    sys.path.insert(0, str(script.cwd) if module else os.path.dirname(os.path.realpath(path)))
    _follow_relaunches(patches, path, module)
    _execute(script, "__main__", patches, bridge)


def repeat_flags(script: ScriptTarget, run: RunState, patches: Patches) -> None:
    """In a process that `multiprocessing` has started afresh. It records no flags."""
    import runpy

    def load(original: Any, target: str, **options: Any) -> Any:
        if options.get("run_name") != "__mp_main__":
            return original(target, **options)
        return _execute(script, "__mp_main__", patches, bridge)

    resolver = Resolver(lambda: run.resolver.given, run.client, lambda **fields: None)
    bridge = ParserBridge(resolver, script.flags or ScriptFlags(script.label))
    connect(script, patches, bridge)
    patches.wrap(runpy, "run_module" if script.module else "run_path", load)


def offer_literals(bridge: ParserBridge, constants: Mapping[str, Constant]) -> dict[ast.AST, Any]:
    """Record the constants. Returns the new value for the node of each that was given."""
    changed = bridge.offer_all(each.flag for each in constants.values())
    bridge.receive({n: each.flag.default for n, each in constants.items()} | changed, changed)
    return {constants[name].node: value for name, value in changed.items()}


def _set_constants(
    script: ScriptTarget, tree: ast.Module, patches: Patches, bridge: ParserBridge
) -> dict[str, Constant]:
    """Record the script's constants, replace those that were given, and return them all.

    If the script also declares flags, only the constants that were given count.
    """
    constants, _, modules = find_literals(tree, [script.path.parent, script.cwd])
    if constants and declares_flags(tree):
        bridge.resolver.on_receive(each.flag.default for each in constants.values())
        wanted = bridge.resolver.wanted()
        constants = {
            name: each
            for name, each in constants.items()
            if not wanted.isdisjoint(map(canonical, (name, *each.flag.aliases)))
        }
    if new := offer_literals(bridge, constants):
        _warn_of_copies(script, tree, [x for x in constants.values() if x.node in new], bridge)
        for each in (tree, *modules.values()):
            replace_literals(each, new)
        trees = {os.path.realpath(path): each for path, each in modules.items()}

        def get_code(original: Any, loader: Any, name: str) -> Any:
            if (changed := trees.get(os.path.realpath(loader.path))) is None:
                return original(loader, name)
            return compile(changed, loader.path, "exec", dont_inherit=True)

        if trees:
            patches.wrap(SourceFileLoader, "get_code", get_code)
    return constants


def _warn_of_copies(
    script: ScriptTarget, tree: ast.Module, given: list[Constant], bridge: ParserBridge
) -> None:
    for flag, _, keys, _ in (each for each in given if each.keys[1:] and bridge.watcher):
        from trialrun._flags.copies import replaced_at

        if line := replaced_at(tree, keys, (*flag.aliases, flag.name)[0].partition(".")[0]):
            bridge.resolver.client.warn_once(
                f"copy {flag.name}",
                f"{script.path.name} line {line} may replace {flag.name} in a copy, which trialrun "
                "cannot see. If it does, the given value is recorded, and has no effect.",
            )


def _may_open_config(tree: ast.Module, flags: ScriptFlags) -> bool:
    words = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return bool(flags.texts or file_names([*words, *(f.origin for f in flags.flags.values())]))


def _execute(
    script: ScriptTarget, name: str, patches: Patches, bridge: ParserBridge
) -> dict[str, Any]:
    main, path, module = ModuleType(name), str(script.path), script.module
    with open(path, "rb") as file:
        tree = ast.parse(file.read(), path)
    constants = _set_constants(script, tree, patches, bridge)
    if bridge.files and _may_open_config(tree, bridge.script_flags):
        bridge.files.expect()
    if bridge.watcher:
        bridge.watcher.watch_script(tree, vars(main), constants)
    vars(main).update(
        __file__=path,
        __cached__=None,
        __builtins__=builtins,
        __loader__=SourceFileLoader(name, path),
    )
    if module:
        from importlib.util import find_spec

        main.__spec__ = find_spec(f"{module}.__main__" if path.endswith("__main__.py") else module)
        main.__package__ = main.__spec__.parent if main.__spec__ else None
    sys.modules[name] = main
    exec(compile(tree, path, "exec", dont_inherit=True), vars(main))
    return vars(main)


def _follow_relaunches(patches: Patches, path: str, module: str | None) -> None:
    """Lightning starts the script again for each further rank, which must get the same flags."""
    starts = [["-m", module], ["-m", f"{module}.__main__"]] if module else [[path]]

    def popen(original: Any, process: Any, args: Any = None, *rest: Any, **options: Any) -> Any:
        if isinstance(args, list | tuple) and list(args[:1]) == [sys.executable]:
            words = [str(word) for word in args[1:]]
            words = words[words[:1] == ["-u"] :]
            start, arguments = words[: len(starts[0])], words[len(starts[0]) :]
            rank = (options.get("env") or os.environ).get("LOCAL_RANK")
            if start in starts and (arguments == sys.argv[1:] or rank != os.getenv("LOCAL_RANK")):
                args = [sys.executable, "-c", FOLLOW, *arguments]
        return original(process, args, *rest, **options)

    patches.when_imported("subprocess", lambda m: patches.wrap(m.Popen, "__init__", popen))


def join_spawned(patches: Patches) -> None:
    """Have each interpreter that `multiprocessing` or joblib starts call `child.spawned` first."""

    def spawn(original: Any, path: Any, args: list[Any], descriptors: Any) -> Any:
        at = args.index("-c") + 1 if "-c" in args else 0
        if at and os.fsdecode(path) == sys.executable and "resource_tracker" not in args[at]:
            args = [*args[:at], _SPAWNED + args[at], *args[at + 1 :]]
        return original(path, args, descriptors)

    def prepare(original: Any, *args: Any, **options: Any) -> dict[str, Any]:
        return {**original(*args, **options), "trialrun": _JoinOnLoad()}

    def patch_loky(module: ModuleType) -> None:
        patches.wrap(module, "get_preparation_data", prepare)

    patches.when_imported(
        "multiprocessing.util", lambda m: patches.wrap(m, "spawnv_passfds", spawn)
    )
    for loky in ("loky", "joblib.externals.loky"):
        patches.when_imported(f"{loky}.backend.spawn", patch_loky)


class _JoinOnLoad:
    """A worker of loky unpickles this first."""

    def __reduce__(self) -> Any:
        from trialrun._exec.child import spawned

        return spawned, ()
