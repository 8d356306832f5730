"""The groups of processes that frameworks have started. Looking for them starts none."""

import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np


class ProcessGroup(NamedTuple):
    """This process's place in a group, and a way to hear from all the others."""

    name: str
    rank: int
    size: int
    all_gather: Callable[[str], list[str]]


def running() -> Iterator[ProcessGroup]:
    return filter(None, (find() for find in (of_torch, of_jax, of_mpi)))


def of_torch() -> ProcessGroup | None:
    if not _ask("torch.distributed", "is_initialized"):
        return None
    distributed = sys.modules["torch.distributed"]

    def all_gather(text: str) -> list[str]:
        texts = [""] * distributed.get_world_size()
        distributed.all_gather_object(texts, text)
        return texts

    rank, size = distributed.get_rank(), distributed.get_world_size()
    return ProcessGroup("torch.distributed", rank, size, all_gather)


def of_jax() -> ProcessGroup | None:
    jax: Any = sys.modules.get("jax")
    if not hasattr(jax, "distributed"):
        return None
    # `jax.process_index` starts the backend, which waits for all processes, fixes JAX's settings
    # and forbids `jax.distributed.initialize`.
    state: Any = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if getattr(state, "client", None) is not None:
        rank, size = state.process_id, state.num_processes
    elif _ask("jax._src.xla_bridge", "backends_are_initialized") or (
        state is None and jax.distributed.is_initialized()
    ):
        rank, size = jax.process_index(), jax.process_count()
    else:
        return None
    return ProcessGroup("JAX", rank, size, _all_gather_by_jax) if size > 1 else None


def of_mpi() -> ProcessGroup | None:
    if not _ask("mpi4py.MPI", "Is_initialized") or _ask("mpi4py.MPI", "Is_finalized"):
        return None
    world = sys.modules["mpi4py.MPI"].COMM_WORLD
    rank, size = world.Get_rank(), world.Get_size()
    return ProcessGroup("mpi4py", rank, size, world.allgather) if size > 1 else None


def _ask(module: str, question: str) -> bool:
    """A module's answer. It is no if the module is absent, or still being imported."""
    return bool(getattr(sys.modules.get(module), question, bool)())


def _all_gather_by_jax(text: str) -> list[str]:
    """JAX gathers only arrays of one shape, so the texts are padded to the longest."""
    gather = importlib.import_module("jax.experimental.multihost_utils").process_allgather
    own = text.encode()
    longest = int(gather(np.int32(len(own))).max())
    rows = gather(np.frombuffer(own.ljust(longest, b"\0"), np.uint8))
    return [row.tobytes().rstrip(b"\0").decode() for row in rows]
