"""Dividing a machine's cores and GPUs among workers."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from trialrun._capture.snapshot.commands import run_command
from trialrun._errors import UsageError
from trialrun._log import logger

# On ROCm the first outranks the second, and both count among `ROCR_VISIBLE_DEVICES`.
VISIBLE = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_THREADS = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"),
)
# Without these, TensorFlow and JAX each take a GPU's whole memory.
_SHARING = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def thread_limits(workers: int, cpus: float | None) -> dict[str, str]:
    """Thread limits, as oversubscribed workers run many times slower. User settings are kept."""
    has_all = workers == 1 and usable_cores() == _visible_cores()
    if cpus is None and (has_all or "OMP_NUM_THREADS" in os.environ):
        return {}
    count = str(max(int(cpus or usable_cores() // workers), 1))
    return {name: count for name in _THREADS if cpus is not None or name not in os.environ}


def _visible_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def usable_cores(system: Path = Path("/")) -> float:
    """A container sees all of its host's cores, and may use only its cgroups' quota of them."""
    cores: float = _visible_cores()
    with suppress(OSError):
        for line in (system / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            files = ["cpu.max"]
            if controllers:  # version 1 of cgroups
                files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            for group in (Path(path), *Path(path).parents):
                folder = Path(f"{system}/sys/fs/cgroup/{controllers}/{group}")
                with suppress(OSError, ValueError):  # "max" is no limit
                    quota, period = " ".join((folder / name).read_text() for name in files).split()
                    if int(quota) > 0:
                        cores = min(cores, int(quota) / int(period))
    return cores


def device_slots(gpus: Any, per_trial: float | None, workers: int | None) -> list[dict[str, str]]:
    """Each worker's environment. A worker keeps its devices, so a crash frees them at once."""
    if gpus is None and per_trial is None:
        return [{}] * (workers or 1)
    if gpus is None:
        gpus = "all"
    devices = _devices(gpus)
    share = per_trial or 1
    if share > len(devices):
        raise UsageError(f"each trial asks for {share:g} GPUs, and there are {len(devices)}.")
    if share >= 1:
        size = int(share)
        slots = [
            ",".join(devices[at : at + size]) for at in range(0, len(devices) - size + 1, size)
        ]
    else:
        slots = devices * int(1 / share + 0.05)
    if workers is not None and workers > len(slots):
        logger.info(
            f"the GPUs have room for {len(slots)} of the {workers} workers. For several trials on "
            "a device, give --gpus-per-trial 0.5."
        )
    sharing = _SHARING if share < 1 else {}
    names = [name for name in VISIBLE if name in os.environ or name == VISIBLE[-1]]
    return [dict.fromkeys(names, slot) | sharing for slot in slots[:workers]]


def _devices(gpus: Any) -> list[str]:
    """The device ids for `gpus`. Numbers index the visible devices, as in the frameworks."""
    variable = next((name for name in VISIBLE if name in os.environ), VISIBLE[-1])
    listed = os.environ.get(variable)
    visible = None
    if listed is not None:
        visible = [word for word in listed.replace(" ", "").split(",") if word not in ("", "-1")]
    if gpus == "all":
        devices = _installed() if visible is None else visible
        if not devices:
            raise UsageError(
                f"no GPU is visible. Check the driver and {variable}, or list their ids."
            )
        return devices
    asked = gpus
    if not isinstance(gpus, list | tuple | range):
        asked = str(gpus).split(",")
    ids = [str(word).strip() for word in asked]
    sound = all(re.fullmatch(r"\d{1,4}|(GPU|MIG)-[\w/-]+", each) for each in ids)
    if not ids or not sound or len(set(ids)) < len(ids):
        raise UsageError(f"gpus is `all` or distinct device ids, as in 0,1; got {gpus!r}.")
    if visible is None:
        return ids
    if all(each.isdigit() and int(each) < len(visible) for each in ids):
        return [visible[int(each)] for each in ids]
    if set(ids) <= set(visible):
        return ids
    raise UsageError(f"the GPUs {','.join(ids)} are not among the visible: {variable}={listed}.")


def _installed() -> list[str]:
    if "ROCR_VISIBLE_DEVICES" in os.environ:
        listed = [word for word in os.environ["ROCR_VISIBLE_DEVICES"].split(",") if word.strip()]
        return [str(number) for number in range(len(listed))]
    found = run_command(["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"], ".")
    if found:
        return found.split()
    return re.findall(r"(?m)^card(\d+),", run_command(["rocm-smi", "--showid", "--csv"], "."))
