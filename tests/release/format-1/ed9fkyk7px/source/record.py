import math
import os

import matplotlib.pyplot as plt
import torch

import trialrun as tr

tr.note(tr.tag(tr.run("train.py", name="plain", properties={"data": "v2"}), "kept"), "a note")
tr.archive(tr.run("train.py", {"ending": "badly"}, name="archived"))
tr.resume(tr.run("train.py", {"ending": "killed"}, name="resumed"))
rule = {"minimize": "val/loss", "pruner": "threshold:upper=5", "repeats": 2}
tr.tune("train.py", {"lr": [1.0, 9.0]}, study="a study", **rule)

with tr.start("odd", {"big": 10**30, "limit": math.inf, "layers": [64, 32]}) as run:
    for fold, value in enumerate([math.nan, -math.inf, 1.5]):
        run.log({"損失": value}, fold=fold)
    run.figure(plt.figure(figsize=(0.2, 0.2)), "dot")

with tr.start("learnt"):
    table = {"x": [-2.0, -1.0, 1.0, 2.0], "side": ["left", "left", "right", "right"]}
    network = torch.nn.Sequential(torch.nn.Linear(1, 2))
    saving = tr.hooks.Checkpoint(every="epoch", keep=1)
    tr.learn(network, table, targets="side", epochs=3, learning_rate=1.0, hooks=[saving])

tr.start("lost").log({"loss": 1})
os.kill(os.getpid(), 9)
