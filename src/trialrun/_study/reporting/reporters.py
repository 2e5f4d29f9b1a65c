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
        self._store = coordinator.store
        self._stopper = coordinator.stopper
        self._config = coordinator.config
        self._secrets = coordinator.secrets
        self._total = total
        self._metrics = self._config.objective.names
        self._count = 0  # the attempts that this command has ended
        self._printed_at = 0.0
        self._sources_shown: set[str] = set()
        self._show_heading(is_command=coordinator.header["command"][0] == "trialrun")
        self._show_space()
        if self._stopper.front:
            self._note_range(self._stopper.front[0])

    def _show_heading(self, is_command: bool) -> None:
        parts = []
        if self._config.objective.goal:
            parts.append(self._config.objective.goal)
        if self._total:
            parts.append(plural(self._total, "trial"))
        if self._store.count:
            parts.append(f"{self._store.count} done before")
        name = self._store.folder.name
        heading = f"study {name}: {', '.join(parts) or 'a grid'}."
        if not self._config.name:
            option = f"--study {name}" if is_command else f"study={name!r}"
            heading += f" To resume it, give the same again with {option}."
        logger.info(heading)

    def _show_space(self) -> None:
        for flag, domain in self._store.search.space.items():
            line = f"  {flag} = {domain!s:.200}"
            if isinstance(domain, Range) and domain.integer:
                line += "  (whole numbers)"
            elif isinstance(domain, Range):
                line += "  (numbers)"
            self._print(line)

    def _note_range(self, best: TrialEntry) -> None:
        space = self._store.search.space
        outside = [
            name
            for name, value in best.point.items()
            if name in self._config.specs and not is_masked(value) and value not in space[name]
        ]
        if outside:
            logger.info(
                f"the best so far, trial {best.number}, has its {outside[0]} outside this range. "
                "It still competes: only a constraint rules a trial out."
            )

    def show_printed(self, report: Report) -> None:
        if report.metric not in self._sources_shown:
            self._sources_shown.add(report.metric)
            read = f"{report.metric} is read from printed lines: {report.value:.8g} from"
            line = self._secrets.hide(report.line).strip()  # first, as the cut may split a secret
            self._print(f'trialrun: {read} "{line:.300}"', "italic")

    def on_event(self, event: TrialEvent) -> None:
        if event.transition is Transition.DISQUALIFY:
            line = f"trial {event.entry.number} lacks a fold, and fails (run {event.entry.id})"
            self._print(f"{'':8}{line}", "red")
        elif event.ended is not None and event.state is not State.DROPPED:
            self._show_attempt(*event.ended)

    def _show_attempt(self, trial: RunningTrial, outcome: Outcome) -> None:
        entry, status = trial.entry, outcome.ending.status
        self._count += 1
        is_best = (entry.first or entry) in self._stopper.front
        if self._count > _EVERY_LINE and not is_best and time.monotonic() < self._printed_at + 1:
            return
        if self._count == 1:
            self._print(self._row("trial", "status", self._metrics, "at", "time", "flags"), "bold")
        self._printed_at = time.monotonic()
        if is_best:
            mark, style = "*", "bold green"
        else:
            mark, style = " ", _STYLES.get(status, "yellow")
        line = self._trial_row(trial, status, mark)
        if any(excess > 0 for excess in entry.excesses):
            line += "  (breaks the requirement)"
        self._print(line, style)
        if not outcome.ending.has_trained:
            cause = headline(outcome.error or outcome.reason or "")
            self._print(f"{'':8}{cause:.400} (run {entry.id})", "red")

    def _trial_row(self, trial: RunningTrial, status: str, mark: str) -> str:
        point = self._secrets.hide_fields(trial.entry.point)  # first, as long values are cut
        flags = " ".join(f"{name}={format_short(each)}" for name, each in point.items())
        took = format_duration(time.monotonic() - trial.started)
        scores = []
        for name, score in zip_longest(self._metrics, trial.entry.scores):
            if score is None:
                score = trial.progress.latest.get(name, "")
            scores.append(format_short(score))
        return self._row(
            f"{mark}{trial.number}", status, scores, _reached(trial, status), took, flags
        )

    def _row(
        self, trial: str, status: str, scores: list[str], at: str, took: str, flags: str
    ) -> str:
        cells = (f"{x:>{max(len(name), 9)}}" for name, x in zip(self._metrics, scores, strict=True))
        return f"{trial:>6}  {status:<11} {' '.join(cells)} {at:>6} {took:>7}  {flags}"

    def _print(self, line: str, style: str = "") -> None:
        with suppress(OSError, ValueError):
            self._write(self._fit_to_show(line), style)

    def _fit_to_show(self, line: str) -> str:
        """Every line passes through this, to lose its secrets and its control characters."""
        return printable(self._secrets.hide(line))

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

        rows = []
        for trial in trials[: max(self._console.height - 4, 1)]:
            if trial is None:
                rows.append(f"{'':8}idle")
            else:
                rows.append(self._fit_to_show(self._trial_row(trial, Status.RUNNING, " ")))
        text = Text("\n".join(rows), style="cyan", no_wrap=True, overflow="ellipsis")
        with suppress(OSError):
            self._live.update(text.append(f"\n{self._footer()}", style="bold"), refresh=True)

    def close(self) -> None:
        with suppress(OSError):
            self._live.stop()

    def _footer(self) -> str:
        config = self._config
        done = len(self._store.finished) - self._store.reopened
        elapsed = time.monotonic() - self._stopper.started
        progress = f"{done}/{self._total}" if self._total else str(done)
        parts = [f"{progress} trials"]
        front = self._stopper.leaders
        if front and config.objective.further:
            parts.append(f"{len(front)} on the front")
        elif front:
            means = front[0].means  # read once, as another thread may disqualify the trial
            if means:
                parts.append(f"best {format_short(means[0])} (trial {front[0].number})")
        parts.append(f"{format_duration(elapsed)} so far")
        estimates = []
        if config.timeout:
            estimates.append(config.timeout - elapsed)
        if self._total and self._count:
            runs_left = (self._total - done) * config.objective.repeats
            estimates.append(runs_left * elapsed / self._count)
        if estimates:
            parts.append(f"about {format_duration(max(min(estimates), 0))} left")
        return "  ·  ".join(parts)

    def _write(self, line: str, style: str) -> None:
        self._console.print(
            line, style=style or None, no_wrap=style not in ("red", "italic"), overflow="ellipsis"
        )


def _reached(trial: RunningTrial, status: str) -> str:
    """The step or epoch that the trial has come to."""
    ended = trial.entry.trial
    if status == Status.COMPLETED and ended:  # it may have gone on before a signal reached it
        steps = max([ended.steps, *(each.steps for each in ended.curves.values())], key=len)
        if steps:
            return format_short(steps[-1])
    reached = trial.progress.reached
    return "" if reached is None else format_short(reached)
