"""What a later attempt needs to know of the earlier ones, to carry their curves on."""

from pathlib import Path

from trialrun._store.read.reader import LogReader
from trialrun._store.write.events import SOURCES, Earlier


def read_earlier(folder: Path, before: int) -> Earlier:
    """The last step of each epoch of each curve, in the attempts numbered below `before`."""
    found: Earlier = {}
    logged: dict[float, float] = {}  # by time: a metric called `epoch` stands for the position
    for _, block in reader_before(folder, before).blocks("epoch"):
        logged.update(zip(block.times, block.values, strict=True))
    for _, block in reader_before(folder, before).blocks():
        name, rank, fold = block.key
        lasts = found.setdefault((name, (*SOURCES, "")[rank], fold), {})
        for epoch, step, time in zip(block.epochs, block.steps, block.times, strict=True):
            if epoch is None:
                epoch = logged.get(time)
            if epoch is not None:
                lasts[epoch] = max(step, lasts.get(epoch, step))
    given = set(found)
    # A point's fold may not be known when it is logged, so the last fold's steps stand in.
    for name, source, fold in list(found):
        if fold is not None and (name, source, None) not in given:
            found[name, source, None] = found[name, source, fold]
    return found


def reader_before(folder: Path, before: int) -> LogReader:
    reader = LogReader(folder)
    reader.logs = {number: logs for number, logs in reader.logs.items() if number < before}
    return reader
