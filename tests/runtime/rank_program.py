"""Two ranks, of which each runs a task and writes down what it returns."""

import contextlib
import itertools
import json
import multiprocessing
import os
import sys
from pathlib import Path

import streamloader as sl
from rig.reading import labelled, labels
from streamloader.runtime import launchers

launcher, task, folder, port = sys.argv[1], sys.argv[2], Path(sys.argv[3]), sys.argv[4]


@contextlib.contextmanager
def process_group(rank):
    if launcher == "torch":
        import torch.distributed as dist

        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
        yield
        dist.barrier()
        dist.destroy_process_group()
    elif launcher == "jax":
        import jax

        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
        yield
        jax.distributed.shutdown()
    else:
        from mpi4py import MPI

        yield
        MPI.Finalize()


def filtered(**options):
    stages = [sl.Filter(lambda sample: sample["label"] % 3)]
    return labelled(folder / "data", stages=stages, batches_per_epoch=5, shuffle=True, **options)


def gather(rank):
    with process_group(rank), filtered(rank=rank, world_size=2) as loader:
        batches = iter(loader)
        next(batches)
        report = {"own": loader.state_dict(), "all": loader.state_dict(gather=True)}
        report["rest"] = labels(batches)
        loader.load_state_dict(report["all"])
        report["resumed"] = labels(loader)
        with filtered(rank=0, world_size=2) as twin:
            try:
                twin.state_dict(gather=True)
            except RuntimeError as error:
                report["twins"] = str(error)
    return report


def found(rank):
    """Before the group starts, one loader is asked for its length, and another for a batch."""
    endless = labelled(sl.external(lambda info: {"cls": 0}), batches_per_epoch=10**5)
    with labelled(folder / "data", shuffle=True) as loader, endless:
        report = {"early": len(loader), "local": launchers.local_rank()}
        next(loop := iter(endless))
        with contextlib.nullcontext() if launcher == "mpirun" else process_group(rank):
            try:
                list(itertools.islice(loop, 0 if launcher == "mpirun" else None))
            except RuntimeError as error:
                report["begun early"] = str(error)
            return report | {"labels": labels(loader), "length": len(loader)}


def run(rank):
    (folder / f"{rank}.json").write_text(json.dumps(globals()[task](rank)))


if __name__ == "__main__" and launcher.startswith("mpi"):
    run(int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"]))
elif __name__ == "__main__":
    spawn = multiprocessing.get_context("spawn")
    processes = [spawn.Process(target=run, args=(n,), daemon=True) for n in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(90)
    sys.exit(any(process.exitcode != 0 for process in processes))
