"""Copies single samples' members only as they are taken, into memory that others have just left.

That memory is still in the processor's cache.
"""

import bisect
import functools
import threading
from typing import Any

import numpy as np

from streamloader.pipeline.prefetch.groups import Finish
from streamloader.samples.table import Samples
from streamloader.storage.local import maps

_RUN_BYTES = 2**20  # copied together, to share the check of their files


def copying(samples: Samples, dicts: list[dict[str, Any]]) -> Finish:
    """What adds the members to each of `dicts`. The samples must have no details."""
    members = [(one[0], *samples.spans(one)) for one in sorted(samples.selectors)]
    memory, lock = samples.memory(), threading.RLock()
    totals = np.maximum(samples.size, 0).sum(axis=1).cumsum().tolist()
    homes = [buffer.map for buffer in samples.buffer.tolist()]
    waiting: list[Any] = dicts.copy()  # those before `done` are let go of
    done = 0
    _keep_freed_memory()

    def finish(row: int, _: object) -> None:
        nonlocal done
        if row < done:
            return
        with lock:
            if row < (first := done):
                return
            stop = bisect.bisect(totals, totals[row] + _RUN_BYTES, row)
            maps.arm()
            for name, starts, ends in members:
                for n in range(first, stop):
                    if starts[n] <= ends[n]:
                        waiting[n][name] = memory[starts[n] : ends[n]]
            maps.confirm([*filter(None, set(homes[first:stop]))])
            waiting[first:stop], done = [None] * (stop - first), stop

    return finish


@functools.cache
def _keep_freed_memory() -> None:
    """Keeps glibc from handing each run's memory back to the kernel, which would triple its cost.

    It trims its heap only by more than twice the largest block that was ever freed (mallopt(3)).
    """
    np.empty(4 * _RUN_BYTES, np.uint8)
