"""What launchers such as torchrun, mpirun and srun tell a process through its environment."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# Slurm numbers its batch, extern and interactive shells from here. They are not one of the tasks.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0
_SHELLS = ("bash", "csh", "fish", "ksh", "sh", "tcsh", "zsh")


class Launcher(NamedTuple):
    """The names of a launcher's variables. A name is empty where it sets none."""

    rank: str
    size: str = ""
    local_rank: str = ""
    local_size: str = ""


TORCH = Launcher("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_HYDRA = Launcher("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS")  # MPICH, Intel MPI
_MPIRUNS = (
    Launcher(*(f"OMPI_COMM_WORLD_{n}" for n in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))),
    Launcher(*(f"MV2_COMM_WORLD_{n}" for n in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))),
    Launcher("PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),  # Cray
)
_SRUN = Launcher(
    "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"
)


def mpirun() -> Launcher | None:
    """The MPI launcher that has started this process."""
    # srun sets PMI's variables too, but not Hydra's local rank.
    hydra = _HYDRA if _HYDRA.local_rank in os.environ and _HYDRA.rank in os.environ else None
    return next((launcher for launcher in _MPIRUNS if launcher.rank in os.environ), hydra)


def outer() -> Launcher | None:
    """The launcher of this process, or of the torchrun that has started it.

    mpirun comes before srun, by which it starts its daemon on each node.
    """
    if launcher := mpirun():
        return launcher
    if _SRUN.rank in os.environ:
        if not _is_slurm_task():
            return None
        return _SRUN if _SRUN.size in os.environ else _SRUN._replace(size="SLURM_NTASKS")
    if _HYDRA.rank in os.environ:
        return _HYDRA
    # These give no size. Rank 0 may be alone, and if it is not, the others raise.
    name = next((n for n in ("PMIX_RANK", "PMI_ID") if os.environ.get(n, "0") != "0"), None)
    return _HYDRA._replace(rank=name, size="") if name else None


def local_rank() -> int:
    return _first_count(TORCH.local_rank, (outer() or TORCH).local_rank) or 0


def local_ranks() -> int:
    return _first_count(TORCH.local_size, (outer() or TORCH).local_size) or 1


def _first_count(*names: str) -> int | None:
    """The first of some variables that is a count, which Slurm writes like "8(x4)"."""
    matches = (re.match(r"\d+", os.environ.get(name, "")) for name in names)
    return next((int(match[0]) for match in matches if match), None)


def _is_slurm_task() -> bool:
    """Whether srun has started this program once for each task, and not a shell that runs it."""
    if "SLURM_JOB_ID" not in os.environ:
        return True
    step = os.environ.get("SLURM_STEP_ID") or os.environ.get("SLURM_STEPID") or ""
    if not step.isdecimal() or int(step) >= _FIRST_SPECIAL_STEP:
        return False
    if "SLURM_PTY_PORT" not in os.environ or os.environ[_SRUN.rank] != "0":
        return True
    # The tasks of an srun that is typed in such a shell inherit the port, but not the terminal.
    if jobs := list(_jobs_at_terminals()):
        return not (any(jobs) or hasattr(sys, "ps1"))
    return not (step == "0" and os.environ.get("SLURM_JOB_NAME") in _SHELLS)


def _jobs_at_terminals() -> Iterator[bool]:
    """For this process and each ancestor that has a terminal: whether a prompt has started it.

    An interactive shell gives each command a process group of its own.
    """
    process = os.getpid()
    with contextlib.suppress(OSError):
        while process:
            stat = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2]
            process, group, session, terminal = map(int, stat.split()[1:5])
            if terminal:
                yield group != session
