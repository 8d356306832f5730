"""Device and pinned memory, each freed when its last reference dies.

Neither comes from CuPy's pools. Those hand a freed block out again at once, whatever stream is
still reading it, and keep what the loader has finished with from the trainer.
"""

import cupy
import numpy as np
from numpy.typing import NDArray

_CUDA_OUT_OF_MEMORY = 2


class DeviceBlock:
    """Memory on the current device. CUDA waits for the device's queued work before freeing it."""

    def __init__(self, size: int) -> None:
        self.size = max(size, 16)
        try:
            self._memory = cupy.cuda.Memory(self.size)
        except cupy.cuda.runtime.CUDARuntimeError as error:
            if error.status != _CUDA_OUT_OF_MEMORY:
                raise
            raise MemoryError(
                f"The GPU has no room for {self.size / 2**20:,.0f} MiB more. Lower prefetch or "
                "batch_size, or keep fewer batches."
            ) from error
        self.address: int = self._memory.ptr


def pinned(size: int) -> NDArray[np.uint8]:
    """Host memory that the device copies from and to at full speed."""
    flags = cupy.cuda.runtime.hostAllocPortable
    try:
        memory = cupy.cuda.PinnedMemory(size, flags)
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status != _CUDA_OUT_OF_MEMORY:
            raise
        raise MemoryError(
            f"The host cannot pin {size / 2**20:,.0f} MiB more. Lower batch_size."
        ) from error
    return np.frombuffer(cupy.cuda.PinnedMemoryPointer(memory, 0), np.uint8, size)
