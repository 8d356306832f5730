"""The array types that a GPU's columns are delivered in."""

import functools
import importlib
from typing import Any

import numpy as np

from streamloader.gpu.output import arrays, tensors

from .outputs import NativeOutput, Output, to_jax


class CupyOutput(NativeOutput):
    """CuPy's arrays."""

    def unwrap(self, value: Any) -> tuple[Any, str]:
        return arrays.as_cupy(value)


class TorchOutput(CupyOutput):
    """PyTorch's tensors."""

    exports = True

    def __init__(self) -> None:
        importlib.import_module("torch").cuda.init()

    def wrap(self, array: Any, dtype: str = "") -> Any:
        return tensors.tensor_view(array, dtype or _name_of(array.dtype))

    def export(self, value: Any) -> Any:
        return arrays.watch(value) if getattr(value, "is_cuda", False) else value


class NumpyOutput(CupyOutput):
    """numpy's arrays, copied back from the card."""

    exports = True

    def export(self, value: Any) -> Any:
        return value.get() if arrays.is_cupy(value) else value


class JaxOutput(NumpyOutput):
    """JAX's arrays. They are copies, since nothing tells when JAX's streams are done with one."""

    def __init__(self, card: int) -> None:
        self._jax, self._card = importlib.import_module("jax"), card

    def export(self, value: Any) -> Any:
        jax = self._jax
        if arrays.is_cupy(value) and value.dtype.itemsize < 8:
            shared = jax.dlpack.from_dlpack(arrays.contiguous(value))
            return jax.numpy.array(shared, copy=True).block_until_ready()
        values = super().export(value)
        if values.dtype.kind in "OSU":
            return values
        devices = jax.local_devices(backend="gpu")
        return to_jax(values, next(d for d in devices if d.local_hardware_id == self._card))


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """numpy works it out in Python, each time."""
    return dtype.name


def cuda_output(name: str, card: int) -> Output:
    if name in ("torch", "jax"):
        return TorchOutput() if name == "torch" else JaxOutput(card)
    return NumpyOutput() if name == "numpy" else CupyOutput()
