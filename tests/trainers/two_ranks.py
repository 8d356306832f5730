"""Calls each `check_` function of a module on two ranks of torchrun, which start only once."""

import gc
import importlib
import os
import subprocess
import sys
from pathlib import Path

from rig import child, offline
from rig.s3 import free_port

from . import data


def run(module, folder):
    data.write(folder)
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    done = subprocess.run(
        [*offline.python(), *launcher, f"--master-port={free_port()}", "-m", __name__, module],
        env=child.environment(
            ACCELERATE_USE_CPU="1",
            CUDA_VISIBLE_DEVICES="",
            GLOO_SOCKET_IFNAME="lo",
            HF_HUB_OFFLINE="1",
            OMP_NUM_THREADS="1",
        ),
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
    return [(folder / f"passed-{rank}").read_text().split() for rank in range(2)]


if __name__ == "__main__":
    import torch.distributed as dist

    dist.init_process_group("gloo")
    passed, checks = [], importlib.import_module(sys.argv[1])
    gc.freeze()  # as in conftest.py
    for name, check in vars(checks).items():
        if name.startswith("check_"):
            check(Path.cwd())
            passed.append(name)
    Path(f"passed-{os.environ['RANK']}").write_text(" ".join(passed))
    dist.barrier()
    dist.destroy_process_group()
