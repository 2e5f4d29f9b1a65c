"""Which run the module-level calls go to, and what they do when there is none."""

import os
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from trialrun._errors import UsageError
from trialrun._flags.flag import Flag, Given
from trialrun._run import open_runs
from trialrun._run.flags import Flags
from trialrun._run.hp import Declarer, HyperParameters, restore
from trialrun._run.protocol import TrialClient
from trialrun._run.resolver import Resolver
from trialrun._run.run import Run
from trialrun._run.state import RunState
from trialrun._store.masking.secrets import Secrets
from trialrun._store.write.events import EventLog
from trialrun._values.conversion import to_jsonable

# Set for a script's own subprocesses, as ATTEMPT:FOLDER, so that they record into its run.
INHERITED = "TRIALRUN_RUN"

T = TypeVar("T")


def current() -> RunState | None:
    """The innermost run that this thread opened, else the latest that any did."""
    opened = open_runs.opened[:]
    if len(opened) == 1:
        return opened[0][0]
    if not opened:
        if INHERITED in os.environ:
            return _inherit()
        return None
    thread = threading.get_ident()
    for run, opener in reversed(opened):
        if opener == thread:
            return run
    return opened[-1][0]


def _inherit() -> RunState | None:
    from trialrun._run.channel import Channel, RemoteClient, RunServer, RunSpec, exit_without_values

    attempt, _, folder = os.environ[INHERITED].partition(":")
    if not attempt.isdigit() or not os.path.isdir(folder):
        return None
    channel = Channel()
    answer = channel.call(None, RunServer.run_spec)
    spec = answer or RunSpec(folder, int(attempt), {})
    log = EventLog(folder, int(attempt), Secrets(spec.secrets))
    log.earlier = spec.earlier or {}

    def given() -> Given:
        if answer is None:
            exit_without_values()
        return spec.given

    run = RunState(log, given, RemoteClient(channel, spec))
    run.joinable = run.is_inherited = spec.is_command
    if is_further_rank():
        run.mute()
    open_runs.push(run)
    return run


def is_further_rank() -> bool:
    """Whether this is one of a distributed job's processes, other than the one that records."""
    get = os.environ.get
    # A container may give each of Slurm's tasks a rank, though they are independent.
    if "TORCHELASTIC_RUN_ID" not in os.environ and get("SLURM_PROCID", "") == get("RANK"):
        return False
    own = ["RANK"]
    if "RANK" not in os.environ:
        own = ["LOCAL_RANK", "NODE_RANK"]  # Lightning sets only these
    return "WORLD_SIZE" in os.environ and any(get(name, "0") != "0" for name in own)


def standalone() -> Given:
    from trialrun._flags.standalone import standalone_flags

    return _as_a_command(standalone_flags)


def _as_a_command(call: Callable[[], T]) -> T:
    """Call `call`. Under plain `python`, a `UsageError` exits with a message and no traceback."""
    try:
        return call()
    except UsageError as error:
        from trialrun._flags.standalone import main_script
        from trialrun._log import logger

        if main_script() is None:
            raise
        logger.info(f"error: {error}")
        raise SystemExit(2) from None


class _Unrecorded:
    """Flags with no run. Nothing is kept from call to call, since notebook cells get edited."""

    def __init__(self) -> None:
        self.received: dict[str, Any] = {}

    def declare(self, flag: Flag) -> Any:
        resolver = Resolver(standalone, TrialClient(), lambda **fields: None)
        self.received[flag.name] = _as_a_command(lambda: resolver.declare(flag))
        return self.received[flag.name]


_unrecorded = _Unrecorded()


def declared_without_a_run() -> dict[str, Any]:
    return _unrecorded.received


def _declarer() -> Declarer:
    run = current()
    if run is None:
        return _unrecorded
    return run.resolver


hp = HyperParameters(_declarer)


def flags(**defaults: Any) -> Flags:
    """Declare flags by their `defaults`, whose types they keep, and return their values."""
    declarer = _declarer()
    return Flags(
        (name, restore(declarer.declare(Flag.like(name, to_jsonable(default))), default))
        for name, default in defaults.items()
    )


def log(
    values: Mapping[str, Any],
    step: float | None = None,
    *,
    epoch: float | None = None,
    fold: int | str | None = None,
) -> None:
    """`Run.log` on the active run. Does nothing if there is no active run.

    `values` maps names to numbers or media. `step` and `epoch` place them on the curve, and `fold`
    names the fold of a cross-validation that they belong to.
    """
    state = current()
    if state is not None:
        state.run.log(values, step, epoch=epoch, fold=fold)


def run_dir() -> Path:
    """The folder for the active run's own files, or the working folder if there is no run."""
    state = current()
    if state is None:
        return Path.cwd()
    return state.run.run_dir()


def active_run() -> Run | None:
    """The run that is being recorded, if there is one."""
    state = current()
    if state is None:
        return None
    return state.run
