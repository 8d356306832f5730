"""What the host can do with no loader. Virtual machines of one type differ threefold in this."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from data import SHARD_SAMPLES
from harness import Figures, timed

_COPY_BYTES, _COPIERS = 2**23, 6


def copies(paths: Sequence[str]) -> Figures:
    """Every byte once, from its map into a buffer that is used again."""

    def copy(path: str) -> int:
        pages = np.memmap(path, mode="r")
        room = np.empty(_COPY_BYTES, np.uint8)
        for at in range(0, len(pages), _COPY_BYTES):
            piece = pages[at : at + _COPY_BYTES]
            room[: len(piece)] = piece
        return SHARD_SAMPLES

    with ThreadPoolExecutor(_COPIERS) as threads:
        return timed(threads.map(copy, paths))
