"""This process's share of the machine."""

import contextlib
import os
import re
from pathlib import Path

_CGROUP_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def _number(names: tuple[str, ...], default: int) -> int:
    """The first of some variables that is a count, which Slurm writes like "8(x4)"."""
    for name in names:
        if match := re.match(r"\d+", os.environ.get(name, "")):
            return int(match[0])
    return default


def local_rank() -> int:
    return _number(("LOCAL_RANK", "SLURM_LOCALID"), 0)


def local_ranks() -> int:
    return max(_number(("LOCAL_WORLD_SIZE", "SLURM_STEP_TASKS_PER_NODE"), 1), 1)


def cores() -> int:
    """This rank's share of the cores. One that is bound to some has been given it already."""
    everyones = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else everyones
    return max(min(allowed, everyones // local_ranks(), 32), 1)


def memory() -> int:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for limit in _CGROUP_MEMORY_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            total = min(total, int(Path(limit).read_text()))
    return total // local_ranks()


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "streamloader")
