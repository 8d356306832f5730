from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamloader.order.hashing import Ints

def doubt(
    bases: Ints,
    offsets: Ints,
    places: Ints,
    sizes: Ints,
    last_headers: Ints,
    keys: NDArray[Any],
    extensions: bytes,
    lead: int,
    doubts: NDArray[np.bool_],
    /,
) -> None: ...
