"""What the host can do with no loader. Virtual machines of one type differ threefold in this."""

import os
import random
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from data import SHARD_SAMPLES
from harness import Figures, timed

from streamloader.order.indexed import BLOCK_BYTES

_COPY_BYTES, _COPIERS = 2**23, 6
_CONNECTIONS = 32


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


def ranges(bucket: str, paths: Sequence[str], seconds: float) -> Figures:
    """Of the loader's size, by obstore, and thrown away. `paths` are copies of the objects."""
    import obstore

    store = obstore.store.S3Store(bucket, client_options={"allow_http": True})
    size = min(map(os.path.getsize, paths))

    def pull(until: float) -> int:
        count = 0
        while time.perf_counter() < until:
            key, start = Path(random.choice(paths)).name, random.randrange(size - BLOCK_BYTES)
            count += len(obstore.get_range(store, key, start=start, length=BLOCK_BYTES))
        return count * SHARD_SAMPLES // size

    def pull_all(_: int) -> int:
        with ThreadPoolExecutor(_CONNECTIONS) as threads:
            return sum(threads.map(pull, [time.perf_counter() + seconds] * _CONNECTIONS))

    return timed(map(pull_all, [0])) | {"first batch s": 0.0}
