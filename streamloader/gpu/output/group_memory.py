"""The device memory of the batches that one thread is making together."""

import abc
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

from . import arrays, handoff, small_arrays, tensors

_SHORTEST_PACKED_ROW = 1024  # a shorter one would go up with too much of its neighbours


class GroupMemory(abc.ABC):
    """Makes CuPy arrays over leases, which belong to the batch being finished until `hand_over`."""

    def __init__(self, context: CudaStreamContext, device: int) -> None:
        self.context, self._device = context, device
        self._claimed: list[Any] = []  # leases

    @abc.abstractmethod
    def lease(self, size: int) -> handoff.Lease:
        """Memory that belongs to no batch until it is given to `view`."""

    @abc.abstractmethod
    def hand_over(self) -> Callable[[], None]:
        """Ends a batch. The trainer's thread calls the result as the batch becomes its own."""

    def view(
        self, lease: handoff.Lease, shape: Sequence[int], dtype: np.dtype[Any], offset: int = 0
    ) -> Any:
        self._claimed.append(lease)
        return arrays.cupy_view(lease, shape, dtype, offset)

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
        return self.view(self.lease(math.prod(shape) * dtype.itemsize), shape, dtype)

    def owns(self, address: int) -> bool:
        """Whether an address is in the batch being finished."""
        return any(lease.holds(address) for lease in self._claimed)

    def uploaded(self, values: NDArray[Any]) -> Any:
        """A copy of a host array, which is queued by the next `flush` at the latest."""
        if not values.dtype.isnative:
            values = values.astype(values.dtype.newbyteorder("="))
        if (place := self._packed(values)) is not None:
            return self.view(place[0], values.shape, values.dtype, place[1])
        array = self.empty(values.shape, values.dtype)
        if values.size:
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

    def empty_like(self, source: Any, dtype: np.dtype[Any]) -> Any:
        """An array of the same shape, with its axes in the same order in memory."""
        strides, size = [0] * source.ndim, dtype.itemsize
        for axis in sorted(range(source.ndim), key=lambda n: (abs(source.strides[n]), -n)):
            strides[axis], size = size, size * max(source.shape[axis], 1)
        self._claimed.append(lease := self.lease(source.size * dtype.itemsize))
        return arrays.cupy_view(lease, source.shape, dtype, 0, strides)

    def copied(self, source: Any) -> Any:
        """A copy made on the current stream."""
        cupy.copyto(copy := self.empty_like(source, source.dtype), source)
        return copy

    def flush(self) -> None:  # noqa: B027
        """Queues the uploads that are being gathered."""

    def _packed(self, values: NDArray[Any]) -> tuple[handoff.Lease, int] | None:
        """Where `values` will be after `flush`, if they can go up with others."""
        return None


class PoolMemory(GroupMemory):
    """Memory from the loader's own pool, for so many `batches`."""

    def __init__(
        self, context: CudaStreamContext, device: int, pool: handoff.OutputPool, batches: int
    ) -> None:
        super().__init__(context, device)
        self._pool = pool
        self._small = small_arrays.SmallArrayPacker(context, pool, batches)

    def lease(self, size: int) -> handoff.Lease:
        return self._pool.lease(size, self.context.stream)

    def hand_over(self) -> Callable[[], None]:
        claimed, self._claimed = list(map(weakref.ref, self._claimed)), []
        device, pool = self._device, self._pool

        def deliver() -> None:
            streams = handoff.current_streams(device)
            for claim in claimed:
                if (lease := claim()) is not None:
                    lease.hand_over(streams)
            pool.fence()

        return deliver

    def flush(self) -> None:
        self._small.send()

    def _packed(self, values: NDArray[Any]) -> tuple[handoff.Lease, int] | None:
        return self._small.put(values) if values.nbytes <= small_arrays.MOST_BYTES else None


class TensorMemory(GroupMemory):
    """Memory from PyTorch's allocator. The context's stream must be PyTorch's current one."""

    def __init__(self, context: CudaStreamContext, device: int, throttle: tensors.Throttle) -> None:
        super().__init__(context, device)
        self._throttle = throttle
        throttle.wait()

    def lease(self, size: int) -> handoff.Lease:
        return tensors.StorageLease(size, self._device)

    def hand_over(self) -> Callable[[], None]:
        claimed = {
            lease.block: (weakref.ref(lease.storage), lease.tensor) for lease in self._claimed
        }
        self._claimed, device, throttle = [], self._device, self._throttle

        def deliver() -> None:
            streams, size = handoff.current_streams(device), 0
            for span, (storage, tensor) in claimed.items():
                if storage() is not None:
                    tensors.record(span.address, streams, tensor and tensor())
                    size += span.size
            throttle.delivered(size)

        return deliver
