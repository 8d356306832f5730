"""Makes Python objects of stretches of memory, which the caller keeps alive."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamloader.order.hashing import Ints

from .addresses import ADDRESS_SPACE, LOWEST, address_of, all_memory

try:
    from . import _copies

    IS_COMPILED = True
except ImportError:  # see setup.py
    IS_COMPILED = False


def copies(addresses: Ints, sizes: Ints, errors: str | None = None) -> list[Any]:
    """Bytes, which are empty for a size below 0. With `errors`, strings from UTF-8."""
    if IS_COMPILED:
        return _copies.copies(_for_c(addresses), _for_c(sizes), errors)
    memory, spans = (
        all_memory(None),
        zip(addresses.tolist(), (addresses + sizes).tolist(), strict=True),
    )
    if errors is None:
        return [memory[start:end] for start, end in spans]
    return [memory[start:end].decode(errors=errors) for start, end in spans]


def copy_into(destination: memoryview, addresses: Ints, sizes: Ints) -> int:
    """Lays stretches end to end, and gives their size. In C, that lets go of the GIL once."""
    if IS_COMPILED:
        return _copies.copy_into(destination, _for_c(addresses), _for_c(sizes))
    end = 0
    for start, size in zip((addresses - LOWEST).tolist(), sizes.tolist(), strict=True):
        destination[end : end + size] = ADDRESS_SPACE[start : start + size]
        end += size
    return end


def copy_views_into(destination: memoryview, views: Sequence[memoryview]) -> int:
    """As `copy_into`."""
    addresses, sizes = np.array([[*map(address_of, views)], [*map(len, views)]], np.int64)
    return copy_into(destination, addresses, sizes)


def map_copies(
    function: Callable[[bytes], Any], addresses: Ints, sizes: Ints, results: list[Any]
) -> None:
    """Appends what `function` makes of each copy, up to the first at which it raises.

    Each copy takes the memory of the last, which is still in the processor's cache.
    """
    if IS_COMPILED:
        _copies.map_copies(function, _for_c(addresses), _for_c(sizes), results)
    else:
        results.extend(map(function, copies(addresses, sizes)))


def _for_c(numbers: Ints) -> Ints:
    return np.ascontiguousarray(numbers, np.int64)
