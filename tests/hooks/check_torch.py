"""Hooks with torch, and in Lightning."""

import pickle
import weakref

import lightning
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import trialrun as tr
from trialrun import hooks

X = torch.linspace(-1, 1, 20).reshape(10, 2)


def test_means_keep_no_graph_and_add_up_in_32_bits():
    loop, weight = tr.Loop(history=False), torch.ones(1, requires_grad=True)
    for _ in loop.epochs(1):
        for _ in loop.batches(range(1000)):
            loss = weight * 3
            loop.log({"loss": loss, "small": torch.tensor(1, dtype=torch.bfloat16)})
            gone, loss = weakref.ref(loss), None
            assert gone() is None
    assert loop.metrics == {"loss": 3, "small": 1}


def test_a_loader_dropout_and_a_schedule_resume_exactly_and_the_best_is_restored():
    def train(folder, *others):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Dropout(0.3), nn.Linear(2, 1))
        optimizer = torch.optim.Adam(model.parameters(), 0.1)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)
        things = {"model": model, "optimizer": optimizer, "schedule": schedule}
        weights = {}
        evaluate = hooks.Evaluate(lambda: {"loss": abs(loop.step - 2)}, every=1)
        stopping = hooks.EarlyStopping(patience=9, restore=True)
        saving = hooks.Checkpoint(things, folder=folder)
        loop = tr.Loop([saving, stopping, evaluate, *others], model=model)
        for _ in loop.epochs(3):
            for x in loop.batches(DataLoader(X, batch_size=3, shuffle=True)):
                optimizer.zero_grad()
                model(x).square().mean().backward()
                optimizer.step()
                schedule.step()
                weights[loop.step] = model[1].weight.tolist()
        return weights, model[1].weight.tolist()

    whole, restored = train("whole")
    assert restored == whole[2] != whole[12]
    train("cut", hooks.StopAt(6))
    assert train("cut") == ({step: whole[step] for step in range(7, 13)}, whole[2])


def test_a_restored_model_is_scored_by_its_best(project):
    def train(run):
        loop = tr.Loop(hooks.EarlyStopping(restore=nn.Linear(1, 1)))
        for epoch in loop.epochs(9):
            loop.log({"val_loss": abs(epoch - 2) + 1 / 3})
            loop.log({"val_accuracy": epoch * run.flags.level})

    assert tr.tune(train, {"level": [5]}, maximize="val_accuracy").best.score == 10
    assert "where it is scored\n  val_loss      0.333333\n" in project.cli("show").stdout


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = nn.Linear(2, 1)

    def training_step(self, batch, at):
        return self.layer(batch).square().mean()

    def validation_step(self, batch, at):
        self.log("val_loss", abs(self.current_epoch - 1.0), batch_size=len(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.1)


def fit(*listed, epochs=4, model=None):
    callback, loader = hooks.for_lightning(listed), DataLoader(X, batch_size=4)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    trainer = lightning.Trainer(max_epochs=epochs, min_epochs=epochs, callbacks=[callback], **quiet)
    trainer.fit(model := model or Line(), loader, loader)
    return callback.loop, trainer, model.layer.weight.tolist()


def test_the_same_hooks_work_in_lightning():
    with tr.start() as run:
        loop, trainer, weights = fit(hooks.EarlyStopping(patience=1, restore=True), epochs=9)
    assert (loop.epoch, loop.step, trainer.global_step) == (3, 9, 9)
    assert weights == fit(epochs=2)[2]
    assert loop.history.to_pandas("eval").mean_loss.tolist() == [1, 0, 1]
    assert tr.get(run.id).history("val_loss").values.tolist() == [1, 0, 1]
    spawned = pickle.loads(pickle.dumps(hooks.for_lightning(hooks.StopAt(4))))
    assert fit(*spawned.loop.hooks)[1].global_step == 4


def test_lightning_carries_on_from_a_checkpoint_and_ends_its_hooks_after_an_error():
    class Faulty(Line):
        def on_train_batch_start(self, batch, at):
            assert self.current_epoch < 2

    with pytest.raises(AssertionError):
        fit(hooks.Checkpoint(folder="mine"), model=Faulty())
    loop, trainer, weights = fit(hooks.Checkpoint(folder="mine"))
    assert (loop.step, trainer.global_step, weights) == (12, 12, fit()[2])
    assert fit(hooks.Checkpoint(folder="mine"))[2] == weights
