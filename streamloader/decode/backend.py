"""What the CPU and a GPU each provide for making a batch."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .pillow_pool import ImageColumn


class Workbench(Protocol):
    """One batch in the making, on one thread."""

    def images(self, column: ImageColumn, slots: int) -> Any:
        """The finished column. Slots past the last sample repeat it."""

    def numbers(self, values: NDArray[Any]) -> Any:
        """A host array as a finished column."""

    def finish(self) -> None:
        """Returns when every column is ready to read."""

    def deliver(self) -> None:
        """Called on the trainer's thread, as the batch becomes the trainer's."""


class Backend(Protocol):
    name: str
    lanes: int  # how many batches are worth making at once
    reads_maps: bool  # whether it can decode straight from a mapped file

    def allocate(self, size: int) -> NDArray[np.uint8]:
        """Host memory that it can decode from."""

    def workbench(self) -> Workbench: ...

    def close(self) -> None:
        """Abandons queued work, and waits for the rest."""
