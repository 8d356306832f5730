"""The device memory of one image field."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from streamloader.devices.device import BatchSlots
from streamloader.fields.field import Image
from streamloader.gpu.device.stream_context import CudaStreamContext
from streamloader.gpu.output import arrays
from streamloader.gpu.output.handoff import Lease
from streamloader.order.hashing import Ints
from streamloader.samples.table import Faults

from . import kernel_images, pixels
from .pillow_pool import ImageColumn, PillowPool

_ALIGNMENT = 256  # of an image that is an array of its own


class Bench(Protocol):
    lane: CudaStreamContext
    pillow: PillowPool
    counts: Counter[str]

    def lease(self, size: int) -> Lease: ...
    def claim(self, lease: Lease) -> None: ...
    def typed(self, array: Any, dtype: str) -> Any: ...


class CudaCanvas:
    """No lease is shared by two batches, so that keeping one batch keeps no other."""

    def __init__(self, bench: Bench, field: Image, parts: Sequence[BatchSlots]) -> None:
        self._bench, self._field = bench, field
        self._dtype = pixels.stored_dtype(field)
        self._pixel_bytes = len(field.mode) * self._dtype.itemsize
        self._owners = np.repeat(np.arange(len(parts)), [part.length for part in parts])
        self._roomless = [part for part in reversed(parts) if part.length]
        # For each slot:
        self._leases = np.empty(len(self._owners), object)
        self._addresses = np.zeros(len(self._owners), np.int64)
        self._sizes = np.zeros((len(self._owners), 2), np.int64)
        if isinstance(field.size, tuple):
            self._sizes[:] = field.size[::-1]

    def draw(self, slots: Ints, images: ImageColumn) -> tuple[Ints, Faults]:
        def make_room(sizes: Ints) -> Ints:
            if self._field.size is None:
                self._sizes[slots] = sizes
                for owner in np.unique(self._owners[slots]).tolist():
                    self._make_room(slots[self._owners[slots] == owner])
            # Only now, since the lane must wait for the trainer to be done with the memory.
            while self._field.size is not None and self._roomless:
                part = self._roomless.pop()
                span, size = (
                    slice(part.start, part.start + part.length),
                    self._image_bytes(part.start),
                )
                self._leases[span] = lease = self._bench.lease(part.length * size)
                self._addresses[span] = lease.block.address + np.arange(part.length) * size
            return self._addresses[slots]

        bench = self._bench
        outcome = kernel_images.decode(bench.lane, bench.pillow, images, make_room)
        bench.counts["left_to_pillow"] += outcome.by_pillow
        return outcome.sizes, outcome.faults

    def cut(self, part: BatchSlots) -> Any:
        bench, field, last = self._bench, self._field, part.start + part.samples - 1
        padding = np.arange(last + 1, part.start + part.length)
        if len(padding) and field.size is None:
            self._sizes[padding] = self._sizes[last]
            self._make_room(padding)
        size = self._image_bytes(last)
        for address in self._addresses[padding].tolist():
            bench.lane.copy(address, int(self._addresses[last]), size)

        def view(slot: int, *batch: int) -> Any:
            lease, shape = self._leases[slot], pixels.shape(field, *self._sizes[slot].tolist())
            offset = int(self._addresses[slot]) - lease.block.address
            bench.claim(lease)
            array = arrays.cupy_view(lease, (*batch, *shape), self._dtype, offset)
            return bench.typed(array, field.dtype)

        if field.size is None:
            return [view(slot) for slot in range(part.start, part.start + part.length)]
        return view(part.start, part.length)

    def _image_bytes(self, slot: int) -> int:
        return int(math.prod(self._sizes[slot].tolist()) * self._pixel_bytes)

    def _make_room(self, slots: Ints) -> None:
        """For images of their own sizes."""
        room = self._sizes[slots].prod(axis=1) * self._pixel_bytes
        room = -(-room // _ALIGNMENT) * _ALIGNMENT
        self._leases[slots] = lease = self._bench.lease(int(room.sum()))
        self._addresses[slots] = lease.block.address + np.cumsum(room) - room
