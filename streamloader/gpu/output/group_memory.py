"""The device memory of the batches that one thread is making together."""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from streamloader.gpu.device.cuda_stream import CudaStreamContext
from streamloader.gpu.device.pack import pack
from streamloader.gpu.device.stream_context import Ints

from . import arrays, handoff, small_arrays

_SHORTEST_PACKED_ROW = 1024  # a shorter one would go up with too much of its neighbours


class GroupMemory:
    """Makes CuPy arrays over leases, which belong to the batch being finished until `hand_over`."""

    def __init__(
        self, context: CudaStreamContext, pool: handoff.OutputPool, device: int, batches: int
    ) -> None:
        self.context, self._pool, self._device = context, pool, device
        self._small = small_arrays.SmallArrayPacker(context, pool, batches)
        self._claimed: list[weakref.ref[handoff.Lease]] = []

    def lease(self, size: int) -> handoff.Lease:
        """Memory that belongs to no batch until it is given to `view`."""
        return self._pool.lease(size, self.context.stream)

    def view(
        self, lease: handoff.Lease, shape: Sequence[int], dtype: np.dtype[Any], offset: int = 0
    ) -> Any:
        self._claimed.append(weakref.ref(lease))
        return arrays.cupy_view(lease, shape, dtype, offset)

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
        return self.view(self.lease(math.prod(shape) * dtype.itemsize), shape, dtype)

    def owns(self, address: int) -> bool:
        """Whether an address is in the batch being finished."""
        return any((lease := claim()) and lease.holds(address) for claim in self._claimed)

    def uploaded(self, values: NDArray[Any]) -> Any:
        """A copy of a host array, which is queued by the next `flush` at the latest."""
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        if values.nbytes <= small_arrays.MOST_BYTES:
            return self.view(self._small.put(values), values.shape, values.dtype)
        array = self.empty(values.shape, values.dtype)
        self.context.upload(array.data.ptr, values)
        return array

    def written(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        write: Callable[[NDArray[Any]], None],
        rows: Ints | None,
    ) -> Any:
        """An array with what `write` puts in pinned memory, or with the `rows` at addresses."""
        size = math.prod(shape) * dtype.itemsize
        if rows is not None and size >= _SHORTEST_PACKED_ROW * len(rows):
            array = self.empty(shape, dtype)
            pack(self.context, rows, size // len(rows), array.data.ptr)
        else:
            staging = self.context.staging(size)
            write(staging.view(dtype).reshape(shape))
            array = self.empty(shape, dtype)
            self.context.copy(array.data.ptr, staging.ctypes.data, size)
        return array

    def copied(self, source: Any) -> Any:
        """A copy made on the current stream, with its axes in the same order in memory."""
        order = sorted(range(source.ndim), key=lambda axis: -abs(source.strides[axis]))
        copy = self.empty([source.shape[axis] for axis in order], source.dtype)
        copy = copy.transpose(np.argsort(order).tolist())
        cupy.copyto(copy, source)
        return copy

    def flush(self) -> None:
        self._small.send()

    def hand_over(self) -> Callable[[], None]:
        """Ends a batch. The trainer's thread calls the result as the batch becomes its own."""
        claimed, self._claimed, device = self._claimed, [], self._device

        def deliver() -> None:
            streams = handoff.current_streams(device)
            for claim in claimed:
                if (lease := claim()) is not None:
                    lease.hand_over(streams)

        return deliver

    def close(self) -> None:
        self._small.close()
