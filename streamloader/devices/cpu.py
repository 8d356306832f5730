"""Batches in host memory."""

import contextlib
import importlib
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamloader.fields.field import Image
from streamloader.fields.host_columns import Slots
from streamloader.fields.image import pixels
from streamloader.fields.image.pillow_pool import ImageColumn, PillowPool, collect
from streamloader.order.hashing import Ints
from streamloader.samples.table import Faults

from . import frameworks
from .device import BatchSlots


class CpuDevice:
    """Keeps nothing for a batch, so it is its own workbench."""

    name = "cpu"
    lanes = 2
    samples_together = 256
    prefetch_bytes = 2**29

    def __init__(self, output: str, threads: int) -> None:
        self._torch = importlib.import_module("torch") if output == "torch" else None
        self.converts = output == "jax"
        self._jax_device = (
            importlib.import_module("jax").devices("cpu")[0] if self.converts else None
        )
        self.pillow = PillowPool(threads)
        self.counts: Counter[str] = Counter()

    def workbench(self, batches: int) -> AbstractContextManager["CpuDevice"]:
        return contextlib.nullcontext(self)

    def mark(self, stage: str) -> AbstractContextManager[object]:
        return contextlib.nullcontext()

    def abandon(self) -> None:
        self.pillow.close()

    def close(self) -> None:
        pass

    def canvas(self, field: Image, parts: Sequence[BatchSlots]) -> "_Canvas":
        return _Canvas(self, field, parts)

    def holds(self, column: Any) -> bool:
        return False

    def place(self, values: NDArray[Any]) -> Any:
        if self._torch is None:
            return values
        return self._torch.from_numpy(
            np.require(values, values.dtype.newbyteorder("="), ["C", "W"])
        )

    def current(self) -> AbstractContextManager[object]:
        return contextlib.nullcontext()

    def adopt(self, array: Any) -> Any:
        return (
            self.place(array)
            if isinstance(array, np.ndarray) and array.dtype.kind in "biufc"
            else array
        )

    def normalised(self, array: Any, mean: NDArray[Any], std: NDArray[Any], dtype: str) -> Any:
        if self._torch is not None and array.dtype == self._torch.bfloat16:
            array = array.float()
        values = np.asarray(array)
        unit = values / np.float32(255) if values.dtype == np.uint8 else values.astype(np.float32)
        return self.adopt(self.typed(pixels.stored((unit - mean) / std, dtype), dtype))

    def export(self, array: Any) -> Any:
        values = np.asarray(array)
        return array if values.dtype.kind in "OSU" else frameworks.to_jax(values, self._jax_device)

    def hand_over(self) -> None:
        return None

    def typed(self, values: NDArray[Any], dtype: str) -> Any:
        """Gives bfloat16's bit patterns their type."""
        if dtype != "bfloat16":
            return values
        if self._torch is None:
            return values.view(frameworks.bfloat16())
        return self._torch.from_numpy(values.view(np.int16)).view(self._torch.bfloat16)


class _Canvas:
    def __init__(self, backend: CpuDevice, field: Image, parts: Sequence[BatchSlots]) -> None:
        self._backend, self._field = backend, field
        self._loose = Slots(sum(part.length for part in parts))
        self._stacks: list[NDArray[Any]] = []
        if isinstance(field.size, tuple):
            shape = pixels.shape(field, *field.size[::-1])
            self._stacks = [np.empty((p.length, *shape), pixels.stored_dtype(field)) for p in parts]
        self._outs = [image for stack in self._stacks for image in stack]

    def draw(self, slots: Ints, images: ImageColumn) -> tuple[Ints, Faults]:
        outs = [self._outs[slot] for slot in slots.tolist()] if self._stacks else None
        pictures, faults = collect(self._backend.pillow.start(images, np.arange(len(slots)), outs))
        rows, sizes = [picture.row for picture in pictures], np.ones((len(slots), 2), np.int64)
        sizes[rows] = np.array([picture.size for picture in pictures]).reshape(-1, 2)
        if outs is None:
            self._loose.put(slots[rows], [picture.values for picture in pictures])
        return sizes, faults

    def cut(self, part: BatchSlots) -> Any:
        typed, dtype = self._backend.typed, self._field.dtype
        if not self._stacks:
            return [typed(image, dtype) for image in self._loose.cut(part)]
        stack = self._stacks[part.number]
        stack[part.samples :] = stack[part.samples - 1]
        return typed(stack, dtype)
