"""Counts and sizes: as a message shows them, and of Python's values."""

import sys
from typing import Any

_MEASURED_ITEMS, _MEASURED_DEPTH = 8, 6


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith(('s', 'ch')) else 's'}"


def readable_bytes(count: float) -> str:
    for unit, size in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return counted(round(count), "byte")


def measured_bytes(value: Any, depth: int = _MEASURED_DEPTH) -> int:
    """About how much memory a value takes. Of a long list, only a few items are looked at."""
    if isinstance(value, bytes | bytearray | str):
        return len(value)
    if isinstance(value, dict):
        return sum(measured_bytes(item, depth - 1) for item in value.values()) if depth else 0
    if isinstance(value, list | tuple):
        some = value[:: -(-len(value) // _MEASURED_ITEMS)] if value and depth else ()
        total = sum(measured_bytes(item, depth - 1) for item in some)
        return total * len(value) // max(len(some), 1)
    if hasattr(value, "getbands"):  # one of Pillow's images
        return int(4 * value.width * value.height)
    size = getattr(value, "nbytes", None)
    return size if isinstance(size, int) else sys.getsizeof(value)
