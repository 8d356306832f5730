"""Fields: which member of a sample goes into a column, and how it is decoded."""

import enum
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from streamloader.runtime import arguments
from streamloader.samples.table import Selector

_DEFAULT_SCALE = (0.08, 1.0)
_DEFAULT_RATIO = (3 / 4, 4 / 3)
_MAX_SIDE = 2**14

PICKLED = ("pkl", "pickle", "pyd", "pth")  # extensions whose decoding can run any code


class _Required(enum.Enum):
    REQUIRED = enum.auto()

    def __repr__(self) -> str:
        return "REQUIRED"


REQUIRED = _Required.REQUIRED


@dataclass(frozen=True)
class Field:
    """`extension` is what follows the first dot of a member's name, or a record's feature name.

    `;` separates alternatives, of which the first that a sample has is used. A sample with none of
    them is an error, unless the field has a `default`.
    """

    extension: str
    _: KW_ONLY
    default: Any = REQUIRED

    def __post_init__(self) -> None:
        if not isinstance(self.extension, str):
            raise TypeError(f'The extension must be text like "jpg;png", not {self.extension!r}.')
        if not all(selector(self)) or "," in self.extension:
            raise ValueError(f'{self.extension!r} is not an extension, or several like "jpg;png".')


def selector(field: Field) -> Selector:
    return tuple(part.strip().lstrip(".").lower() for part in field.extension.split(";"))


def selectors(field: Field) -> list[Selector]:
    """What to fetch for it. `Auto` must know which of its alternatives a sample has."""
    if isinstance(field, Auto):
        return [(extension,) for extension in selector(field)]
    return [selector(field)]


def is_heavy(field: Field) -> bool:
    """Whether it stays encoded until after `Filter` and `Map`."""
    return isinstance(field, Image | Mask | Array) or (isinstance(field, Bytes) and field.device)


