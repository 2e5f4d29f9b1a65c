"""The rank variables that a launcher or a container leaves in the environment."""

import os
from types import ModuleType
from typing import Any

from trialrun._capture.patches import Patches
from trialrun._log import logger
from trialrun._run.state import RunState

_OF_TORCH = ("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
_OF_SLURM = ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID")
_SIZES = ("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE", "SLURM_NNODES")


def leave_the_callers_ranks() -> None:
    """Hide the command's own ranks from a trial, or its framework would wait for them."""
    if not os.environ.keys().isdisjoint(_OF_TORCH):
        for name in (*_OF_TORCH, "MASTER_PORT"):
            os.environ.pop(name, None)
    if os.environ.get("SLURM_NTASKS", "1") != "1":
        os.environ.update({name: "0" for name in _OF_SLURM if name in os.environ})
        os.environ.update({name: "1" for name in _SIZES if name in os.environ})


def archive_further_tasks(run: RunState, patches: Patches) -> None:
    """Each of `srun`'s tasks has a run. One that turns out to be a further rank adds nothing."""
    task = os.environ.get("SLURM_PROCID", "0")

    def patch(distributed: ModuleType) -> None:
        def join(original: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if str(distributed.get_rank()) == task:
                from trialrun._store.write.labels import set_labels

                with logger.guard("the rank", run.log):
                    set_labels(run.dir, archived=True)
                    logger.info(
                        f"run {run.dir.name} is archived: it is rank {task} of the first task's."
                    )
            return result

        patches.wrap(distributed, "init_process_group", join)

    if task != "0" and run.client.objective is None:
        patches.when_imported("torch.distributed", patch)
