"""Finds this process's place among the data-parallel ranks."""

import enum
import json
import os
import sys
from dataclasses import dataclass, field
from typing import Any

from . import launchers, process_groups

_CURE = "Start torch.distributed before the first loop, or pass rank= and world_size=."


class Witness(enum.IntEnum):
    """What tells the ranks. The lower has the say."""

    ARGUMENTS = enum.auto()
    TORCH_GROUP = enum.auto()
    JAX_GROUP = enum.auto()
    LAUNCHER = enum.auto()
    MPI_GROUP = enum.auto()
    UNCLEAR = enum.auto()  # a launcher that has told too little
    NONE = enum.auto()


@dataclass(frozen=True)
class Ranks:
    """A process's place. If that is unclear, it is a guess, and `origin` says what is amiss."""

    rank: int = 0
    world_size: int = 1
    origin: str = field(default="no launcher was found", compare=False)
    witness: Witness = field(default=Witness.NONE, compare=False)

    def __str__(self) -> str:
        return f"{self.rank} of {self.world_size} ({self.origin})"


def find(rank: int | None, world_size: int | None) -> Ranks:
    if rank is not None and world_size is not None:
        return Ranks(rank, world_size, "from the arguments", Witness.ARGUMENTS)
    if group := process_groups.of_torch():
        return _from_group(group, Witness.TORCH_GROUP)
    if group := process_groups.of_jax():
        return _from_group(group, Witness.JAX_GROUP)
    found = _from_launchers()
    if found.witness > Witness.MPI_GROUP and (group := process_groups.of_mpi()):
        return _from_group(group, Witness.MPI_GROUP)
    return found


def find_again(before: Ranks) -> Ranks:
    """The ranks as they are now. They outlast a group that has been destroyed."""
    if before.witness is Witness.ARGUMENTS:
        return before
    now = find(None, None)
    return now if now.witness <= before.witness or before.witness is Witness.UNCLEAR else before


def confirm(used: Ranks) -> None:
    """Raises unless data may be delivered under these ranks."""
    now = find_again(used)
    if now.witness is Witness.UNCLEAR:
        raise ValueError(f"The rank cannot be told: {now.origin}. {_CURE}")
    if now != used:
        raise RuntimeError(
            f"This loader has begun to deliver data as rank {used}, but the process is now rank "
            f"{now}. Begin its first loop after the ranks have started. To look at a batch before "
            "that, make a second Loader. To keep it as it was, pass rank= and world_size=."
        )


def confirm_in_loop(used: Ranks) -> None:
    """`confirm`, for a loop under way. It looks only for a new group, which costs far less."""
    if used.witness > Witness.JAX_GROUP and (process_groups.of_torch() or process_groups.of_jax()):
        confirm(used)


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


def _from_group(group: process_groups.ProcessGroup, witness: Witness) -> Ranks:
    return Ranks(group.rank, group.size, f"from {group.name}", witness)


def _from_launchers() -> Ranks:
    rank, size, local_rank = (_value(name) for name in launchers.TORCH[:3])
    if not rank and not size:
        launcher = launchers.outer()
        return _from_variables(launcher.rank, launcher.size) if launcher else Ranks()
    if not rank and local_rank and _value("NODE_RANK") == "0":
        # Lightning's own launcher. It does not say how many ranks the nodes before this one have.
        return _from_variables("LOCAL_RANK", "WORLD_SIZE")
    found = _from_variables("RANK", "WORLD_SIZE")
    if not local_rank and (mpirun := launchers.mpirun()):
        # With no torchrun within it, the pair may be that of a pod, which all of its ranks inherit.
        inner = _from_variables(mpirun.rank, mpirun.size)
        if inner.world_size > found.world_size:
            doubt = f"WORLD_SIZE is {size or 'not set'}, but {mpirun.size} is {inner.world_size}"
            return Ranks(inner.rank, inner.world_size, doubt, Witness.UNCLEAR)
    return found


def _from_variables(rank_name: str, size_name: str) -> Ranks:
    rank, size = _value(rank_name), _value(size_name)
    if rank.isdecimal() and size.isdecimal() and int(rank) < int(size):
        return Ranks(int(rank), int(size), f"from {rank_name} and {size_name}", Witness.LAUNCHER)
    if not size_name:
        doubt = f"{rank_name} comes with no number of ranks, and mpi4py.MPI is not imported"
    elif rank and size:
        doubt = f"{rank_name}={rank} and {size_name}={size} name no rank"
    else:
        given, missing = (rank_name, size_name) if rank else (size_name, rank_name)
        doubt = f"{given} is set but {missing} is not"
    return Ranks(0, max(int(size), 1) if size.isdecimal() else 1, doubt, Witness.UNCLEAR)


def _value(name: str) -> str:
    return os.environ.get(name, "").strip()
