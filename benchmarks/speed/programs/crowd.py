"""A coordinator's seconds for each trial, when its workers take no time at all."""

import json
import sys
import time

import trialrun as tr

sampler, workers = sys.argv[1], int(sys.argv[2])
TRIALS, EPOCHS = 768, 20
space = dict.fromkeys("abcde", "0.0..1.0")
pruner = "median" if sampler == "random" else None
study = tr.Study(minimize="loss", space=space, trials=TRIALS, sampler=sampler, pruner=pruner)


def worker():
    """Gives way to the others after each report."""
    while True:
        try:
            run = study.ask()
        except tr.Exhausted:
            return
        with run:
            distance = sum((run.flags[name] - 0.3) ** 2 for name in space)
            for epoch in range(1, EPOCHS + 1):
                yield True
                run.log({"loss": distance + 1 / epoch}, epoch)


began = time.perf_counter()
crowd = [worker() for _ in range(workers)]
while crowd:
    crowd = [each for each in crowd if next(each, False)]
seconds = time.perf_counter() - began
assert len(study.trials) == TRIALS
print(json.dumps(seconds / TRIALS))
