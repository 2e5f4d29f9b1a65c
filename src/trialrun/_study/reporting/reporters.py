"""A search's progress: a line for each trial, and on a terminal a live row for each worker."""

import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest

from trialrun._lifecycle import State, Transition
from trialrun._log import WarningText, logger
from trialrun._run.outcome import Outcome
from trialrun._run.protocol import Report
from trialrun._search.domains import Range
from trialrun._status import Status
from trialrun._store.read.terminal_text import printable
from trialrun._study.coordinator import Coordinator
from trialrun._study.events import TrialEvent
from trialrun._study.running_trial import RunningTrial
from trialrun._study.space.fingerprints import is_masked
from trialrun._study.trials.trial_entry import TrialEntry
from trialrun._values.formatting import format_duration, format_short, headline, plural

_EVERY_LINE = 200  # past this many trials, a line a second, and each new best
_STYLES = {"completed": "", "pruned": "dim", "failed": "red", "lost": "red"}


class LineReporter:
    """Prints a line for each finished trial, on stderr like all of trialrun's messages."""

    def __init__(self, coordinator: Coordinator, total: int | None) -> None:
        self._store, self._stopper, self._total = coordinator.store, coordinator.stopper, total
        self._config, self._secrets = coordinator.config, coordinator.snapshot.secrets
        self._metrics = self._config.objective.names
        self._count, self._printed_at = 0, 0.0
        self._sources_shown: set[str] = set()
        parts = [goal] if (goal := self._config.objective.goal) else []
        parts += [plural(total, "trial")] if total else []
        parts += [f"{self._store.count} done before"] if self._store.count else []
        name, is_command = self._store.folder.name, coordinator.header["command"][0] == "trialrun"
        option = f"--study {name}" if is_command else f"study={name!r}"
        again = "" if self._config.name else f" To resume it, give the same again with {option}."
        logger.info(f"study {name}: {', '.join(parts) or 'a grid'}.{again}")
        for flag, domain in coordinator.search.space.items():
            line = f"  {flag} = {domain!s:.200}"
            if isinstance(domain, Range) and domain.integer:
                line += "  (whole numbers)"
            elif isinstance(domain, Range):
                line += "  (numbers)"
            self._print(line)
        if self._stopper.front:
            self._note_range(self._stopper.front[0])

    def _note_range(self, best: TrialEntry) -> None:
        space = self._store.search.space
        for name, value in best.point.items():
            if name in self._config.specs and not is_masked(value) and value not in space[name]:
                return logger.info(
                    f"the best so far, trial {best.number}, has its {name} outside this range. "
                    "It still competes: only a constraint rules a trial out."
                )

    def show_printed(self, report: Report) -> None:
        if report.metric not in self._sources_shown:
            self._sources_shown.add(report.metric)
            read = f"{report.metric} is read from printed lines: {report.value:.8g} from"
            self._print(
                f'trialrun: {read} "{self._secrets.hide(report.line).strip():.300}"', "italic"
            )

    def on_event(self, event: TrialEvent) -> None:
        if event.transition is Transition.DISQUALIFY:
            line = f"trial {event.entry.number} lacks a fold, and fails (run {event.entry.id})"
            self._print(f"{'':8}{line}", "red")
        elif event.ended is not None and event.state is not State.DROPPED:
            self._show_attempt(*event.ended)

    def _show_attempt(self, trial: RunningTrial, outcome: Outcome) -> None:
        entry, status = trial.entry, outcome.ending.status
        self._count += 1
        best = (entry.first or entry) in self._stopper.front
        if self._count > _EVERY_LINE and not best and time.monotonic() < self._printed_at + 1:
            return
        if self._count == 1:
            self._print(self._row("trial", "status", self._metrics, "at", "time", "flags"), "bold")
        self._printed_at = time.monotonic()
        line = self._trial_row(trial, status, "*" if best else " ")
        if any(excess > 0 for excess in entry.excesses):
            line += "  (breaks the requirement)"
        self._print(line, "bold green" if best else _STYLES.get(status, "yellow"))
        if not outcome.ending.has_trained:
            cause = headline(outcome.error or outcome.reason or "")
            self._print(f"{'':8}{cause:.400} (run {entry.id})", "red")

    def _trial_row(self, trial: RunningTrial, status: str, mark: str) -> str:
        at = "" if trial.reached is None else trial.reached
        if status == Status.COMPLETED and (ended := trial.entry.trial):
            curves = [ended.steps, *(each.steps for each in ended.curves.values())]
            at = next(reversed(max(curves, key=len)), at)  # it may have ended before a signal came
        point = self._secrets.hide_fields(trial.entry.point)
        flags = " ".join(f"{name}={format_short(each)}" for name, each in point.items())
        took = format_duration(time.monotonic() - trial.started)
        scores = zip_longest(self._metrics, trial.entry.scores)
        shown = [format_short(trial.latest.get(name, "") if x is None else x) for name, x in scores]
        return self._row(f"{mark}{trial.number}", status, shown, format_short(at), took, flags)

    def _row(
        self, trial: str, status: str, scores: list[str], at: str, took: str, flags: str
    ) -> str:
        cells = (f"{x:>{max(len(name), 9)}}" for name, x in zip(self._metrics, scores, strict=True))
        return f"{trial:>6}  {status:<11} {' '.join(cells)} {at:>6} {took:>7}  {flags}"

    def _print(self, line: str, style: str = "") -> None:
        with suppress(OSError, ValueError):
            self._write(printable(self._secrets.hide(line)), style)

    def _write(self, line: str, style: str) -> None:
        sys.stderr.write(WarningText(f"{line}\n"))  # kept out of a running trial's console
        sys.stderr.flush()


class LiveReporter(LineReporter):
    def __init__(self, coordinator: Coordinator, total: int | None) -> None:
        from rich import console, live

        self._console = console.Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._live = live.Live(console=self._console, auto_refresh=False, transient=True)
        super().__init__(coordinator, total)
        self._live.start()

    def tick(self, trials: Sequence[RunningTrial | None]) -> None:
        from rich.text import Text

        rows = [
            self._trial_row(trial, Status.RUNNING, " ") if trial else f"{'':8}idle"
            for trial in trials[: max(self._console.height - 4, 1)]
        ]
        rows = [printable(self._secrets.hide(row)) for row in rows]
        text = Text("\n".join(rows), style="cyan", no_wrap=True, overflow="ellipsis")
        with suppress(OSError):
            self._live.update(text.append(f"\n{self._footer()}", style="bold"), refresh=True)

    def close(self) -> None:
        with suppress(OSError):
            self._live.stop()

    def _footer(self) -> str:
        config, done = self._config, len(self._store.finished) - self._store.reopened
        elapsed = time.monotonic() - self._stopper.started
        parts = [f"{done}/{self._total} trials" if self._total else f"{done} trials"]
        if (front := self._stopper.leaders) and config.objective.further:
            parts.append(f"{len(front)} on the front")
        elif front and (means := front[0].means):
            parts.append(f"best {format_short(means[0])} (trial {front[0].number})")
        lefts = [config.timeout - elapsed] if config.timeout else []
        if self._total and self._count:
            lefts.append((self._total - done) * config.objective.repeats * elapsed / self._count)
        parts.append(f"{format_duration(elapsed)} so far")
        parts += [f"about {format_duration(max(min(lefts), 0))} left"] if lefts else []
        return "  ·  ".join(parts)

    def _write(self, line: str, style: str) -> None:
        self._console.print(
            line, style=style or None, no_wrap=style not in ("red", "italic"), overflow="ellipsis"
        )
