"""For torchrun: counts samples with an all-reduce in every step, and checkpoints on rank 0."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from rig.reading import labelled

folder, kill_at = Path(sys.argv[1]), int(sys.argv[2])
loader = labelled(folder / "data", batch_size=5, shuffle=True, shuffle_window=30, output="torch")
dist.init_process_group("gloo")
del os.environ["RANK"]  # so that only torch.distributed can tell
with loader:
    if (folder / "state").exists():
        loader.load_state_dict(json.loads((folder / "state").read_text()))
    for step, batch in enumerate(loader):
        if step == kill_at:
            dist.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
        counts = torch.bincount(batch["label"][batch["__valid__"]], minlength=237)
        dist.all_reduce(counts)
        if dist.get_rank() == 0:
            with (folder / "seen").open("a") as seen:
                print(*torch.repeat_interleave(counts).tolist(), file=seen)
            (folder / "state").write_text(json.dumps(loader.state_dict()))
dist.destroy_process_group()
