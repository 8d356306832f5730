"""Copies what a user's function returned, so that the function is free to reuse it."""

from collections.abc import Container
from typing import Any

import numpy as np

_IMMUTABLE = frozenset({bool, int, float, complex, str, bytes, type(None)})


def snapshot(value: Any, ours: Container[int]) -> Any:
    """Copies dicts, lists and tuples, and the host arrays in them whose `id` is not in `ours`."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is dict:
        return {name: snapshot(item, ours) for name, item in value.items()}
    if kind in (list, tuple):
        is_flat = _IMMUTABLE.issuperset(map(type, value))
        return kind(value if is_flat else (snapshot(item, ours) for item in value))
    if id(value) in ours:
        return value
    if isinstance(value, np.ndarray):
        return value.copy(order="K")
    if kind is bytearray:
        return value.copy()
    is_host_tensor = hasattr(kind, "__dlpack__") and getattr(value, "is_cpu", False)
    return value.clone() if is_host_tensor else value
