"""Reads a batch's labels in a few numpy steps, where they are plain digits."""

import numpy as np

from ..order.hashing import Ints
from ..samples import Samples, Selector
from .gather import view

FEWEST = 128  # labels, below which a step for each is quicker

_MAX_DIGITS = 18


def plain_decimals(samples: Samples, selector: Selector) -> Ints | None:
    """None if any member is missing, or is anything but 1 to 18 digits."""
    offsets, sizes = samples.column(selector)
    bases, lengths = [buffer.address for buffer in samples.buffer.tolist()], set(sizes.tolist())
    if 0 in bases or min(lengths) < 1 or max(lengths) > _MAX_DIGITS:
        return None
    # A row for each place value, from the units up. Past a label's first digit, it stays there.
    places, low = np.arange(max(lengths))[:, None], min(bases)
    starts = offsets + bases - low
    addresses = starts + np.maximum(sizes - (places + 1), 0)
    digits = view(low, np.dtype(np.uint8), (int(addresses.max()) + 1,), None)[addresses] - 48
    if digits.max() > 9:
        return None
    if len(lengths) > 1:
        digits *= places < sizes
    return np.asarray(10 ** places[:, 0] @ digits)
