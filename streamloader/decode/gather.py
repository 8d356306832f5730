"""Copies many equal stretches of memory in a few numpy calls, which run without the GIL.

The stretches lie in many buffers. So an array is laid over all the address space between them,
and only the stretches are ever read from it. The caller keeps their buffers alive.
"""

import types
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..order.hashing import Ints

_LEAST_UNIT = 256  # with less, the indices cost more than a second copy
_CACHED_BYTES = 2**20
_MAX_ARRAY_BYTES = 2**62


def view(
    address: int, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...] | None
) -> NDArray[Any]:
    """A read-only array over memory that it does not keep alive."""
    interface = {
        "version": 3,
        "data": (address, True),
        "typestr": dtype.str,
        "shape": shape,
        "strides": strides,
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


def gather(
    addresses: Ints, dtype: np.dtype[Any], strides: tuple[int, ...], out: NDArray[Any]
) -> None:
    """Fills each row of `out` with the array of `dtype` and `strides` at its address."""
    if not out.size:
        return
    low, size = int(addresses.min()), out[:1].nbytes
    places = addresses - low
    reach = int(places.max())
    if dtype == out.dtype and out.flags.c_contiguous and _is_like(strides, out):
        # `take` writes straight to `out`, but only from rows on a grid.
        unit = int(np.gcd.reduce(places, initial=size))
        if unit >= min(_LEAST_UNIT, size):
            grid = view(low, np.dtype(np.uint8), ((reach + size) // unit, unit), None)
            cells = (places // unit)[:, None] + np.arange(size // unit)
            target = out.reshape(-1).view(np.uint8).reshape(-1, unit)
            grid.take(cells.ravel(), axis=0, out=target, mode="clip")
            return
    step, source_size = int(np.gcd.reduce(places)) or 1, out[:1].size * dtype.itemsize
    with np.errstate(all="ignore"):
        if 2 * source_size > _CACHED_BYTES or reach // step * source_size > _MAX_ARRAY_BYTES:
            for row, address in enumerate(addresses.tolist()):
                out[row, ...] = view(address, dtype, out.shape[1:], strides)
            return
        # Indexing makes a copy of its own, so it goes in parts that stay in the processor's cache.
        wide = view(low, dtype, (reach // step + 1, *out.shape[1:]), (step, *strides))
        count = _CACHED_BYTES // source_size
        for start in range(0, len(out), count):
            out[start : start + count] = wide[places[start : start + count] // step]


def _is_like(strides: tuple[int, ...], out: NDArray[Any]) -> bool:
    axes = zip(out.shape[1:], strides, out.strides[1:], strict=True)
    return all(side == 1 or ours == theirs for side, ours, theirs in axes)
