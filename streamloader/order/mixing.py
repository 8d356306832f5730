"""Which dataset of a mix each of a rank's rows comes from.

Dataset i's k-th sample is due at time (k + 1/2) / weight, and rows go by time. So any run of rows
holds each dataset's share to within a sample or two, and any row can be found directly.
"""

from collections.abc import Sequence

import numpy as np

from .hashing import Ints


def owners(weights: Sequence[float], start: int, count: int) -> Ints:
    """The dataset of each of `count` rows from `start`. The weights add up to 1."""
    earlier, following = _schedule(weights, start, count)
    return following[start - int(earlier.sum()) :]


def drawn(weights: Sequence[float], rows: int) -> list[int]:
    """How many of the first `rows` come from each dataset."""
    earlier, following = _schedule(weights, rows, 0)
    return list(map(int, earlier + np.bincount(following, minlength=len(weights))))


def _schedule(weights: Sequence[float], start: int, count: int) -> tuple[Ints, Ints]:
    """Each dataset's rows up to some point before `start`, and the owners from there on."""
    shares = np.array(weights)
    earlier = np.maximum(np.floor((start - len(shares)) * shares) - 1, 0).astype(np.int64)
    later = (np.ceil((start + count + len(shares)) * shares) + 1).astype(np.int64) - earlier
    datasets = np.repeat(np.arange(len(shares)), later)
    nth = np.arange(len(datasets)) + np.repeat(earlier - (np.cumsum(later) - later), later)
    by_time = np.argsort((nth + 0.5) / shares[datasets], kind="stable")
    return earlier, datasets[by_time[: start + count - int(earlier.sum())]]
