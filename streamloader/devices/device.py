"""What the CPU and a GPU each provide for making batches."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamloader.fields.field import Image
from streamloader.fields.image.pillow_pool import ImageColumn, PillowPool
from streamloader.order.hashing import Ints
from streamloader.samples.table import Faults, Samples


class BatchSlots(NamedTuple):
    """One batch's slots, among those of all the batches that are being made together."""

    number: int
    start: int
    samples: int
    length: int  # slots past the last sample repeat it

    @property
    def rows(self) -> Ints:
        """The slot that each of its slots takes its sample from."""
        return self.start + np.minimum(np.arange(self.length), self.samples - 1)


class ColumnBuilder(Protocol):
    """One field's values in the making."""

    def fill(self, slots: Ints, samples: Samples) -> Faults:
        """Decodes each sample into its slot. A slot that failed may be filled again."""

    def cut(self, part: BatchSlots) -> dict[str, Any]:
        """A batch's column, and any that go with it, once all its slots are filled."""


class Canvas(Protocol):
    """The memory of one image field."""

    def draw(self, slots: Ints, images: ImageColumn) -> tuple[Ints, Faults]:
        """Also gives each image's own (width, height)."""

    def cut(self, part: BatchSlots) -> Any: ...


class DeviceContext(Protocol):
    """For the batches that one thread is making together.

    Its *working arrays* are what `OnDevice` sees: PyTorch's, or else the device's own kind.
    """

    pillow: PillowPool
    converts: bool  # whether `export` does anything

    def canvas(self, field: Image, parts: Sequence[BatchSlots]) -> Canvas: ...

    def holds(self, column: Any) -> bool:
        """Whether a column is out of the host's reach."""

    def place(self, values: NDArray[Any]) -> Any:
        """A host array as a working array."""

    def current(self) -> AbstractContextManager[object]:
        """Makes the user's array operations run on the workbench's stream."""

    def adopt(self, array: Any) -> Any:
        """An array that the user made, as one that is safe to hand to the trainer."""

    def normalised(self, array: Any, mean: NDArray[Any], std: NDArray[Any], dtype: str) -> Any: ...

    def export(self, array: Any) -> Any:
        """A working array in the `output` type."""

    def hand_over(self) -> Callable[[], None] | None:
        """What to call on the trainer's thread, as the batch last cut becomes the trainer's."""


class Device(Protocol):
    name: str
    lanes: int  # how many threads are worth making batches on
    counts: Counter[str]  # for `stats`
    samples_together: int  # under load, a lane makes batches with up to so many in one go
    prefetch_bytes: int  # what batches that are made ahead may take, unless the user says

    def workbench(self, batches: int) -> AbstractContextManager[DeviceContext]:
        """When the block ends, every array is ready to read."""

    def mark(self, stage: str) -> AbstractContextManager[object]:
        """Shows a stretch of work to profilers."""

    def abandon(self) -> None:
        """Drops queued work, and waits for the rest."""

    def close(self) -> None:
        """Frees its memory, once no thread has a workbench."""
