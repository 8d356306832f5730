"""Shows stretches of work to NVIDIA's profilers."""

import cupy

_NVTX_COLOUR = 0xFF2A78D6


class Range:
    """A named range. It is not pushed and popped, since the loop's stages overlap on one thread."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        self._started = cupy.cuda.nvtx.RangeStart(self._name, _NVTX_COLOUR)

    def __exit__(self, *_: object) -> None:
        cupy.cuda.nvtx.RangeEnd(self._started)
