"""Conversions that the CPU and GPU backends share."""

import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray


def bfloat16() -> np.dtype[Any]:
    kind: type[np.generic] = importlib.import_module("ml_dtypes").bfloat16
    return np.dtype(kind)


def to_jax(values: NDArray[Any], device: Any) -> Any:
    """JAX narrows 64-bit integers unless told otherwise, and would wrap them in silence."""
    jax = importlib.import_module("jax")
    narrow = jax.dtypes.canonicalize_dtype(values.dtype)
    if (
        values.dtype.kind in "iu"
        and narrow != values.dtype
        and (values.astype(narrow) != values).any()
    ):
        raise ValueError(f"A column does not fit JAX's {narrow}. Turn on jax_enable_x64.")
    return jax.device_put(values, device).block_until_ready()
