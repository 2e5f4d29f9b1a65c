"""Recording a flag's new value when the script replaces it in a copy, a local variable or a child.

The source says which replacements decide what the flag's readers get (`_flags/flow/flow.py`).
Whether one happens, and with what value, is seen as the script runs. Where the readers may get
either value, the search's trials settle it (`_study/space/overridden.py`).
"""

from __future__ import annotations

import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trialrun._capture.flags.changed_values import DOUBTS, as_setting
from trialrun._capture.flags.tracer import Tracer
from trialrun._capture.pausing import unwatched
from trialrun._flags.flow.carriers import Carrier, Doubt, ValueRead, Weight
from trialrun._flags.flow.flow import Flow
from trialrun._flags.nested import Keys
from trialrun._flags.scan.modules import is_installed
from trialrun._run.channel import ADDRESS
from trialrun._run.protocol import ABSENT, Effect, FlagChange
from trialrun._run.resolver import Resolver
from trialrun._values.conversion import identity

if TYPE_CHECKING:
    from trialrun._flags.flow.mentions import Mentions


class ReplacedFlags:
    def __init__(self, resolver: Resolver, script: Path) -> None:
        self._resolver, self._script = resolver, script
        self.tracer = Tracer(self._seen)
        self.changed: set[str] = set()
        self.used: set[str] = set()  # the flags that the script uses just as they were given
        self._read: set[str] = set()  # those that it reads at all
        self._passed: set[str] = set()  # those that it passes to one of the project's functions
        self._unread: dict[str, Keys] = {}  # those that some settings hold and nothing reads there
        self._given_at: set[tuple[Path, int, int]] = set()  # the expressions that the flow has met
        self._constants: set[str] = set()
        self._loaded: set[str] = set()  # a loader may have copied their values, as to a YAML alias
        self._followed: set[str] = set()  # the places of the replacements that the flow has met

    def follow_constants(self, paths: Mapping[str, Keys]) -> None:
        with unwatched():
            flow = Flow(self._script, paths.values(), b"property" not in self._script.read_bytes())
            flow.from_constants()
            doubts = self._doubts(flow, paths)
        self._constants.update(paths)
        self._note_reads(flow, paths)
        for doubt in doubts:  # another module may import a constant, and use it as it was given
            is_shared = doubt.keys[0] in self._mentions.in_other_modules
            self._settle(doubt._replace(decides=doubt.decides and not is_shared))

    def follow_result(self, holder: Any, paths: Mapping[str, Keys]) -> None:
        """The project's running call is about to return `holder`."""
        self._follow(holder, paths, lambda flow: flow.from_call(sys._getframe()))
        if not (type(holder).__name__ == "Namespace" or is_dataclass(holder)):
            self._loaded.update(paths)

    def follow_call(self, function: Any, holder: Any, paths: Mapping[str, Keys]) -> None:
        """A library calls `function` with `holder`; if that is `None`, with each flag by name."""
        while hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        code = getattr(function, "__code__", None)
        if code is None:
            return
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        parameters: dict[str, Keys] = {name: (name,) for name in names if name in paths}
        if holder is not None:
            parameters = dict.fromkeys(names[:1], ())
            if names and not is_installed(code.co_filename):  # this shows who reads it
                self._read -= self._loaded.intersection(paths)
        else:
            self._read.update(paths.keys() - parameters.keys())  # as through `**options`
        is_watched = holder is not None
        self._follow(holder, paths, lambda flow: flow.from_parameters(code, parameters, is_watched))

    def follow_in_child(self, saved: bytes) -> None:
        doubts, self._resolver.received, self._resolver.inputs = pickle.loads(saved)
        for doubt in doubts:
            self.tracer.add(doubt, doubt.replacement.sight)

    def finish(self) -> None:
        for doubt in self.tracer.finish():
            self._suspect(doubt)

    def report_unread(self, is_read_elsewhere: Callable[[str], bool]) -> None:
        """The script has ended well, so no further settings can come."""
        resolver = self._resolver
        if not resolver.client.objective:
            return
        for name in resolver.inputs.keys() - self.changed:
            places = self._mentions.assigned.get(name.rpartition(".")[2], ())
            unfollowed = [each for each in places if each not in self._followed]
            if unfollowed:
                resolver.client.flag_suspected(name, unfollowed[0])
        for name, keys in self._unread.items():
            if name in self._read or name not in resolver.inputs:
                continue
            key = str(keys[-1])
            mentions = self._mentions
            is_own = key in mentions.declared or name in self._constants
            if name in self._loaded or is_read_elsewhere(name) or not is_own:
                if key not in mentions.read:  # only a library or a program can have acted on it
                    resolver.client.flag_suspected(name, "")
                continue
            # It is read only to be passed to a function, which ignores it.
            is_dropped = (
                key in mentions.read
                and mentions.is_read_only_at(key, self._given_at)
                and name in self._passed
            )
            if name in self._constants:
                may_count_repeats = len(keys) == 1 and key.lower() not in mentions.given_literals
                if (may_count_repeats and not is_dropped) or keys[0] in mentions.in_other_modules:
                    continue
            if (key in mentions.read and not is_dropped) or not mentions.is_complete:
                resolver.client.flag_suspected(name, "")
            else:
                given = resolver.inputs[name]
                resolver.client.flag_changed(FlagChange(name, given, None, Effect.UNREAD, ""))

    def _follow(self, holder: Any, paths: Mapping[str, Keys], run: Callable[[Flow], None]) -> None:
        kind = type(holder).__name__
        has_properties = any(isinstance(each, property) for each in vars(type(holder)).values())
        flow = Flow(self._script, paths.values(), not has_properties)
        if kind == "DictConfig":  # OmegaConf's `${lr}` uses the flag
            formulas = "".join(re.findall(r"\$\{[^}]*", str(holder)))
            for keys in paths.values():
                if str(keys[-1]) in formulas:
                    flow.use(Carrier(keys, []))
        with unwatched():
            run(flow)
        self._note_reads(flow, paths)
        doubts = self._doubts(flow, paths)
        for doubt in doubts:  # a parser that is called twice gives two results
            has_other_readers = kind == "Namespace" and doubt.name in self.used
            self._settle(doubt._replace(decides=doubt.decides and not has_other_readers))
        read = {name for name, keys in paths.items() if _readers(flow, keys)}
        self.used |= read - {each.name for each in doubts if each.decides}
        in_child = [each for each in doubts if each.replacement.in_child and each.decides]
        in_child = [d for d in in_child if d.replacement.sight and d.name in self._resolver.inputs]
        if in_child:
            saved = pickle.dumps((in_child, self._resolver.received, self._resolver.inputs))
            with unwatched(), suppress(OSError):
                Path(os.environ[ADDRESS]).with_name(DOUBTS).write_bytes(saved)

    def _doubts(self, flow: Flow, paths: Mapping[str, Keys]) -> list[Doubt]:
        self._followed.update(each.where for read in flow.readings for each in read.replacements)
        if any(each.decides for each in _doubts(flow, paths)):
            flow.reads_back |= self._mentions.reads_back
        return list(_doubts(flow, paths))

    def _settle(self, doubt: Doubt) -> None:
        replacement, sight = doubt.replacement, doubt.replacement.sight
        is_certain = replacement.literal and doubt.is_last and not replacement.is_conditional
        is_visible = sight is not None and not sight.path.endswith(".ipynb")
        is_merge = replacement.keys != doubt.keys  # which most likely leaves this flag alone
        if doubt.name not in self._resolver.received:
            return
        if doubt.decides and is_certain:
            self._seen(doubt, replacement.literal[0])
        elif sight and is_visible and (doubt.decides or (is_merge and self._is_searched(doubt))):
            self.tracer.add(doubt, sight)
        else:
            self._suspect(doubt)

    def _seen(self, doubt: Doubt, new: Any) -> bool:
        resolver, name, replacement = self._resolver, doubt.name, doubt.replacement
        value = resolver.paths.as_given(as_setting(new))
        if value is ABSENT or identity(value) == identity(resolver.received[name]):
            return False
        if not doubt.decides:
            self._suspect(doubt)
            return True
        resolver.change(name, value)
        self.changed.add(name)
        if name in resolver.inputs:
            depends = replacement.is_conditional or not replacement.literal
            given, where = resolver.inputs[name], replacement.where
            resolver.client.flag_changed(
                FlagChange(name, given, value, Effect.NONE, where, depends)
            )
        return True

    def _is_searched(self, doubt: Doubt) -> bool:
        return self._resolver.client.objective is not None and doubt.name in self._resolver.inputs

    def _suspect(self, doubt: Doubt) -> None:
        if self._is_searched(doubt):
            self._resolver.client.flag_suspected(doubt.name, doubt.replacement.where)

    def _note_reads(self, flow: Flow, paths: Mapping[str, Keys]) -> None:
        self._given_at |= flow.followed
        for name, keys in paths.items():
            if keys in flow.passed:
                self._passed.add(name)
            if _readers(flow, keys):
                self._read.add(name)
            else:
                self._unread[name] = keys

    @cached_property
    def _mentions(self) -> Mentions:
        from trialrun._flags.flow.mentions import Mentions

        with unwatched():
            return Mentions(self._script)


def _doubts(flow: Flow, paths: Mapping[str, Keys]) -> Iterator[Doubt]:
    if not any(each.replacements for each in flow.readings):
        return
    for name, keys in paths.items():
        chains = [
            [each for each in reading.replacements if _covers(each.keys, keys)]
            for reading in _readers(flow, keys)
        ]
        found = list(dict.fromkeys(each for chain in chains for each in chain))
        common = [each for each in found if all(each in chain for chain in chains)]
        for each in found:
            if not each.is_watched:
                is_last = each not in common[:-1]
                yield Doubt(name, keys, each, decides=each in common, is_last=is_last)


def _covers(part: Keys, keys: Keys) -> bool:
    return keys[: len(part)] == part


def _readers(flow: Flow, keys: Keys) -> list[ValueRead]:
    """Where nothing uses the flag, the last place that shows it stands in."""
    readings = [each for each in flow.readings if _covers(each.keys, keys)]
    used = [each for each in readings if each.weight is Weight.USED or flow.reads_back]
    return used or [each for each in readings if each.keys == keys][-1:]
