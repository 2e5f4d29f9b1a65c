"""Whether a job that ended well has lost a part of its training on the way.

A part is a program, a process or a thread that the job started. One that failed is judged by when
the job reported its results: before the part began, while it ran, or after it ended.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trialrun._lifecycle import Ending
from trialrun._run.outcome import Outcome

_SIGNALS = rb"(Killed|Segmentation fault|Aborted|Bus error|Illegal instruction)"
# What a shell says of a program that a signal ended, and what R and Julia say as they give up.
_LAST_WORDS = re.compile(
    rb"^(\S+: line \d+: +\d+ %b\b.*|%b( \(core dumped\))?|Execution halted|ERROR: LoadError.*)\r?$"
    % (_SIGNALS, _SIGNALS),
    re.MULTILINE,
)
_HINTS = (b"Killed", b"fault", b"Aborted", b"error", b"Illegal", b"halted", b"LoadError")
_TRACEBACK = b"Traceback (most recent call last):"


class Failure(NamedTuple):
    part: str  # the key under which it began
    error: str
    is_own: bool  # it ran the project's code, and not a tool such as `mkdir`
    is_handled: bool  # the code that started it allows for its failure


class _Span(NamedTuple):
    failure: Failure
    began: int  # how many results had been reported
    ended: int


class FailedParts:
    def __init__(self, script: Path | None, is_command: bool) -> None:
        self._script = script
        self._is_command = is_command
        self._results = 0
        self._began: dict[str, tuple[int, int]] = {}  # with the number of failures by then
        self._spans: list[_Span] = []

    def note_result(self) -> None:
        self._results += 1

    def hear(self, news: str | Failure) -> None:
        if isinstance(news, Failure):
            self.fail(news)
        else:
            self._began[news] = self._results, len(self._spans)

    def fail(self, failure: Failure) -> None:
        if failure.part and failure.part not in self._began:  # another trial's, in this process
            return
        began, first = self._began.get(failure.part, (0, len(self._spans)))
        if failure.is_handled and failure.is_own:  # a program may have reported its own crash
            for at, span in enumerate(self._spans[first:], first):
                self._spans[at] = span._replace(failure=span.failure._replace(is_handled=True))
        self._spans.append(_Span(failure, began, self._results))

    def read(self, output: bytes) -> None:
        """A shell goes on after a program that crashed, and only the output tells of it."""
        if self._script is None:
            return
        found = None
        if any(map(output.__contains__, _HINTS)):  # far quicker than the pattern
            found = _LAST_WORDS.search(output)
        if found:
            line = found[0].decode(errors="replace").strip()
            source = self._source()
            if not ("Killed" in line and "kill" in source):
                is_handled = not self._is_command or bool(re.search(r"\|\||until |\$\?", source))
                self.fail(Failure("", f"a program crashed: {line:.200}", True, is_handled))
        is_unwatched = self._is_command and not self._began  # a Python of another environment
        if is_unwatched and _TRACEBACK in output and b"Exception ignored" not in output:
            self.fail(Failure("", "a Python program printed a traceback", True, True))

    def vetted(self, outcome: Outcome) -> Outcome:
        if outcome.ending is not Ending.COMPLETED:
            return outcome
        failures = [span.failure for span in self._spans if self._spoils_the_result(span)]
        if not failures:
            return outcome
        # A crash can be both printed and reported, in either order. The report names the program.
        reported = [failure for failure in failures if failure.part]
        *details, last = (reported or failures)[0].error.splitlines()
        ending = "It was not checked, so the results may be those of an unfinished training."
        error = "\n".join([*details, f"{last.rstrip('.')}. {ending}"])
        return Outcome(Ending.FAILED, error, exit_code=1)

    def _spoils_the_result(self, span: _Span) -> bool:
        failure = span.failure
        went_on = self._results > span.ended
        if span.ended > span.began:
            return not (failure.is_handled and went_on)
        is_after_the_results = self._results > 0 and not went_on
        return failure.is_own and not failure.is_handled and not is_after_the_results

    def _source(self) -> str:
        if self._script is not None:
            with suppress(OSError):
                return self._script.read_text(errors="replace")
        return ""
