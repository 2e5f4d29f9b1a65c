import subprocess
import sys
import time

import numpy as np
import optuna

import trialrun as tr

with tr.start(name="media") as run:
    for step in (1, 2):
        run.log({"loss": 1 / step, "image": tr.Image(np.eye(2), caption="eye")})
    run.log({"text": tr.Text("a sample"), "weights": tr.Histogram([0, 1, 1], bins=2)}, 7)
    run.log(
        {"table": tr.Table([{"a": 1, "b": "x"}]), "tone": tr.Audio([0, 0.5] * 40, rate=8000)}, 7
    )
    time.sleep(3.5)

space = {"units": [1, 2, 4]}
options = {"require": "size < 3", "score": "mean:2"}
tr.tune("train.py", space, minimize=["loss", "size"], study="front", **options)

old = optuna.create_study(study_name="old", storage="sqlite:///optuna.db")
old.enqueue_trial({"x": 3.0})
old.optimize(lambda trial: trial.suggest_float("x", 0, 5) ** 2, n_trials=1)
for words in (
    ["import", "optuna.db"],
    ["run", "--name", "command", "--command", "echo loss: {rate}", "rate=0.5"],
    ["run", "--name", "configured", "configured.py", "--config-file=config.yaml", "optim.lr=0.25"],
):
    subprocess.run([sys.executable, "-m", "trialrun", *words], check=True)
