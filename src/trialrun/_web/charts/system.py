"""A run's system readings as charts."""

import numpy as np

from trialrun._store.record import Record, stored
from trialrun._web.charts.chart import Chart, Swatch, colour
from trialrun._web.charts.curves import ChartOptions, Line
from trialrun._web.data.series import Series

_TITLES = {  # by a reading's name, less its GPU's number
    "cpu_percent": "CPU, % of one core",
    "memory_mb": "Memory, MB",
    "gpu_percent": "GPU load, %",
    "gpu_memory_mb": "GPU memory, MB",
    "gpu_watts": "GPU power, W",
    "gpu_celsius": "GPU temperature, °C",
    "machine_memory_percent": "The machine's memory, %",
    "disk_read_mb_per_s": "Disk, MB/s",
    "disk_write_mb_per_s": "Disk, MB/s",
    "machine_network_in_mb_per_s": "The machine's network, MB/s",
    "machine_network_out_mb_per_s": "The machine's network, MB/s",
}


def system_charts(record: Record, options: ChartOptions) -> list[Chart]:
    lines: dict[str, list[Line]] = {title: [] for title in _TITLES.values()}
    for name, history in record.system().items():
        unnumbered = "".join(character for character in name if not character.isdigit())
        own = lines.setdefault(_TITLES.get(unnumbered, name), [])
        seconds = history.times - (stored(record).get("start") or history.times[0])
        series = Series(history.values, history.steps, np.full(len(history), np.nan), seconds)
        label = name.removeprefix("machine_").removesuffix("_mb_per_s")
        if label.startswith("gpu"):
            label = label.partition("_")[0]
        else:
            label = label.replace("_", " ")
        own.append(Line(label, series, colour(len(own)), {"group": name}))
    lines = {title: each for title, each in lines.items() if each}
    charts = ChartOptions(6000, windows=options.windows).draw(lines)
    for chart, each in zip(charts, lines.values(), strict=True):
        chart.axes = ["time"]
        chart.scales = False
        chart.layout = {"height": 190, "yaxis": {"rangemode": "tozero"}}
        if len(each) > 1 or each[0].name.startswith("gpu"):
            chart.legend = [Swatch(line.more["group"], line.name, line.colour) for line in each]
    return charts
