"""Normalises pixels that are already decoded, rounding at each step as numpy does."""

import functools
from typing import Any

import cupy
import numpy as np

_VALUE = "const float value = __fdiv_rn(__fsub_rn(__fdiv_rn((float)x, top), mean), spread);"
_STORE = "out = value;"
_STORE_BFLOAT16 = (
    "const unsigned bits = __float_as_uint(value); out = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;"
)


@functools.cache
def _kernel(bit_patterns: bool) -> Any:
    return cupy.ElementwiseKernel(
        "T x, float32 top, float32 mean, float32 spread",
        "U out",
        _VALUE + (_STORE_BFLOAT16 if bit_patterns else _STORE),
        "streamloader_normalise",
    )


def normalise(pixels: Any, white: float, mean: Any, std: Any, out: Any) -> None:
    """Queues the work on the current stream. An `out` of uint16 gets bfloat16's bits."""
    top = np.float32(white)
    _kernel(out.dtype == np.uint16)(pixels, top, cupy.asarray(mean), cupy.asarray(std), out)
