"""Filling a store, and reading it back."""

import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path


def a_run(rng):
    flags = {f"flag{k}": rng.choice([rng.random(), rng.randrange(100)]) for k in range(19)}
    metrics = {f"metric{k}": rng.random() for k in range(10)}
    return flags | {"opt": rng.choice(["adam", "sgd"])}, metrics


def timed(work):
    times = []
    for _ in range(3):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def fill_runs(count):
    import trialrun as tr

    rng = random.Random(0)
    for _ in range(min(count, 1000)):
        flags, metrics = a_run(rng)
        with tr.start(flags=flags) as run:
            run.log(metrics)
    copy_runs(count)


def copy_runs(total):
    """Copies under new ids, which is quicker than recording as many."""
    from trialrun._store.layout import new_id

    originals = [path.parent for path in Path("trialruns").glob("*/run.json")]
    for run in itertools.islice(itertools.cycle(originals), total - len(originals)):
        (copy := run.with_name(new_id())).mkdir()
        for name in ("run.json", "events-1.jsonl"):
            data = (run / name).read_bytes()
            (copy / name).write_bytes(data.replace(run.name.encode(), copy.name.encode()))


def train_at_once(count):
    """Each run logs ten times a second, until it is killed."""
    import trialrun as tr

    runs = [tr.start(flags={"number": number}) for number in range(count)]
    for step in itertools.count(1):
        for run in runs:
            run.log({"loss": random.random()}, step)
        time.sleep(0.1)


def fill_points(count):
    import trialrun as tr

    with tr.start() as run:
        for step in range(count):
            run.log({"loss": random.random()}, step)


def fill_names(count):
    import trialrun as tr

    with tr.start() as run:
        for step in range(20):
            for k in range(count):
                run.log({f"layer{k}/norm": random.random()}, step)


def read_points(count):
    import trialrun as tr

    def first():
        shutil.rmtree("trialruns/_cache", ignore_errors=True)
        assert len(record.history("loss")) == count

    record = tr.get()
    return timed(first), timed(lambda: record.history("loss"))


def list_media(count):
    import trialrun as tr

    with tr.start() as run:
        for step in range(count):
            run.log({"sample": tr.Text("a text")}, step)
    assert len(tr.get().media("sample")) == count
    return timed(lambda: tr.get().media("sample"))


def sample_system(seconds):
    """The processor time of a run that only waits, with four children, once it has warmed up."""
    import trialrun as tr

    children = [subprocess.Popen(["sleep", str(seconds + 5)]) for _ in range(4)]
    with tr.start():
        time.sleep(5)
        began = time.process_time()
        time.sleep(seconds)
        used = time.process_time() - began
    assert not any(child.wait() for child in children) and tr.get().system()
    return used


def mlflow_store(count):
    """MLflow writes one run, and the rest are copies under new ids."""
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    import mlflow

    mlflow.set_tracking_uri("mlruns")
    flags, metrics = a_run(random.Random(0))
    with mlflow.start_run() as run:
        mlflow.log_params(flags)
        mlflow.log_metrics(metrics)
    first = Path("mlruns/0", run.info.run_id)
    for number in range(1, count):
        meta = shutil.copytree(first, first.with_name(f"a{number:031}")) / "meta.yaml"
        meta.write_text(meta.read_text().replace(first.name, meta.parent.name))
    return "mlruns"


def optuna_store(count):
    import optuna

    study = optuna.create_study(storage="sqlite:///optuna.db")
    space = {"x": optuna.distributions.FloatDistribution(0, 1)}
    for x in (random.random() for _ in range(count)):
        study.add_trial(optuna.create_trial(params={"x": x}, distributions=space, value=x))
    return "optuna.db"


def tensorboard_store(count):
    import tensorboardX

    with tensorboardX.SummaryWriter("logs/0") as writer:
        for step in range(20):
            writer.add_scalar("loss", random.random(), step)
    for number in range(1, count):
        shutil.copytree("logs/0", f"logs/{number}")
    return "logs"


def mlflow_listing(count):
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client, rng = MlflowClient("sqlite:///mlflow.db"), random.Random(0)
    for _ in range(count):
        flags, metrics = a_run(rng)
        client.log_batch(
            client.create_run("0").info.run_id,
            [Metric(name, value, 0, 0) for name, value in metrics.items()],
            [Param(name, str(value)) for name, value in flags.items()],
        )
    query = {"filter_string": "metrics.metric0 < 2", "order_by": ["metrics.metric1"]}
    assert len(client.search_runs(["0"], max_results=count, **query)) == count
    return timed(lambda: client.search_runs(["0"], max_results=count, **query))


def aim_points(count):
    import aim
    from aim.storage.context import Context

    run = aim.Run(repo=".", system_tracking_interval=None, capture_terminal_logs=False)
    for step in range(count):
        run.track(random.random(), "loss", step)
    read = lambda: run.get_metric("loss", Context({})).values.sparse_numpy()[1]  # noqa: E731
    assert len(read()) == count
    return timed(read)


print("\n" + json.dumps(globals()[sys.argv[1]](int(sys.argv[2]))))
