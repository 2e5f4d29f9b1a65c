"""Seconds for each empty trial of a random search. Several commands may share the study."""

import json
import sys
import time

tool, trials = sys.argv[1], int(sys.argv[2])
if tool == "trialrun":
    import trialrun as tr

    def search(name, trials):
        objective = lambda run: run.hp.Float("x", 0, 1)  # noqa: E731
        tr.tune(objective, minimize="y", trials=trials, sampler="random", study=name, verbose=False)

else:
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = "sqlite:///study.db"
    if tool == "journal":
        storage = JournalStorage(JournalFileBackend("study.log"))

    def search(name, trials):
        sampler = optuna.samplers.RandomSampler()
        study = optuna.create_study(
            study_name=name, storage=storage, sampler=sampler, load_if_exists=True
        )
        study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=trials)


if "--shared" not in sys.argv:
    search("warm-up", 3)
began = time.perf_counter()
search("study", trials)
print(json.dumps((time.perf_counter() - began) / trials))
