"""Device and pinned memory, each freed when its last reference dies.

Neither comes from CuPy's pools. Those hand a freed block out again at once, whatever stream is
still reading it, and keep what the loader has finished with from the trainer.
"""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from . import driver
from .finalizers import when_dropped

_CUDA_OUT_OF_MEMORY = 2


class DeviceBlock:
    """Memory on the current device. CUDA waits for the device's queued work before freeing it."""

    def __init__(self, size: int) -> None:
        self.size = max(size, 16)
        self.address = _allocate(self, lambda: cupy.cuda.Memory(self.size), no_room(self.size))


def no_room(size: int) -> MemoryError:
    """The error for `size` bytes that the device cannot give."""
    return MemoryError(
        f"The GPU has no room for {size / 2**20:,.0f} MiB more. Lower prefetch or batch_size, or "
        "keep fewer batches."
    )


class _Pinned:
    def __init__(self, size: int) -> None:
        flags = cupy.cuda.runtime.hostAllocPortable
        refusal = MemoryError(
            f"The host cannot pin {size / 2**20:,.0f} MiB more. Lower batch_size."
        )
        address = _allocate(self, lambda: cupy.cuda.PinnedMemory(size, flags), refusal)
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
        }


def pinned(size: int) -> NDArray[np.uint8]:
    """Host memory that the device copies from and to at full speed."""
    return np.asarray(_Pinned(size))


def _allocate(owner: object, make: Callable[[], Any], refusal: MemoryError) -> int:
    """The address of memory that lasts as long as `owner`."""
    try:
        with driver.held_up():
            memories = [make()]
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status != _CUDA_OUT_OF_MEMORY:
            raise
        raise refusal from error
    when_dropped(owner, lambda: _free(memories))
    return int(memories[0].ptr)


def _free(memories: list[Any]) -> None:
    with driver.held_up():
        memories.clear()
