"""Chooses the kind of workers for a function."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from streamloader.runtime import arguments

from .calls import is_async
from .pools import Tasks, Threaded, Workers

if TYPE_CHECKING:
    from streamloader.runtime.loop_thread import LoopThread


def check_workers(fn: Any, workers: int, processes: bool) -> int:
    """The checked count of workers."""
    arguments.choice("processes", processes, (False, True))
    if processes and is_async(fn):
        raise ValueError("An async function runs on the loader's loop: drop processes=True.")
    return arguments.integer("workers", workers, 1, 4096)


def make_workers(
    fn: Callable[..., Any], count: int, processes: bool, thread: "LoopThread"
) -> Workers:
    """A pool for `fn`, which starts nothing until its first call."""
    if processes:
        from .processes import Processes

        return Processes(fn, count)
    return Tasks(fn, count, thread) if is_async(fn) else Threaded(fn, count)
