"""One tracker's cost to log a step of three values, and to open and close a run."""

import json
import os
import sys
import time
from itertools import count

FLAGS = {"lr": 0.01, "units": 64}
_numbers = count()


def bare():
    import orjson

    file = os.open(f"{next(_numbers)}.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def log(values, step):
        event = {"t": time.time(), "m": values, "step": step}
        os.write(file, orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE))

    return log, lambda: os.close(file)


def trialrun():
    import trialrun as tr

    run = tr.start(flags=FLAGS)
    return run.log, run.finish


def mlflow():
    import mlflow

    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    mlflow.start_run()
    mlflow.log_params(FLAGS)
    return mlflow.log_metrics, mlflow.end_run


def aim():
    import aim

    run = aim.Run(repo=".", system_tracking_interval=None, capture_terminal_logs=False)
    run["flags"] = FLAGS
    return lambda values, step: run.track(values, step=step), run.close


def trackio():
    import trackio

    trackio.init(project="bench", config=FLAGS)
    return lambda values, step: trackio.log(values, step=step), trackio.finish


def wandb():
    import wandb

    run = wandb.init(mode="offline", config=FLAGS)
    return lambda values, step: run.log(values, step=step), run.finish


def tensorboardx():
    from tensorboardX import SummaryWriter

    writer = SummaryWriter(f"events/{next(_numbers)}")

    def log(values, step):
        for name, value in values.items():
            writer.add_scalar(name, value, step)

    return log, writer.close


def best(work):
    """The least seconds for each call, over batches that take about a second in all."""
    times, size, began = [], 1, time.perf_counter()
    while len(times) < 5 or time.perf_counter() < began + 1:
        start = time.perf_counter()
        for _ in range(size):
            work()
        took = time.perf_counter() - start
        if took < 0.05:
            size *= 2
        else:
            times.append(took / size)
    return min(times)


start = globals()[sys.argv[1]]
start()[1]()  # imports, and a database's first tables
whole = best(lambda: start()[1]())
log, close = start()
steps = count(1)
step = best(lambda: log({"loss": 0.123456789, "acc": 0.987654321, "lr": 0.001}, next(steps)))
close()
print("\n" + json.dumps({"step": step, "run": whole}))
