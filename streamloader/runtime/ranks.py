"""Finds this process's place among the data-parallel ranks."""

import json
import os
import sys
from dataclasses import dataclass
from typing import Any

from . import process_groups

# Slurm numbers its batch, extern and interactive shells from here. They are not one of the tasks.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    world_size: int = 1
    origin: str = "no launcher was found"


def find(rank: int | None, world_size: int | None) -> Ranks:
    if rank is not None and world_size is not None:
        return Ranks(rank, world_size, "from the arguments")
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return Ranks(distributed.get_rank(), distributed.get_world_size(), "from torch.distributed")
    return _from_variables("RANK", "WORLD_SIZE") or _from_slurm() or Ranks()


def gathered(own: Any, ranks: Ranks) -> list[Any]:
    """Every rank's piece of JSON, in their order. It waits until all processes have called it."""
    if ranks.world_size == 1:
        return [own]
    group = next((g for g in process_groups.running() if g.size >= ranks.world_size), None)
    if group is None:
        raise RuntimeError(
            f"gather=True needs a way to reach all {ranks.world_size} ranks, and none is running. "
            "Start torch.distributed or jax.distributed, or import mpi4py.MPI. Or leave it out, "
            "and save each rank's own state_dict()."
        )
    texts = group.all_gather(json.dumps([ranks.rank, ranks.world_size, own]))
    # Under tensor or pipeline parallelism, several processes are the same rank.
    pieces = {(rank, size): piece for rank, size, piece in map(json.loads, reversed(texts))}
    expected = [(rank, ranks.world_size) for rank in range(ranks.world_size)]
    if sorted(pieces) != expected:
        found = ", ".join(f"{rank} of {size}" for rank, size in sorted(pieces))
        raise RuntimeError(
            f"gather=True needs every rank, but the loaders in the processes of {group.name} are "
            f"ranks {found}. Correct their rank= and world_size=."
        )
    return [pieces[place] for place in expected]


def refuse_dataloader_worker() -> None:
    data = sys.modules.get("torch.utils.data")
    if data is not None and data.get_worker_info() is not None:
        raise RuntimeError(
            "A streamloader.Loader cannot run in a DataLoader's worker, where each worker and each "
            "epoch would repeat the same data. It has threads of its own: loop over it directly, "
            "or pass num_workers=0."
        )


def _from_slurm() -> Ranks | None:
    step = os.environ.get("SLURM_STEP_ID") or os.environ.get("SLURM_STEPID") or ""
    is_task = step.isdecimal() and int(step) < _FIRST_SPECIAL_STEP
    if "SLURM_JOB_ID" in os.environ and not is_task:
        return None
    tasks = "SLURM_STEP_NUM_TASKS" if "SLURM_STEP_NUM_TASKS" in os.environ else "SLURM_NTASKS"
    return _from_variables("SLURM_PROCID", tasks)


def _from_variables(rank_name: str, size_name: str) -> Ranks | None:
    rank, size = (os.environ.get(name, "").strip() for name in (rank_name, size_name))
    if not rank and not size:
        return None
    cure = "Set both, start torch.distributed first, or pass rank= and world_size=."
    if not rank or not size:
        given, missing = (rank_name, size_name) if rank else (size_name, rank_name)
        raise ValueError(f"{given} is set but {missing} is not. {cure}")
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise ValueError(f"{rank_name}={rank} and {size_name}={size} name no rank. {cure}")
    return Ranks(int(rank), int(size), f"from {rank_name} and {size_name}")
