"""`objects.pickle` holds public objects as version 0.1.0 pickled them. They must still load."""

import pickle
from pathlib import Path

import trialrun as tr

STORED = Path(__file__).with_name("objects.pickle")


def test_what_a_user_pickled_loads(project):
    stored = pickle.loads(STORED.read_bytes())
    assert stored["flags"].lr == 0.5 and isinstance(stored["flags"], tr.Flags)
    assert stored["range"] == tr.samplers.Range(1, 10) and stored["choice"].values == ("a", "b")
    assert isinstance(stored["trial"], tr.samplers.Trial) and stored["trial"].flags == {"x": 1}
    assert stored["hp"].Int("units", 8, 64) == 8 and stored["hp"].copy().values == {"units": 8}
    assert stored["history"].values.tolist() == [1, 0.5]
    assert stored["records"][0].metrics == {"loss": 0.5}
    assert "<table" in stored["records"]._repr_html_()


def test_a_pickled_network_predicts(project):
    path = STORED.with_name("trained.pickle")
    code = f"""
import pickle
trained = pickle.load(open({str(path)!r}, "rb"))
import trialrun as tr
print(*tr.predict(trained, {{"x": [0.0, 1.0]}})["prediction"].round(3))
"""
    assert project.python("-c", code).stdout.split() == ["1.0", "3.0"]


def test_pickled_hooks_watch_their_metric():
    stopping, _ = hooks = pickle.loads(STORED.with_name("hooks.pickle").read_bytes())
    loop = tr.Loop(stopping)
    for epoch in loop.epochs(9):
        loop.log({"accuracy": 1 / epoch})
    assert loop.epoch == 3 and isinstance(hooks[1], tr.hooks.Checkpoint)
