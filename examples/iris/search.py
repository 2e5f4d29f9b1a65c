"""A linear classifier for irises, with early stopping and the median pruner.

python search.py
"""

import numpy as np
from scipy.special import log_softmax
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split

import trialrun as tr

flags = tr.flags(trials=20)
flowers, species = load_iris(return_X_y=True)
flowers = np.column_stack([flowers, np.ones(len(flowers))])  # the last weight is the bias
x, x_val, y, y_val = train_test_split(flowers, species, test_size=0.25, random_state=0)


def train(run):
    lr = run.hp.Float("lr", 1e-5, 1e-1, sampling="log")
    weights = np.zeros((5, 3))

    def measure(x, y):
        scores = log_softmax(x @ weights, axis=1)
        return {
            "loss": -scores[range(len(y)), y].mean(),
            "accuracy": (scores.argmax(1) == y).mean(),
        }

    loop = tr.Loop(
        [
            tr.hooks.Evaluate(lambda: measure(x_val, y_val), every=50),
            tr.hooks.EarlyStopping("val_loss", patience_steps=100, min_gain=0.001),
        ]
    )
    for xs, ys in loop.batches((x, y), batch_size=32, shuffle=True, repeat=True, steps=500):
        errors = np.exp(log_softmax(xs @ weights, axis=1)) - np.eye(3)[ys]
        weights -= lr * xs.T @ errors / len(xs)
        loop.log(measure(xs, ys))


pruner = tr.pruners.Median(warmup_steps=100)
study = tr.tune(
    train, minimize="val_loss", trials=flags.trials, pruner=pruner, seed=0, verbose=False
)

best = study.best
print(f"Best: lr {best.flags['lr']:.3g}, with {best.metrics['val_accuracy']:.1%} right")
for trial in study.trials:
    steps, loss = trial.model["steps_done"], trial.metrics["val_loss"]
    print(
        f"{trial.trial:3} {trial.status:9} lr {trial.flags['lr']:.1e} {steps:4} steps {loss:6.3f}"
    )
