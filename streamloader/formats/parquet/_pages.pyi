import numpy as np
from numpy.typing import NDArray

def walk(
    runs: NDArray[np.int64], values: NDArray[np.int64], doubts: NDArray[np.bool_], /
) -> None: ...
def value_ends(values: memoryview, ends: NDArray[np.int64], /) -> int: ...
