"""The `Erase` operation."""

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from streamloader.devices.outputs import rounded
from streamloader.gpu.augment.records import NOISE_BITS, Kind
from streamloader.runtime import arguments

from . import tree
from .operation import Operation, Target, checked_range

_LARGEST = {"float16": 65504}


@dataclass(frozen=True)
class Erase(Operation):
    """Overwrites a box of the normalised image, as torchvision's RandomErasing. It comes last.

    Args:
        scale: The least and greatest share of the area.
        ratio: The least and greatest height over width.
        value: What the output holds there: a number, or one for each channel. `"random"` is
            standard normal noise, as timm's `re_mode="pixel"`, and needs a float dtype.
    """

    scale: tuple[float, float] = (0.02, 0.33)
    ratio: tuple[float, float] = (0.3, 3.3)
    value: float | Sequence[float] | Literal["random"] = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not hasattr(self.scale, "__len__"):  # torchvision's first argument is p
            raise TypeError(f"scale must be a pair. For a chance, write Erase(p={self.scale!r}).")
        self._set("scale", checked_range("scale", self.scale, 0, 1))
        self._set("ratio", checked_range("ratio", self.ratio, 0.001, 1000))
        if isinstance(self.value, str):
            arguments.choice("value", self.value, ["random"])
        else:
            given = arguments.several("value", self.value, 1 if np.size(self.value) == 1 else 3)
            values = tuple(arguments.real("value", value) for value in given)
            self._set("value", values[0] if len(set(values)) == 1 else values)

    def _tree(self, target: Target) -> tree.Node:
        is_noise = self.value == "random"
        if isinstance(self.value, tuple) and target.channels == 1:
            raise ValueError(f'With mode="L", the value of Erase is one number, not {self.value}.')
        values = arguments.several("value", 0 if is_noise else self.value, 3)
        if target.dtype == "uint8" and (is_noise or not all(v in range(256) for v in values)):
            raise ValueError(
                f'Erase(value={self.value!r}) needs a float dtype, such as dtype="float32". With '
                '"uint8" the value is a level from 0 to 255.'
            )
        if max(map(abs, values)) > _LARGEST.get(target.dtype, 3e38):
            raise ValueError(f"Erase(value={self.value!r}) does not fit dtype={target.dtype!r}.")
        stored = bits(rounded(np.array(values, np.float32), target.dtype)).tolist()
        ratios = self.ratio[0], math.log(self.ratio[1] / self.ratio[0])
        return tree.step(Kind.ERASE, *self.scale, *ratios, *stored, is_noise)


def bits(values: NDArray[Any]) -> NDArray[Any]:
    """A view of values as their bit patterns."""
    return values.view(f"u{values.itemsize}")


@functools.cache
def noise(dtype: str) -> NDArray[Any]:
    """The bit patterns of equally likely values from the standard normal distribution."""
    values = [statistics.NormalDist().inv_cdf(share) for share in tree.spread(0, 1, 2**NOISE_BITS)]
    return bits(rounded(np.array(values, np.float32), dtype))
