"""Batches in host memory."""

import importlib
import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import pixels
from .pillow_pool import ImageColumn, PillowPool


class CpuBackend:
    """Keeps nothing for a batch, so it is its own workbench."""

    name = "cpu"
    lanes = 2
    reads_maps = True

    def __init__(self, output: str, threads: int) -> None:
        self._torch = importlib.import_module("torch") if output == "torch" else None
        self._pillow = PillowPool(threads)

    def allocate(self, size: int) -> NDArray[np.uint8]:
        # Straight from the kernel: pages cost nothing until used, and really go back when freed.
        return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)

    def workbench(self) -> "CpuBackend":
        return self

    def images(self, column: ImageColumn, slots: int) -> Any:
        field, count = column.field, len(column.samples)
        out = None
        if isinstance(field.size, tuple):
            out = np.empty((slots, *pixels.shape(field, *field.size[::-1])), field.dtype)
        jobs = self._pillow.start(column, np.arange(count), out)
        images = [image for job in jobs for _, image in job.result()]
        if out is None:
            images += [images[-1].copy() for _ in range(slots - count)]
            return [self.numbers(image) for image in images]
        out[count:] = out[count - 1]
        return self.numbers(out)

    def numbers(self, values: NDArray[Any]) -> Any:
        return self._torch.from_numpy(values) if self._torch else values

    def finish(self) -> None:
        pass

    def deliver(self) -> None:
        pass

    def close(self) -> None:
        self._pillow.close()
