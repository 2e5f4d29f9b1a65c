"""The machine's GPUs, through their makers' bindings."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import psutil

_MB = 1e6


class Gpu(NamedTuple):
    number: int  # as nvidia-smi and amd-smi count
    name: str
    uuid: str
    versions: dict[str, str]
    processes: Callable[[], list[int]]
    sensors: dict[str, Callable[[], float]]

    def read(self) -> dict[str, float]:
        values = {}
        for name, sensor in self.sensors.items():
            with suppress(Exception):  # many devices lack a sensor
                values[f"gpu{self.number}_{name}"] = float(sensor())
        return values


@cache
def all_gpus() -> list[Gpu]:
    """Empty if there is no driver."""
    for find in (_nvidia, _amd):
        with suppress(Exception):
            found = find()
            if found:
                return found
    return []


def gpus_used_by(tree: Sequence[psutil.Process]) -> list[Gpu]:
    pids = {each.pid for each in tree}
    users = [(gpu, gpu.processes()) for gpu in all_gpus()]
    own = [gpu for gpu, found in users if pids.intersection(found)]
    if own:
        return own
    # In a container the driver gives the host's numbers for processes, which match none here.
    foreign = [gpu for gpu, found in users if not all(map(psutil.pid_exists, found))]
    if not foreign:
        return []
    process = next(filter(_uses_cuda, tree), None)
    if process is None:
        return []
    visible = process.environ().get("CUDA_VISIBLE_DEVICES")
    return [gpu for gpu in foreign if visible is None or _is_among(gpu, visible.split(","))]


def _is_among(gpu: Gpu, names: list[str]) -> bool:
    return any(name == str(gpu.number) or (name and gpu.uuid.startswith(name)) for name in names)


def _uses_cuda(process: psutil.Process) -> bool:
    with suppress(OSError):
        return "/dev/nvidia-uvm" in Path(f"/proc/{process.pid}/maps").read_text(errors="replace")
    return False


def _nvidia() -> list[Gpu]:
    nvml: Any = import_module("pynvml")
    nvml.nvmlInit()
    cuda = nvml.nvmlSystemGetCudaDriverVersion()
    versions = {
        "driver": nvml.nvmlSystemGetDriverVersion(),
        "cuda": f"{cuda // 1000}.{cuda % 1000 // 10}",
    }

    def gpu(number: int) -> Gpu:
        device = nvml.nvmlDeviceGetHandleByIndex(number)
        return Gpu(
            number,
            nvml.nvmlDeviceGetName(device),
            nvml.nvmlDeviceGetUUID(device),
            versions,
            lambda: [each.pid for each in nvml.nvmlDeviceGetComputeRunningProcesses(device)],
            {
                "percent": lambda: nvml.nvmlDeviceGetUtilizationRates(device).gpu,
                "memory_mb": lambda: nvml.nvmlDeviceGetMemoryInfo(device).used / _MB,
                "watts": lambda: nvml.nvmlDeviceGetPowerUsage(device) / 1000,
                "celsius": lambda: nvml.nvmlDeviceGetTemperature(device, nvml.NVML_TEMPERATURE_GPU),
            },
        )

    return list(map(gpu, range(nvml.nvmlDeviceGetCount())))


def _amd() -> list[Gpu]:
    smi: Any = import_module("amdsmi")
    smi.amdsmi_init()

    def gpu(number: int, device: Any) -> Gpu:
        def watts() -> float:
            power = smi.amdsmi_get_power_info(device)  # a device gives "N/A" for one of these
            values = (power.get(f"{kind}_socket_power") for kind in ("current", "average"))
            return next(each for each in values if isinstance(each, int | float))

        sensor = smi.AmdSmiTemperatureType.HOTSPOT, smi.AmdSmiTemperatureMetric.CURRENT
        return Gpu(
            number,
            smi.amdsmi_get_gpu_asic_info(device)["market_name"],
            "",
            {"driver": smi.amdsmi_get_gpu_driver_info(device)["driver_version"]},
            lambda: [each["pid"] for each in smi.amdsmi_get_gpu_process_list(device)],
            {
                "percent": lambda: smi.amdsmi_get_gpu_activity(device)["gfx_activity"],
                "memory_mb": lambda: (
                    smi.amdsmi_get_gpu_vram_usage(device)["vram_used"] * 2**20 / _MB
                ),
                "watts": watts,
                "celsius": lambda: smi.amdsmi_get_temp_metric(device, *sensor),
            },
        )

    return [gpu(*each) for each in enumerate(smi.amdsmi_get_processor_handles())]
