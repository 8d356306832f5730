"""Batches in a GPU's memory."""

import importlib
import threading
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from ..gpu import handoff, memory
from ..gpu.lane import CudaLane
from ..gpu.layout import aligned
from ..order.hashing import Ints
from . import kernel_images, pixels
from .pillow_pool import ImageColumn, PillowPool


class CudaBackend:
    lanes = 4

    def __init__(self, device: int, output: str, threads: int, has_images: bool) -> None:
        self.name = f"cuda:{device}"
        self.device, self.output = device, output
        self.reads_maps = not has_images  # kernels read pinned memory only
        self.torch = importlib.import_module("torch") if output == "torch" else None
        self.pool = handoff.OutputPool(device)
        self.pillow = PillowPool(threads)
        self._local = threading.local()

    def allocate(self, size: int) -> NDArray[np.uint8]:
        if self.reads_maps:
            return np.empty(size, np.uint8)
        with cupy.cuda.Device(self.device):
            return memory.pinned(size)

    def workbench(self) -> "_Workbench":
        """Each decoding thread has a lane, which is freed when the thread ends."""
        if not hasattr(self._local, "lane"):
            cupy.cuda.Device(self.device).use()
            self._local.lane = CudaLane()
        return _Workbench(self, self._local.lane)

    def close(self) -> None:
        self.pillow.close()


class _Workbench:
    def __init__(self, backend: CudaBackend, lane: CudaLane) -> None:
        self._backend, self._lane = backend, lane
        self._device = backend.device
        self._leases: list[handoff.Lease] = []

    def images(self, column: ImageColumn, slots: int) -> Any:
        field, count, dtype = column.field, len(column.samples), np.dtype(column.field.dtype)
        stacked = field.size is not None
        shapes = starts = sizes = np.empty(0, np.int64)

        def make_room(real: Ints) -> Ints:
            nonlocal shapes, starts, sizes
            shapes = real[np.minimum(np.arange(slots), count - 1)]
            sizes = shapes[:, 0] * shapes[:, 1] * (3 * dtype.itemsize)
            room = sizes if stacked else aligned(sizes)
            starts = np.cumsum(room) - room
            return starts + self._lease(int(starts[-1] + sizes[-1])).block.address

        kernel_images.decode(self._lane, self._backend.pillow, column, make_room)
        lease = self._leases[-1]
        last = lease.block.address + int(starts[count - 1])
        for start in starts[count:].tolist():
            self._lane.copy(lease.block.address + start, last, int(sizes[-1]))
        if stacked:
            return self._export(lease, (slots, *pixels.shape(field, *shapes[0].tolist())), dtype)
        return [
            self._export(lease, pixels.shape(field, *shape), dtype, start)
            for shape, start in zip(shapes.tolist(), starts.tolist(), strict=True)
        ]

    def numbers(self, values: NDArray[Any]) -> Any:
        if self._backend.output == "numpy":
            return values
        lease = self._lease(values.nbytes)
        self._lane.upload(lease.block.address, values)
        return self._export(lease, values.shape, values.dtype)

    def finish(self) -> None:
        self._lane.settle()
        del self._lane, self._backend

    def deliver(self) -> None:
        streams = handoff.current_streams(self._device)
        for lease in self._leases:
            lease.hand_over(streams)

    def _lease(self, size: int) -> handoff.Lease:
        self._leases.append(self._backend.pool.lease(size, self._lane.stream))
        return self._leases[-1]

    def _export(
        self, lease: handoff.Lease, shape: tuple[int, ...], dtype: np.dtype[Any], offset: int = 0
    ) -> Any:
        if self._backend.output == "numpy":
            address = lease.block.address + offset
            return self._lane.download(address, int(np.prod(shape)), dtype).reshape(shape)
        array = lease.view(shape, dtype, offset)
        torch = self._backend.torch
        # No stream needs to wait: the lane has settled before anyone gets the batch.
        return torch.from_dlpack(array.__dlpack__(stream=-1)) if torch else array
