"""Copies many equal stretches of memory in a few numpy calls, which run without the GIL.

The stretches lie in many buffers. So an array is laid over all the address space between them,
and only the stretches are ever read from it. The caller keeps their buffers alive.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamloader.order.hashing import Ints
from streamloader.runtime import machine
from streamloader.runtime.threads import Threads

from .addresses import view

_LONG_RUN_BYTES = 2**19  # worth a numpy call of its own
_CACHED_BYTES = 2**21
_BYTES_PER_THREAD = 2**23
_CORES_PER_THREAD = 4  # other decode threads are copying too
_MAX_ARRAY_BYTES = 2**62


def gather(
    addresses: Ints, dtype: np.dtype[Any], strides: tuple[int, ...], out: NDArray[Any]
) -> None:
    """Fills each row of `out` with the array of `dtype` and `strides` at its address."""
    count = min(out.nbytes // _BYTES_PER_THREAD, len(out))
    count = min(count, machine.cores() // _CORES_PER_THREAD) if count > 1 else 1
    if count <= 1:
        _gather(addresses, dtype, strides, out)
        return
    # One core copies at a tenth of the rate at which a GPU takes the result.
    threads = Threads(count, "streamloader-gather")
    try:
        parts = zip(np.array_split(addresses, count), np.array_split(out, count), strict=True)
        for job in [threads.submit(_gather, some, dtype, strides, rows) for some, rows in parts]:
            job.result()
    finally:
        threads.shutdown()


@np.errstate(all="ignore")  # a cast is as quiet as it is in C
def _gather(
    addresses: Ints, dtype: np.dtype[Any], strides: tuple[int, ...], out: NDArray[Any]
) -> None:
    shape, size = out.shape[1:], out[:1].size * dtype.itemsize
    low, steps = int(addresses.min()), np.diff(addresses)
    reach = int(addresses.max()) - low + 1
    pitch = int(np.sort(steps)[len(steps) // 2]) if len(steps) else 0
    bounds = [0, *(np.flatnonzero(steps != pitch) + 1).tolist(), len(out)]
    runs = len(bounds) - 1
    if runs == 1 or len(out) * size >= runs * _LONG_RUN_BYTES or reach * size > _MAX_ARRAY_BYTES:
        for start, stop in pairwise(bounds):
            run = view(int(addresses[start]), dtype, (stop - start, *shape), (pitch, *strides))
            _copy(run, out[start:stop])
        return
    # Indexing makes a copy of its own, so it goes in parts that stay in the processor's cache.
    # `take` would not, but it copies all of `out` twice more when that lies between the buffers.
    unit = int(np.gcd.reduce(steps))
    wide = view(low, dtype, ((reach - 1) // unit + 1, *shape), (unit, *strides))
    places, count = (addresses - low) // unit, _CACHED_BYTES // size
    for start in range(0, len(out), count):
        out[start : start + count] = wide[places[start : start + count]]


def _copy(run: NDArray[Any], out: NDArray[Any]) -> None:
    """numpy takes an `out` that lies between two rows for an overlap, and goes by way of a copy.

    That copy may lie between them too, and so on until the stack overflows.
    """
    if not np.may_share_memory(run, out):
        out[...] = run
        return
    for row in range(len(out)):
        out[row : row + 1] = run[row : row + 1]
