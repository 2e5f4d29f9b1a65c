"""Several ranks, and the signal that ends a job."""

import signal
import socket
import sys

import pytest
from harness import wait_for

import trialrun as tr

pytestmark = pytest.mark.full

MODEL = """
import os, time, lightning, torch, trialrun as tr
lr = 0.1
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def training_step(self, batch, index):
        return self.layer(batch).sum()
    def on_train_epoch_end(self):
        assert self.trainer.checkpoint_callback is None
        if self.trainer.is_global_zero:
            self.log("error", float(self.current_epoch + 1), rank_zero_only=True)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr)
def fit(**options):
    quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
    data = torch.utils.data.DataLoader(torch.ones(2, 1))
    lightning.Trainer(**quiet, **options).fit(model := Model(), data)
    return model
"""
DDP = "accelerator='cpu', devices=2, strategy='ddp'"


def test_a_package_relaunched_by_lightning_has_its_flags_and_its_ranks_restore_alike(project):
    hook = "tr.hooks.for_lightning(tr.hooks.EarlyStopping('error', 2, restore=True))"
    report = "open(f'rank{model.global_rank}', 'w').write(f'{lr} {model.layer.weight.item()}')"
    project.write("package/__init__.py", "")
    fit = f"model = fit(max_epochs=9, callbacks=[{hook}], {DDP})"
    project.write("package/__main__.py", f"{MODEL}{fit}\n{report}\ntorch.distributed.barrier()")
    done = project.cli("run", "-m", "package", "lr=0.25")
    first, second = ((project.dir / f"rank{rank}").read_text() for rank in (0, 1))
    assert first == second and first.startswith("0.25 ") and "none has come" not in done.stderr
    curve = tr.get().history("error")
    assert curve.epochs.tolist() == curve.values.tolist() == [1, 2, 3]


def test_rank_zero_may_record_alone(project):
    start = "if 'LOCAL_RANK' not in os.environ: tr.start()"
    project.write("train.py", f"{MODEL}{start}\nfit(max_epochs=3, {DDP})")
    project.python("train.py", timeout=120)
    curve = tr.get().history("error")
    assert curve.epochs.tolist() == curve.values.tolist() == [1, 2, 3]


@pytest.mark.parametrize("launcher", [["-m", "trialrun", "run"], ["train.py"]])
def test_lightnings_exit_on_sigterm_is_no_completion(project, launcher):
    project.write(
        "train.py", f"{MODEL}tr.start()\ntr.log(dict(pid=os.getpid()))\nfit(max_epochs=-1)"
    )
    process = project.start(*launcher, program=[sys.executable])
    [run] = wait_for(lambda: [run for run in tr.runs() if "error" in run.metrics])
    project.call(["kill", f"-{signal.SIGTERM:d}", run.metrics["pid"]])
    process.wait()
    assert (tr.get().status, tr.get().reason) == ("interrupted", "SIGTERM")


def test_ranks_start_though_a_container_has_set_local_rank(project):
    project.write("train.py", "import os\nprint(os.environ['WORLD_SIZE'], end='')")
    assert project.cli("run", "--ranks", 2, env={"LOCAL_RANK": "0"}).stdout == "22"


def test_sruns_tasks_that_train_together_show_as_one_run(project):
    project.write(
        "train.py", "import torch.distributed as d\nd.init_process_group('gloo')\nd.barrier()"
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    common |= {"WORLD_SIZE": "2", "SLURM_NTASKS": "2"}
    tasks = [project.start("run", env=common | {"RANK": n, "SLURM_PROCID": n}) for n in "01"]
    assert [task.wait() for task in tasks] == [0, 0]
    assert len(tr.runs()) == len(tr.runs(archived=True)) == 1


def test_event_files_keep_their_series_apart(project):
    project.write(
        "train.py",
        """
        import tensorboardX
        from torch.utils import tensorboard
        for name, library in ("a", tensorboard), ("b", tensorboardX):
            with library.SummaryWriter(f"logs/{name}") as writer:
                for step in 1, 2:
                    writer.add_scalars(f"{name}/loss", {"fit": step, "holdout": -step}, step)
                    writer.add_scalar(f"{name}_acc", step, step)
                writer.add_hparams({"lr": 0.1}, {f"{name}_acc": 2, f"{name}_final": 7})
        """,
    )
    record = tr.run("train.py")
    wanted = {"/loss/fit": [1, 2], "/loss/holdout": [-1, -2], "_acc": [1, 2], "_final": [7]}
    assert {name: record.history(name).values.tolist() for name in record.metrics} == {
        name + end: values for name in "ab" for end, values in wanted.items()
    }
