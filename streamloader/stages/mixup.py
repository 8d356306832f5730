"""The `Mixup` stage: its arguments, its draws and its soft labels."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamloader.devices.device import DeviceContext, Region
from streamloader.fields.bytes import Bytes
from streamloader.fields.field import Field
from streamloader.fields.image.field import Image
from streamloader.fields.text import Text
from streamloader.order.hashing import uniform
from streamloader.runtime import arguments

_MOST_CLASSES = 2**20
_NO_LABELS = Bytes, Image, Text


@dataclass(frozen=True)
class Mixup:
    """Mixes each image and its label with those of the row before, by MixUp or by CutMix.

    There is one draw for each batch, as in timm and torchvision. The labels become float32, with a
    column for each class, which `cross_entropy` takes as they are. They may come as class numbers,
    or in that form already.

    Args:
        classes: How many there are.
        mixup: The alpha of MixUp, which blends whole images. 0 turns it off.
        cutmix: The alpha of CutMix, which pastes a box. 0 turns it off.
        smoothing: The share of each label that is spread over all classes.
        p: The chance that a batch is mixed. Its labels are smoothed either way.
        switch: The chance of CutMix, if both are on.
        field: The `Image` field to change. It must hold floats by now.
        label: The column of labels.
    """

    classes: int
    _: KW_ONLY
    mixup: float = 1.0
    cutmix: float = 0.0
    smoothing: float = 0.0
    p: float = 1.0
    switch: float = 0.5
    field: str = "image"
    label: str = "label"

    def __post_init__(self) -> None:
        classes = arguments.integer("classes", self.classes, 1, _MOST_CLASSES)
        object.__setattr__(self, "classes", classes)
        for name in ("mixup", "cutmix", "smoothing", "p", "switch"):
            object.__setattr__(self, name, value := arguments.real(name, getattr(self, name)))
            if value < 0 or (value > 1 and name not in ("mixup", "cutmix")):
                bounds = "at least 0" if name in ("mixup", "cutmix") else "from 0 to 1"
                raise ValueError(f"{name} must be {bounds}, not {value}.")

    def _check(self, fields: Mapping[str, Field], may_be_changed: bool) -> None:
        """Raises unless it suits the fields, which other stages `may_be_changed` by."""
        image = fields.get(self.field)
        if not isinstance(image, Image) or image.size is None:
            raise ValueError(
                f"Mixup has field={self.field!r}, which is no sl.Image with a size of its own."
            )
        for name, field in fields.items():
            if getattr(field, "like", None) == self.field:
                raise ValueError(f"{name!r} is like {self.field!r}, and cannot follow a Mixup.")
        if not may_be_changed:
            _require_floats(self, image.dtype)
            numbers = [name for name, one in fields.items() if not isinstance(one, _NO_LABELS)]
            if self.label not in numbers:
                raise ValueError(
                    f"Mixup has label={self.label!r}, which is no field of class numbers, such as "
                    f'sl.Int("cls"). The fields are {", ".join(fields)}.'
                )


def mixed(
    context: DeviceContext, stage: Mixup, field: Image, images: Any, labels: Any, seed: int
) -> tuple[Any, Any]:
    """A batch's images and soft labels. `labels` may be a host array or a working one."""
    _require_floats(stage, str(images.dtype))
    shape, channels = tuple(images.shape), len(field.mode)
    is_last = shape[-1] == channels and (field.layout == "NHWC" or shape[-3] != channels)
    height, width = shape[-3:-1] if is_last else shape[-2:]
    share, box = draw(stage, seed, height, width)
    targets = context.from_host(_targets(stage, _on_host(context, labels), shape[0], share))
    if share == 1:
        return images, targets
    if box is None:
        return context.blended(images, (), share), targets
    region: Region = (..., *box, slice(None)) if is_last else (..., *box)
    return context.blended(images, region, 0), targets


def require_equal_counts(context: DeviceContext, stage: Mixup, counts: Any) -> None:
    """Raises unless the samples of an `Images` field all have as many pictures."""
    found = _on_host(context, counts)
    if found.min() != found.max():
        raise ValueError(
            f"Mixup would blend pictures with padding, since samples have from {found.min()} to "
            f'{found.max()} of {stage.field!r}. Give it keep="spaced" and a count that all reach.'
        )


def draw(
    stage: Mixup, seed: int, height: int, width: int
) -> tuple[float, tuple[slice, slice] | None]:
    """The share that each image keeps of itself, and for CutMix the rows and columns of the box."""
    applies, switch, radius, turn, *centre = uniform(seed, np.arange(6)).tolist()
    cuts = bool(stage.cutmix) and (not stage.mixup or switch < stage.switch)
    alpha = stage.cutmix if cuts else stage.mixup
    if not alpha or applies >= stage.p:
        return 1, None
    share = _beta(alpha, radius, turn)
    if not cuts:
        return share, None
    spans = []
    for side, place in zip((height, width), centre, strict=True):
        middle, half = int(place * side), int(side * math.sqrt(1 - share)) // 2
        spans.append(slice(max(middle - half, 0), min(middle + half, side)))
    area = math.prod(span.stop - span.start for span in spans)
    return 1 - area / (height * width), (spans[0], spans[1])


def _on_host(context: DeviceContext, column: Any) -> NDArray[Any]:
    return np.asarray(column) if isinstance(column, list | np.ndarray) else context.to_host(column)


def _beta(alpha: float, radius: float, turn: float) -> float:
    """Beta(alpha, alpha) from two uniform numbers, by the polar method for Student's t.

    numpy's generators may change between releases, and a resumed run must draw the same.
    """
    rest, cosine = (1 - radius) ** (1 / alpha), math.cos(2 * math.pi * turn)
    ratio = cosine * math.sqrt((1 - rest) / (rest + (1 - rest) * cosine**2))
    return min(max((1 + ratio) / 2, 0), 1)


def _targets(stage: Mixup, labels: NDArray[Any], count: int, share: float) -> NDArray[np.float32]:
    kept, classes = 1 - stage.smoothing, stage.classes
    targets = np.full((count, classes), stage.smoothing / classes, np.float32)
    if labels.shape == targets.shape and labels.dtype.kind in "biuf":
        targets += kept * share * labels + kept * (1 - share) * np.roll(labels, 1, 0)
        return targets
    if labels.shape != (count,) or labels.dtype.kind not in "iu":
        raise ValueError(
            f"Mixup needs {stage.label!r} to hold a class number for each of {count} images, or "
            f"{classes} numbers for each. It holds {labels.dtype} of shape {labels.shape}."
        )
    if len(wrong := labels[(labels < 0) | (labels >= classes)]):
        raise ValueError(f"Mixup has classes={classes}, and a sample's label is {wrong[0]}.")
    rows = np.arange(count)
    targets[rows, labels] += kept * share
    targets[rows, np.roll(labels, 1)] += kept * (1 - share)
    return targets


def _require_floats(stage: Mixup, dtype: str) -> None:
    if "float" not in dtype:
        raise ValueError(
            f"Mixup needs floats, and {stage.field!r} holds {dtype}. Give it a float dtype, or put "
            "sl.Normalize before the Mixup."
        )
