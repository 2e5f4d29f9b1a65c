"""What a step of `tr.Loop` costs, with its default hooks, beside Ignite's engine with its bar."""

from __future__ import annotations

import io
import json
import time
from contextlib import redirect_stderr

from measuring import OURS, Row, cost, least, scratch

STEPS, EPOCHS = 5_000, 4


class Terminal(io.StringIO):
    """So that both bars really draw."""

    def isatty(self) -> bool:
        return True


def time_steps() -> dict[str, list[float]]:
    """The step does no work: it only hands over a loss that is already there."""
    import torch
    from ignite.engine import Engine
    from ignite.handlers import ProgressBar

    import trialrun as tr

    batches = [(torch.zeros(32, 4), torch.zeros(32))] * STEPS

    def ours(loss: object) -> float:
        with tr.start():
            began, loop = time.perf_counter(), tr.Loop()
            for _ in loop.epochs(EPOCHS):
                for _ in loop.batches(batches):
                    loop.log({"loss": loss})
            return (time.perf_counter() - began) / (STEPS * EPOCHS)

    def ignite(loss: object) -> float:
        began, engine = time.perf_counter(), Engine(lambda engine, batch: loss)
        ProgressBar().attach(engine, output_transform=lambda loss: {"loss": loss})
        engine.run(batches, max_epochs=EPOCHS)
        return (time.perf_counter() - began) / (STEPS * EPOCHS)

    losses = {"a number": 0.5, "a torch tensor": torch.tensor(0.5)}
    with redirect_stderr(Terminal()):
        return {
            kind: least(3, lambda loss=loss: ours(loss), lambda loss=loss: ignite(loss))
            for kind, loss in losses.items()
        }


def measure() -> list[Row]:
    with scratch() as folder:
        times = json.loads(cost([OURS, __file__], folder).output.splitlines()[-1])
    return [
        (f"A recorded step of `Loop`, whose loss is {kind}", ours, "Ignite", theirs, "no slower")
        for kind, (ours, theirs) in times.items()
    ]


if __name__ == "__main__":
    print(json.dumps(time_steps()))
