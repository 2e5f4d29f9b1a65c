"""Recording a flag's new value when the script changes it after it has received it.

A change is seen as it happens if it sets an attribute of a parser's result, and after each
top-level statement of the script. A thread finds the rest, such as `vars(args).update(...)` in a
function. docs/architecture.md gives the reasons.
"""

from __future__ import annotations

import _thread
import ast
import math
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from trialrun._capture.audit import listen
from trialrun._capture.flags.changed_values import as_setting
from trialrun._errors import Pruned
from trialrun._flags.flag import option_name
from trialrun._flags.nested import Keys, get_at
from trialrun._flags.scan.constants import Constant
from trialrun._flags.scan.statement_checks import STATEMENT, add_checks
from trialrun._log import logger
from trialrun._run.protocol import ABSENT, Effect, FlagChange
from trialrun._run.state import RunState
from trialrun._values.conversion import identity

if TYPE_CHECKING:
    from trialrun._capture.flags.replaced import ReplacedFlags
    from trialrun._flags.flow.uses import ChangeSite


class _Watch(NamedTuple):
    holder: Any  # a parser's result or other settings; None for a global of the script
    keys: Keys  # from there to the flag
    value: Any
    # The source updates it, so a change is judged only with the frame that made it: that tells a
    # schedule from a setting.
    is_updated: bool = False
    items: list[Any] | None = None  # of a list, which may be changed in place
    sites: frozenset[str] = frozenset()  # the places that have changed it so far


