"""Calling a loop's hooks."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from trialrun._errors import UsageError, suggest
from trialrun._log import logger
from trialrun._loop.hook import Hook
from trialrun._loop.timer import Timer

_EVENTS = tuple(name for name in vars(Hook) if name.startswith("on_"))


def read_hooks(hooks: Hook | Iterable[Hook] | None) -> list[Hook]:
    listed: list[Any] = []
    if isinstance(hooks, Iterable):
        listed = list(hooks)
    elif hooks:
        listed = [hooks]
    for hook in listed:
        if not isinstance(hook, Hook):
            raise UsageError(
                f"a hook is an instance of tr.Hook, such as tr.hooks.StopOnNaN(); got {hook!r:.80}."
            )
        for name in dir(type(hook)):
            if name.startswith("on_") and name not in _EVENTS:
                raise UsageError(
                    f"{type(hook).__name__}.{name} would never be called. "
                    + suggest(name, _EVENTS, "events")
                )
        if hook.every is None and _overrides(hook, "on_due"):
            raise UsageError(
                f"{type(hook).__name__}.on_due would never be called. Say when, as in every=100."
            )
    return listed


def _overrides(hook: Hook, event: str) -> bool:
    return getattr(getattr(hook, event), "__func__", None) is not getattr(Hook, event)


class Dispatcher:
    def __init__(self, hooks: list[Hook], loop: Any) -> None:
        self._loop = loop
        self._hooks = sorted(hooks, key=lambda hook: hook._rank)  # noqa: SLF001
        self._timers: list[tuple[Timer, Hook]] = []
        self.saved: dict[str, dict[str, Any]] = {}  # the hooks' states in a resumed checkpoint
        self._listen(self._hooks)

    def begin(self) -> None:
        """Start the hooks. If one raises, only those before it get their end events."""
        self._listen([])
        self.saved = {}
        for hook in self._hooks:
            hook._prepare(self._loop)  # noqa: SLF001
        for count, (key, hook) in enumerate(self._keyed().items(), 1):
            hook.on_loop_begin(self._loop)
            self._listen(self._hooks[:count])
            if key in self.saved:
                hook.load_state_dict(self.saved.pop(key))
        step = self._loop.step
        self._timers = [(Timer(h.every, step), h) for h in self._hooks if h.every is not None]

    def tell(self, event: str, *details: Any) -> None:
        for method in self._methods[event]:
            method(self._loop, *details)

    def end(self, event: str) -> None:
        """Call every hook's `event`, even if some raise. The first error is then raised."""
        first = None
        for method in self._methods[event]:
            try:
                method(self._loop)
            except BaseException as error:
                if first is None and not self._loop.cut_short:
                    first, self._loop.cut_short = error, True
                elif isinstance(error, Exception):
                    logger.warning(f"{method.__qualname__} raised {type(error).__name__}: {error}")
        if first is not None:
            raise first

    def call_due(self, is_due: Callable[[Timer, int], bool], count: int) -> None:
        for timer, hook in self._timers:
            if is_due(timer, count):
                hook.on_due(self._loop)
                timer.fired()

    def states(self) -> dict[str, dict[str, Any]]:
        states = {key: hook.state_dict() for key, hook in self._keyed().items()}
        return {key: state for key, state in states.items() if state}

    def _keyed(self) -> dict[str, Hook]:
        """The hooks keyed by class, so that adding a hook does not lose the others' saved state."""
        seen: Counter[str] = Counter()
        keyed = {}
        for hook in self._hooks:
            name = type(hook).__name__
            seen[name] += 1
            keyed[f"{name}-{seen[name]}"] = hook
        return keyed

    def _listen(self, hooks: list[Hook]) -> None:
        self._methods = {
            event: [getattr(hook, event) for hook in hooks if _overrides(hook, event)]
            for event in _EVENTS
        }
