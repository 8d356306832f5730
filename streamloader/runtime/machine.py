"""This process's share of the machine."""

import contextlib
import ctypes
import functools
import os
import sys
import tempfile
from pathlib import Path, PurePath

from .launchers import local_ranks

_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_MFD_CLOEXEC = 1
_memfd_create = getattr(ctypes.CDLL(None), "memfd_create", None)
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)

# What was loaded before this process was forked, and so may lack its threads.
inherited_modules: set[str] = set()
os.register_at_fork(after_in_child=lambda: inherited_modules.update(sys.modules))


def cores() -> int:
    """This rank's share of the cores. One that is bound to some has been given it already."""
    everyones = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else everyones
    return max(min(allowed, min(everyones, _cpu_quota()) // local_ranks(), 32), 1)


def memory() -> int:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([total, *(limit for (limit,) in limits)]) // local_ranks()


@functools.cache
def _cpu_quota() -> int:
    """The cores' worth of time that a container or a job may use, rounded up."""
    limits = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((-(-quota // period) for quota, period in limits), default=sys.maxsize)


def _limits(controller: str, *files: str) -> list[list[int]]:
    """The numbers in `files`, for this process's cgroup and each one above it that sets a limit.

    Version 2 has no `controller`. A container may see only the top, which is then its own.
    """
    group, found = PurePath("/"), []
    with contextlib.suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                group = PurePath(path)
    for folder in (group, *group.parents):
        with contextlib.suppress(OSError, ValueError):  # no limit is "max" or -1
            home = _CGROUPS / controller / folder.relative_to("/")
            numbers = [int(word) for file in files for word in (home / file).read_text().split()]
            if min(numbers) > 0:
                found.append(numbers)
    return found


def memory_file() -> int:
    """A new file's descriptor. With no name, it cannot be left behind, nor fill /dev/shm."""
    # By libc, since conda-forge's Python has no `os.memfd_create`.
    if _memfd_create and (descriptor := int(_memfd_create(b"streamloader", _MFD_CLOEXEC))) >= 0:
        return descriptor
    with tempfile.TemporaryFile(prefix="streamloader") as file:
        return os.dup(file.fileno())


def release_free_memory() -> None:
    """Gives the kernel back what glibc's malloc would keep for later."""
    if _malloc_trim:
        _malloc_trim(ctypes.c_size_t(0))


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "streamloader")
