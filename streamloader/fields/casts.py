"""Which numbers a type can hold. Integer types hold a number exactly, and float types rounded."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def may_not_fit(stored: np.dtype[Any], dtype: np.dtype[Any]) -> bool:
    """Whether some number of the `stored` type does not fit `dtype`."""
    if stored.kind in "iu" and dtype.kind in "fc":
        return np.iinfo(stored).max > float(np.finfo(dtype).max)
    return not np.can_cast(stored, dtype)


def misfit(values: NDArray[Any], dtype: np.dtype[Any]) -> Any:
    """One of the values that `dtype` cannot hold, or None. Only a complex type takes complex."""
    if not values.size or not may_not_fit(values.dtype, dtype):
        return None
    with np.errstate(all="ignore"):
        if values.dtype.kind == "c":
            real = misfit(values.real, dtype)
            return misfit(values.imag, dtype) if real is None else real
        ends = np.array([values.min(), values.max()])
        if dtype.kind in "fc":
            if not np.isfinite(ends).all():  # NaN and infinity fit, but they hide the true ends
                finite = np.isfinite(values)
                ends = np.array([end(values, where=finite, initial=0) for end in (np.min, np.max)])
            return _first(ends, np.isinf(ends.astype(dtype)))
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        for end in ends:
            # As Python's ints, since numpy would round a limit to the values' own type.
            if not (np.isfinite(end) and least <= int(end) <= most):
                return end
        return _first(values, np.trunc(values) != values) if values.dtype.kind == "f" else None


def _first(values: NDArray[Any], chosen: NDArray[np.bool_]) -> Any:
    return values[chosen].flat[0] if chosen.any() else None
