"""Keeps numpy from letting go of the GIL in short steps.

numpy lets go of it in any step over more than `NUMPY_GIL_THRESHOLD` numbers, and then waits to get
it back. Beside busy threads that wait costs more than the step.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

NUMPY_GIL_THRESHOLD = 500
MOST_WITH_GIL = 2**12  # numbers; keeping the GIL for more would cost more than the waits


def concatenated(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """As `numpy.concatenate`, which would let go of the GIL once for each array."""
    first = arrays[0]
    if first.dtype.hasobject or any(array.dtype != first.dtype for array in arrays):
        return np.concatenate(arrays)
    content = bytearray().join([np.ascontiguousarray(array).data for array in arrays])
    return np.ndarray((sum(map(len, arrays)), *first.shape[1:]), first.dtype, content)


def in_gil_chunks(
    function: Callable[[NDArray[Any]], NDArray[Any]], values: NDArray[Any]
) -> NDArray[Any]:
    """Applies a function of many steps, which takes each value by itself, a chunk at a time."""
    step = NUMPY_GIL_THRESHOLD
    if not step < len(values) <= MOST_WITH_GIL:
        return function(values)
    return concatenated([function(values[at : at + step]) for at in range(0, len(values), step)])
