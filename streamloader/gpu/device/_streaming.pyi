import numpy as np
from numpy.typing import NDArray

from .stream_context import Ints

def copy(
    ends: Ints, shifts: Ints, size: int, first: int, stop: int, out: NDArray[np.uint8], /
) -> None: ...
