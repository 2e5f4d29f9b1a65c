import os
import sys

import trialrun as tr

flags = tr.flags(ending="well", label="007", seed=0)
lr = tr.hp.Float("lr", 0.0, 10.0, default=0.5)
resumed = tr.active_run().attempt > 1
for step in range(3 if resumed else 1, 5):
    tr.log({"val/loss": lr / step + resumed}, step, epoch=step)
    print(f"step {step} acc: 0.{step}")
(tr.run_dir() / "model.txt").write_text("weights")
if flags.ending == "killed" and not resumed:
    os.kill(os.getpid(), 9)
if flags.ending == "badly":
    sys.exit("a bad batch")
