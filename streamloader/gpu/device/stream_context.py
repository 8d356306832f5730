"""What code that launches kernels needs of a device. A card provides it, and so can the CPU."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]


class StreamContext(Protocol):
    """A queue of device work with working memory of its own, used by one thread at a time."""

    def scratch(self, name: str, size: int) -> int:
        """The address of `size` bytes, good until `name` is next asked for."""

    def regions(self, sizes: Sequence[int]) -> list[int]:
        """The address of each of several blocks, good until this is next called."""

    def gather(self, addresses: Ints, sizes: Ints) -> Ints:
        """Queues copies of spans of host memory. Their addresses hold until the next call."""

    def upload(self, address: int, values: NDArray[Any]) -> None:
        """Queues a copy. `values` may be changed as soon as this returns."""

    def download(self, address: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Waits for everything queued, and returns a copy of device memory."""

    def clear(self, address: int, size: int) -> None: ...

    def launch(self, kernel: str, grid: tuple[int, int], threads: int, *arguments: int) -> None: ...