@dataclass(frozen=True)
class Int(Field):
    """A decimal integer, such as a class. The column is an int64 array."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.default is not REQUIRED:
            object.__setattr__(
                self, "default", arguments.integer("default", self.default, -(2**63))
            )


@dataclass(frozen=True)
class Text(Field):
    """UTF-8 text. The column is a list of `str`."""


@dataclass(frozen=True)
class Json(Field):
    """A JSON document. The column is a list of its values."""


@dataclass(frozen=True)
class Bytes(Field):
    """The member as it is stored. The column is a list of `bytes`.

    Args:
        device: Makes the column one uint8 array on the loader's device, with the members end to
            end. The column `<name>_offsets` says where each begins, and where the last ends.
    """

    _: KW_ONLY
    device: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.choice("device", self.device, (False, True))
        if self.device and not isinstance(self.default, bytes | _Required):
            raise TypeError(f"With device=True, default must be bytes, not {self.default!r}.")


@dataclass(frozen=True)
class Auto(Field):
    """Decoded by its extension, as webdataset's `.decode()` does. The column is a list.

    Args:
        pickle: Allows pickle and `torch.load`, which run whatever code the data holds.
        limit: The most bytes that a `.gz` or `.npz` member may unpack to, such as `"1GiB"`.
    """

    _: KW_ONLY
    pickle: bool = False
    limit: int | str = 2**28

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.choice("pickle", self.pickle, (False, True))
        object.__setattr__(self, "limit", arguments.byte_count("limit", self.limit))
        for extension in () if self.pickle else selector(self):
            if extension.removesuffix(".gz").rpartition(".")[2] in PICKLED:
                raise ValueError(
                    f"Decoding {extension!r} runs whatever code the data holds. If you trust the "
                    "data, pass pickle=True."
                )


@dataclass(frozen=True)
class Array(Field):
    """A numeric array in npy format. The column is one array, with the batch as its first axis.

    Args:
        dtype: What to cast to, as `astype` does. Defaults to the stored type.
        region: The part to keep, as slices of the first axes: `np.s_[:100, 2:5]`.
        pad: True pads each axis to its longest in the batch. An int or a tuple pads the first
            axes to that, and a longer array is an error. The columns `<name>_lengths` and
            `<name>_shapes` give each array's own first axis, and all its axes.
        fill: The value to pad with.
        default: The array of a sample that has none. It needs `dtype`.
    """

    extension: str = "npy"
    _: KW_ONLY
    dtype: Any = None
    region: Any = None  # kept as a (start, stop) for each axis
    pad: bool | int | tuple[int, ...] = False
    fill: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dtype is not None:
            object.__setattr__(self, "dtype", arguments.numeric_dtype(self.dtype).name)
        if self.region is not None:
            axes = self.region if isinstance(self.region, list | tuple) else [self.region]
            object.__setattr__(self, "region", tuple(map(_bounds, axes)))
        if not isinstance(self.pad, bool):
            sides = self.pad if isinstance(self.pad, list | tuple) else [self.pad]
            object.__setattr__(self, "pad", tuple(arguments.integer("pad", s, 1) for s in sides))
        if np.ndim(self.fill) or np.asarray(self.fill).dtype.kind not in "biuf":
            raise TypeError(f"fill must be a number, not {self.fill!r}.")
        object.__setattr__(self, "fill", np.asarray(self.fill).item())
        if self.fill != 0 and not self.pad:
            raise ValueError("fill is the value to pad with, so it goes with pad=.")
        if self.default is not REQUIRED:
            if np.asarray(self.default).dtype.kind not in "biuf":
                raise TypeError(f"default must be an array of real numbers, not {self.default!r}.")
            if self.dtype is None:
                raise ValueError("default needs dtype=, for a batch in which no sample has one.")
            object.__setattr__(self, "default", np.asarray(self.default).tolist())


def _bounds(axis: Any) -> tuple[int | None, ...]:
    if isinstance(axis, slice) and axis.step in (None, 1):
        axis = axis.start, axis.stop
    if not isinstance(axis, list | tuple) or len(axis) != 2:
        raise TypeError(f"region takes slices without steps, like np.s_[:100, 2:5], not {axis!r}.")
    return tuple(at if at is None else arguments.integer("region", at, -(2**63)) for at in axis)


@dataclass(frozen=True)
class Image(Field):
    """A picture in any format that Pillow reads. CPU and GPU give the same values.

    Args:
        size: The output's shape: an int for a square, or `(height, width)`. Without it the column
            is a list of full-size arrays.
        crop: `"center"` resizes the short side to `resize` and keeps the middle; `"random"` keeps
            a random place; `"random_resized"` is torchvision's RandomResizedCrop; `None` stretches.
        resize: For `"center"` and `"random"`. Defaults to just enough to cover `size`.
        scale: For `"random_resized"`: the least and greatest share of the area.
        ratio: For `"random_resized"`: the least and greatest width over height.
        interpolation: Both kinds are antialiased.
        flip: The chance of a left-right flip.
        mean: Subtracted from values on a 0..1 scale; one number, or one for each channel.
        std: What they are then divided by.
        dtype: Float types hold 0..1, before `mean` and `std`.
        layout: The order of the column's axes.
        mode: `"L"` gives one channel of grey.
        exif: Whether to turn the picture upright first, as its EXIF orientation says.
        geometry: Adds the columns `<name>_size` (the picture's own height and width), `<name>_box`
            (the left, top, right and bottom of the part that is shown) and `<name>_flip`.
        default: A level or an RGB colour, 0 to 255, to fill the slot of a sample with no picture.
    """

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
    exif: bool = False
    geometry: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("dtype", arguments.dtype_name(self.dtype))
        arguments.choice("dtype", self.dtype, ("uint8", "float16", "bfloat16", "float32"))
        arguments.choice("mode", self.mode, ("RGB", "L"))
        arguments.choice("exif", self.exif, (False, True))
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

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)


@dataclass(frozen=True)
class Mask(Field):
    """A picture of labels, one channel deep. Each sample gives an array of (height, width).

    It takes the nearest pixel, and keeps stored values: a palette's indices, or 16-bit numbers.

    Args:
        like: The name of the `Image` field whose size, crop and flip it shares.
        dtype: A label that does not fit is an error.
        default: The label to fill the slot of a sample with no mask.
    """

    _: KW_ONLY
    like: str = "image"
    dtype: Literal["uint8", "uint16", "int32", "int64"] = "int64"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.like, str):
            raise TypeError(f"like must be the name of an Image field, not {self.like!r}.")
        object.__setattr__(self, "dtype", arguments.dtype_name(self.dtype))
        arguments.choice("dtype", self.dtype, ("uint8", "uint16", "int32", "int64"))
        if self.default is not REQUIRED:
            limits = np.iinfo(self.dtype)
            label = arguments.integer("default", self.default, limits.min, limits.max)
            object.__setattr__(self, "default", label)


def per_channel(name: str, given: Any, channels: int | None) -> tuple[float, ...]:
    """A checked `mean` or `std`."""
    count = channels or (1 if np.size(given) == 1 else 3)
    values = tuple(arguments.real(name, value) for value in arguments.several(name, given, count))
    if max(values) > 1:
        raise ValueError(f"{name} is on a 0..1 scale, so divide {values} by 255.")
    if name == "std" and min(values) <= 0:
        raise ValueError(f"std must be positive, not {values}.")
    return values
