"""The device memory of one column of images or masks."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from streamloader.devices.device import DeviceContext
from streamloader.devices.outputs import stored_as
from streamloader.fields.column import BatchSlots
from streamloader.order.hashing import Ints

from .options import ImageOptions

if TYPE_CHECKING:
    from streamloader.gpu.output.group_memory import GroupMemory

_ALIGNMENT = 256  # of an image that is an array of its own


class CudaSlots:
    """Room for arrays of the sizes that `field` gives, which `shape` is given as width and height.

    No two batches share a lease, so keeping one keeps no other.
    """

    def __init__(
        self,
        context: DeviceContext,
        memory: "GroupMemory",
        field: ImageOptions,
        batches: Sequence[BatchSlots],
        dtype: str,
        shape: Callable[[int, int], tuple[int, ...]],
    ) -> None:
        self._context, self._memory, self._field = context, memory, field
        self.stream, self._type_name, self._shape = memory.context, dtype, shape
        self._dtype = stored_as(dtype)
        self._pixel_bytes = math.prod(shape(1, 1)) * self._dtype.itemsize
        self._owners = np.repeat(np.arange(len(batches)), [batch.length for batch in batches])
        self._roomless = [batch for batch in batches if batch.length]
        # For each slot:
        self._leases = np.empty(len(self._owners), object)
        self._addresses = np.zeros(len(self._owners), np.int64)
        self._sizes = np.zeros((len(self._owners), 2), np.int64)
        if isinstance(field.size, tuple):
            self._sizes[:] = field.size[::-1]
        for batch in batches if field.buckets else ():
            self._sizes[batch.start : batch.start + batch.length] = field.size_in(batch)[::-1]

    def clear(self, start: int, stop: int) -> None:
        address = int(self.places(np.array([start]), self._sizes[start, None])[0])
        self.stream.clear(address, (stop - start) * self._image_bytes(start))

    def column(self, batch: BatchSlots) -> Any:
        if batch.samples < batch.length:
            last = batch.start + batch.samples - 1
            self._repeat(last, np.arange(last + 1, batch.start + batch.length))
        if self._field.size is None:
            return [self._view(slot) for slot in range(batch.start, batch.start + batch.length)]
        return self._view(batch.start, batch.length)

    def places(self, slots: Ints, sizes: Ints) -> Ints:
        """The address of each slot, whose output has that (width, height)."""
        if self._field.size is None:
            self._sizes[slots] = sizes
            for owner in np.unique(self._owners[slots]).tolist():
                self._make_room(slots[self._owners[slots] == owner])
        elif self._roomless:
            # Only now, since the stream must wait for the trainer to be done with the memory.
            self._lease_batches()
        return self._addresses[slots]

    def _view(self, slot: int, *rows: int) -> Any:
        lease, shape = self._leases[slot], self._shape(*self._sizes[slot].tolist())
        offset = self._addresses.item(slot) - lease.block.address
        array = self._memory.view(lease, (*rows, *shape), self._dtype, offset)
        return self._context.output.wrap(array, self._type_name)

    def _lease_batches(self) -> None:
        """Leases memory for each batch whose images have one size."""
        lengths, steps, origins = [], [], []  # an origin is where slot 0 would lie
        for batch in self._roomless:
            step = self._image_bytes(batch.start)
            lease = self._memory.lease(batch.length * step)
            self._leases[batch.start : batch.start + batch.length] = lease
            lengths.append(batch.length)
            steps.append(step)
            origins.append(lease.block.address - batch.start * step)
        # For all at once, since numpy lets go of the GIL for even the shortest range.
        origin, step = np.repeat([origins, steps], lengths, axis=1)
        self._addresses, self._roomless = origin + step * np.arange(len(step)), []

    def _repeat(self, slot: int, padding: Ints) -> None:
        if self._field.size is None:
            self._sizes[padding] = self._sizes[slot]
            self._make_room(padding)
        size = self._image_bytes(slot)
        for address in self._addresses[padding].tolist():
            self.stream.copy(address, int(self._addresses[slot]), size)

    def _image_bytes(self, slot: int) -> int:
        return int(self._sizes.item(slot, 0) * self._sizes.item(slot, 1) * self._pixel_bytes)

    def _make_room(self, slots: Ints) -> None:
        """Leases memory for images of their own sizes."""
        room = self._sizes[slots].prod(axis=1) * self._pixel_bytes
        room = -(-room // _ALIGNMENT) * _ALIGNMENT
        self._leases[slots] = lease = self._memory.lease(int(room.sum()))
        self._addresses[slots] = lease.block.address + np.cumsum(room) - room
