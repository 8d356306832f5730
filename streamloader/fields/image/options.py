"""The arguments of an `Image` field, and their checks."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from streamloader.fields.field import REQUIRED, Field
from streamloader.runtime import arguments

_DEFAULT_SCALE = (0.08, 1.0)
_DEFAULT_RATIO = (3 / 4, 4 / 3)
_MAX_SIDE = 2**14

Exif = bool | Literal["tiff"] | None


@dataclass(frozen=True)
class ImageOptions(Field):
    """What to make of a picture. `Image` tells of each argument."""

    _: KW_ONLY
    size: int | tuple[int, int] | None = None
    crop: Literal["center", "random", "random_resized"] | None = "center"
    resize: int | None = None
    scale: tuple[float, float] = _DEFAULT_SCALE
    ratio: tuple[float, float] = _DEFAULT_RATIO
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    flip: float = 0.0
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    dtype: Literal["uint8", "float16", "bfloat16", "float32"] = "uint8"
    layout: Literal["NCHW", "NHWC"] = "NCHW"
    mode: Literal["RGB", "L"] = "RGB"
    exif: Exif = None
    geometry: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("dtype", arguments.dtype_name(self.dtype))
        arguments.choice("dtype", self.dtype, ("uint8", "float16", "bfloat16", "float32"))
        arguments.choice("mode", self.mode, ("RGB", "L"))
        arguments.choice("exif", self.exif, (None, False, True, "tiff"))
        arguments.choice("layout", self.layout, ("NCHW", "NHWC"))
        arguments.choice("interpolation", self.interpolation, ("bilinear", "bicubic"))
        arguments.choice("crop", self.crop, ("center", "random", "random_resized", None))
        self._set("flip", arguments.real("flip", self.flip))
        if not 0 <= self.flip <= 1:
            raise ValueError(f"flip is a chance, from 0 to 1, not {self.flip}.")
        arguments.choice("geometry", self.geometry, (False, True))
        if self.default is not REQUIRED:
            colour = arguments.several("default", self.default, 3)
            self._set("default", tuple(arguments.integer("default", v, 0, 255) for v in colour))
        self._check_geometry()
        self._check_normalisation()

    @property
    def turns(self) -> bool:
        """Whether pictures of every format are turned upright."""
        return self.exif in (None, True)

    def _check_geometry(self) -> None:
        if self.size is not None:
            sides = arguments.several("size", self.size, 2)
            height, width = (arguments.integer("size", side, 1, _MAX_SIDE) for side in sides)
            self._set("size", (height, width))
        elif self.crop in ("random", "random_resized") or self.resize is not None:
            raise ValueError("A crop or resize needs size=, the shape of the output.")
        if self.resize is not None:
            self._set("resize", arguments.integer("resize", self.resize, 1, _MAX_SIDE))
            if self.crop not in ("center", "random"):
                raise ValueError(f'resize goes with crop="center" or "random", not {self.crop!r}.')
            if self.resize < min(height, width):
                raise ValueError(f"resize={self.resize} is too small to cover size={self.size}.")
        for name, default in (("scale", _DEFAULT_SCALE), ("ratio", _DEFAULT_RATIO)):
            low, high = (
                arguments.real(name, v) for v in arguments.several(name, getattr(self, name), 2)
            )
            self._set(name, (low, high))
            if not 0 < low <= high or (name == "scale" and high > 1):
                most = " <= 1" if name == "scale" else ""
                raise ValueError(f"{name} must have 0 < low <= high{most}, not {(low, high)}.")
            if (low, high) != default and self.crop != "random_resized":
                raise ValueError(f'{name} goes with crop="random_resized", not {self.crop!r}.')

    def _check_normalisation(self) -> None:
        for name in ("mean", "std"):
            if getattr(self, name) is not None:
                self._set(name, per_channel(name, getattr(self, name), len(self.mode)))
                if self.dtype == "uint8":
                    raise ValueError(f'{name} needs a float dtype, such as dtype="float32".')


def per_channel(name: str, given: Any, channels: int | None) -> tuple[float, ...]:
    """A checked `mean` or `std`."""
    count = channels or (1 if np.size(given) == 1 else 3)
    values = tuple(arguments.real(name, value) for value in arguments.several(name, given, count))
    if max(values) > 1:
        raise ValueError(f"{name} is on a 0..1 scale, so divide {values} by 255.")
    if name == "std" and min(values) <= 0:
        raise ValueError(f"std must be positive, not {values}.")
    return values
