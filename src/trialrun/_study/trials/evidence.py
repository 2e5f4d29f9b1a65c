"""Reading an ended attempt's record, and checking whatever needs no other trial."""

import time
from collections.abc import Callable
from typing import NamedTuple

from trialrun._lifecycle import Ending
from trialrun._log import logger
from trialrun._run.outcome import Outcome
from trialrun._store.write.attempt import Attempt
from trialrun._study.config import StudyConfig
from trialrun._study.inputs.watch import InputWatch
from trialrun._study.scores.holes import unless_holed
from trialrun._study.scores.namesakes import unless_ambiguous
from trialrun._study.scores.results import TrialResult, read_result
from trialrun._study.scores.returned import returned_bests, returned_score
from trialrun._study.scores.unnamed_folds import UnnamedFolds
from trialrun._study.trials.costs import Costs, read_costs
from trialrun._study.trials.trial_entry import TrialEntry


class AttemptEvidence(NamedTuple):
    outcome: Outcome  # the worker's, unless a check has changed it
    result: TrialResult
    costs: Costs


class EvidenceReader:
    """It takes no lock, so other trials go on while it reads."""

    def __init__(
        self, config: StudyConfig, inputs: InputWatch, abort: Callable[[BaseException], None]
    ) -> None:
        self._config = config
        self._inputs = inputs
        self._abort = abort
        self._unnamed_folds = UnnamedFolds()

    def read(
        self, entry: TrialEntry, attempt: Attempt, outcome: Outcome, started: float
    ) -> AttemptEvidence:
        """`started` is the monotonic time at which the attempt began."""
        config = self._config
        result = TrialResult.empty()
        costs = Costs()
        attempt.log.set(seconds=round(time.monotonic() - started, 6))
        with logger.guard("the score", attempt.log):
            result = read_result(attempt.dir, config.objective, config.followed)
            if outcome.returned is None and result.fields.get("returned"):
                outcome, result = self._with_returned(attempt, outcome, result)
            costs = read_costs(attempt.dir, result, config)
        with logger.guard("the score", attempt.log):
            outcome = unless_ambiguous(attempt, outcome, result.fields, config.objective.names)
            outcome = unless_holed(attempt, outcome, result.fields, config)
        if outcome.ending.has_trained:
            with logger.guard("the trial's inputs", attempt.log):
                outcome = self._unless_inputs_changed(entry, outcome, result)
        with logger.guard("the folds", attempt.log):
            outcome = self._unnamed_folds.vetted(attempt, outcome, result, config.objective)
        return AttemptEvidence(outcome, result, costs)

    def _with_returned(
        self, attempt: Attempt, outcome: Outcome, result: TrialResult
    ) -> tuple[Outcome, TrialResult]:
        """Take the score from the record's field `returned`."""
        objective = self._config.objective
        bests = returned_bests(result, objective)
        if bests:
            attempt.log.set(summaries=bests)
            result = read_result(attempt.dir, objective, self._config.followed)
        return outcome._replace(returned=returned_score(result, objective)), result

    def _unless_inputs_changed(
        self, entry: TrialEntry, outcome: Outcome, result: TrialResult
    ) -> Outcome:
        """A trial that may have trained on other inputs is not ranked. A resume runs it again."""
        error = self._inputs.after_trial(entry, result.fields)
        if not error:
            return outcome
        self._abort(error)
        reason = "an input of its study changed while it ran"
        return Outcome(Ending.INTERRUPTED, reason=reason, exit_code=outcome.exit_code)