class FlagWatcher:
    def __init__(self, run: RunState, script: Path) -> None:
        self._run, self._resolver, self._script = run, run.resolver, script
        self._watches: dict[str, _Watch] = {}
        self._globals: dict[str, Any] = {}
        self._awaited: dict[str, Constant] = {}  # constants that have yet to be assigned
        self._variables: dict[str, Any] = {}  # the globals that hold a parser's result
        self._executed: list[CodeType] = []
        self._replaced: ReplacedFlags | None = None
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._looked = time.monotonic()  # when the last check began
        self._polls = False

    def watch_script(
        self, tree: ast.Module, variables: dict[str, Any], constants: dict[str, Constant]
    ) -> None:
        """Add the checks to `tree`, whose globals will be `variables`."""
        self._globals, self._awaited = variables, dict(constants)
        if constants:
            listen("exec", self._on_exec)
            with logger.guard("a changed flag", self._run.log):
                paths = {name: each.keys for name, each in constants.items()}
                self._replaced_flags().follow_constants(paths)
        listen(STATEMENT, lambda args: self._after_statement(sys._getframe(2)))
        add_checks(tree.body)

    def watch(self, holder: Any, paths: Mapping[str, Keys]) -> None:
        """The script is about to get `holder`, in which each flag lies at its keys."""
        self._watch(holder, paths)
        with logger.guard("a changed flag", self._run.log):
            self._replaced_flags().follow_result(holder, paths)

    def _watch(self, holder: Any, paths: Mapping[str, Keys]) -> None:
        """A number that already differs from the recorded one counts as a change."""
        with self._lock:
            for name, keys in paths.items():
                value = _held(holder, keys, ABSENT)
                if value is ABSENT:
                    continue
                recorded = self._resolver.received.get(name, value)
                is_replaced = self._replaced is not None and name in self._replaced.changed
                if type(value) in (int, float, bool) and recorded != value and not is_replaced:
                    value = recorded
                self._watches[name] = _Watch(holder, keys, value, items=_items(value))
        self._start_polling()

    def forget(self, holder: Any) -> None:
        with self._lock:
            self._watches = {
                n: each for n, each in self._watches.items() if each.holder is not holder
            }

    def is_watching(self, name: str) -> bool:
        return name in self._watches

    def watches(self, holder: Any, name: str) -> bool:
        watch = self._watches.get(name)
        return watch is not None and watch.holder is holder and os.getpid() == self._pid

    def on_set(self, assign: Callable[[], None], frame: FrameType) -> None:
        """`frame` sets an attribute that is watched, which `assign` does."""
        with self._lock:
            self.check()
            assign()
            self.check(frame, is_exact=True)

    def follow_call(self, function: Any, paths: Mapping[str, Keys], holder: Any = None) -> None:
        """A library is about to call `function` with `holder`, or else with each flag by name."""
        with logger.guard("a changed flag", self._run.log):
            self._replaced_flags().follow_call(function, holder, paths)

    def used_flags(self) -> set[str]:
        """Those that the script reads from the settings that it has been handed so far."""
        if self._replaced:
            return set(self._replaced.used)
        return set()

    def finish(self) -> None:
        self.check()
        if self._replaced is not None:
            self._replaced.finish()

    def report_unread(self, is_read_elsewhere: Callable[[str], bool]) -> None:
        if self._replaced is not None and os.getpid() == self._pid:
            self._replaced.report_unread(is_read_elsewhere)

    def _replaced_flags(self) -> ReplacedFlags:
        from trialrun._capture.flags.replaced import ReplacedFlags

        self._replaced = self._replaced or ReplacedFlags(self._resolver, self._script)
        return self._replaced

    def check(self, frame: FrameType | None = None, is_exact: bool = False) -> None:
        """Record the changes so far. `frame` has made them; if `is_exact`, just now."""
        if os.getpid() != self._pid:
            return
        with self._lock, logger.guard("a changed flag", self._run.log):
            now = time.monotonic()
            for name, watch in list(self._watches.items()):
                holder = self._globals if watch.holder is None else watch.holder
                value = _held(holder, watch.keys, watch.value)
                is_changed = value is not watch.value or _has_other_items(value, watch.items)
                if is_changed and (frame or not watch.is_updated):
                    try:
                        self._changed(name, watch, value, frame, is_exact)
                    except (Pruned, KeyboardInterrupt):  # the check at the script's end repeats it
                        self._watches[name] = watch
                        raise
            self._looked = now

    def _after_statement(self, frame: FrameType) -> None:
        if os.getpid() == self._pid:
            with self._lock:
                self._follow_globals()
                self.check(frame)

    def _follow_globals(self) -> None:
        for name in [n for n, each in self._awaited.items() if each.keys[0] in self._globals]:
            _, _, keys, is_updated = self._awaited.pop(name)
            value = self._globals[keys[0]]
            if keys[1:]:
                self._watch(value, {name: keys[1:]})
            else:
                self._watches.setdefault(name, _Watch(None, keys, value, is_updated, _items(value)))
                self._start_polling()
        for variable, old in self._variables.items():  # as in `args = Namespace(**merged)`
            new = self._globals.get(variable)
            if type(new) is type(old) and new is not old:
                moved = (name for name, watch in self._watches.items() if watch.holder is old)
                self._watches |= {name: self._watches[name]._replace(holder=new) for name in moved}
        holders = {id(watch.holder) for watch in self._watches.values() if watch.holder is not None}
        self._variables = {
            n: each for n, each in list(self._globals.items()) if id(each) in holders
        }

    def _changed(self, name: str, watch: _Watch, new: Any, frame: Any, is_exact: bool) -> None:
        from trialrun._flags.flow.uses import ChangeSite, Usage

        resolver = self._resolver
        value = resolver.paths.as_given(as_setting(new))
        self._watches[name] = watch._replace(value=new, items=_items(new))
        if value is ABSENT:
            del self._watches[name]  # or it would be kept alive
            return
        if identity(value) == identity(resolver.received.get(name)):
            return
        site = self._site(frame, watch) if frame else ChangeSite()
        if watch.holder is not None and not is_exact:  # through its dict, which hides a formula
            site = site._replace(here=max(site.here, Usage.POSSIBLE))
        effect = Effect.NONE
        if site.here is Usage.CERTAIN:
            effect = Effect.IN_FORMULA
        elif site.before is Usage.CERTAIN:
            effect = Effect.USED
        elif site.here or site.before or (watch.holder is None and self._executed_code_reads(name)):
            effect = Effect.UNKNOWN
        is_schedule = site.in_loop and effect in (Effect.IN_FORMULA, Effect.USED)
        is_counter = site.in_loop and site.is_assignment and name not in resolver.inputs
        in_function = watch.is_updated and site.here is Usage.POSSIBLE
        if is_exact or site.here is not Usage.POSSIBLE:
            since = math.inf
        else:
            since = self._looked
        if is_schedule or is_counter or in_function or site.where in watch.sites - {""}:
            del self._watches[name]
        elif (effect is not Effect.NONE or site.was_shown) and self._has_trained(since, is_exact):
            del self._watches[name]  # the record keeps the value that the training began with
            if not site.is_read:  # the results so far may not have come from it
                self._report(name, value, Effect.USED, site.where)
        else:
            self._watches[name] = self._watches[name]._replace(sites=watch.sites | {site.where})
            resolver.change(name, value)
            self._report(name, value, effect, site.where, self._depends(name, watch, site, frame))

    def _site(self, frame: FrameType, watch: _Watch) -> ChangeSite:
        from trialrun._flags.flow.uses import Usage, site_of

        site = site_of(frame, str(watch.keys[-1]), watch.holder, self._script)
        is_nested = len(watch.keys) > 1  # the part that holds it may have been passed on
        if is_nested:
            return site._replace(before=max(site.before, Usage.POSSIBLE))
        return site

    def _has_trained(self, since: float, is_exact: bool) -> bool:
        has_logged = self._run.position is not None or self._run.log.has_positions
        return (is_exact and has_logged) or self._resolver.client.has_trained(since)

    def _depends(self, name: str, watch: _Watch, site: ChangeSite, frame: Any) -> bool:
        """Whether another flag may decide if this one is changed at all."""
        if frame is None:
            return True
        if site.is_assignment and not site.is_conditional:
            return False
        others = self._watches.keys() & self._resolver.inputs.keys() - {name}
        return any(self._site(frame, self._watches[other]).is_read for other in others)

    def _report(
        self, name: str, value: Any, effect: Effect, where: str, depends: bool = False
    ) -> None:
        inputs = self._resolver.inputs
        if name in inputs:
            where = _argument_that_sets(name) or where
            self._resolver.client.flag_changed(
                FlagChange(name, inputs[name], value, effect, where, depends)
            )

    def _on_exec(self, args: tuple[Any, ...]) -> None:
        with suppress(ValueError):
            if sys._getframe(2).f_globals is self._globals and len(self._executed) < 100:
                self._executed.append(args[0])

    def _executed_code_reads(self, name: str) -> bool:
        from dis import get_instructions

        steps = (step for code in self._executed for step in get_instructions(code))
        return any(step.opname == "LOAD_NAME" and step.argval == name for step in steps)

    def _start_polling(self) -> None:
        if not self._polls:
            self._polls = True
            # It inherits this mask, and so takes no signal that the script has blocked.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            try:
                _thread.start_new_thread(self._poll, ())  # `threading` neither lists nor awaits it
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _poll(self) -> None:
        pause = 0.2
        while self._watches or self._awaited:
            pause = min(pause * 1.2, 2.0)
            time.sleep(pause)
            self.check()
            if self._replaced is not None:
                self._replaced.tracer.poll()
        self._polls = False


def _items(value: Any) -> list[Any] | None:
    if type(value) is list and len(value) <= 100:
        return list(value)
    return None


def _has_other_items(value: Any, items: list[Any] | None) -> bool:
    """A list that only grows or shrinks is being built on, or used up."""
    if items is None or len(value) != len(items):
        return False
    return any(new is not old for new, old in zip(value, items, strict=True))


def _held(holder: Any, keys: Keys, default: Any) -> Any:
    try:
        return get_at(holder, keys)
    except Exception:  # the script has removed it, and each library says so in its own way
        return default


def _argument_that_sets(name: str) -> str:
    """A raw argument, or a line of a file that one names."""
    setting = re.compile(rf"""[\s{{,]*["']?{re.escape(name)}["']?\s*[:=]""")
    for argument in reversed(sys.argv[1:]):
        option, equals, value = argument.partition("=")
        if equals and option_name(option) == name:
            return f"the argument {option}"
        path = value or argument
        with suppress(OSError, ValueError):
            if os.path.isfile(path) and os.path.getsize(path) < 2**18:
                lines = enumerate(Path(path).read_text().splitlines(), 1)
                numbers = [number for number, line in lines if setting.match(line)]
                if numbers:
                    return f"{path} line {numbers[-1]}"
    return ""
