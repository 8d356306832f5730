"""The `Image` field. What decodes it is imported late, since Pillow takes long to load."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, cast

from streamloader.devices.device import DeviceContext
from streamloader.fields.column import BatchSlots, ColumnBuilder
from streamloader.fields.field import Field
from streamloader.gpu.device.kernels import Program, in_folders

from .options import GEOMETRY, ImageOptions

_USUAL_COMPRESSION = 20
_USUAL_RATIO = 1.5  # of the long side to the short


@dataclass(frozen=True)
class Image(ImageOptions):
    """A picture in any format that Pillow reads. CPU and GPU give the same values.

    A float value is `(level / 255 - mean) / std`, worked out in float32 and then rounded to
    `dtype`. Deep grey, and 16-bit RGB in PNG and TIFF, keep their precision there. Other deep
    colour has 256 levels. A picture whose orientation tag cannot be read stays as it is stored.
    Fields over one member share one decode, unless they differ in `exif` or `default`.

    Args:
        size: The output's shape: an int for a square, or `(height, width)`. Without it the column
            is a list of whole pictures. With `AspectBuckets`, each batch has a shape of its own.
        crop: `"center"` resizes the short side to `resize` and keeps the middle; `"random"` keeps
            a random place; `"random_resized"` is torchvision's RandomResizedCrop; `None` stretches;
            `"pad"` fits the whole picture into the middle of `size`.
        resize: The length of the short side, or the least and greatest to draw it from. Defaults
            to just enough to cover `size`, or for `"pad"` to fit it.
        max_size: A picture whose long side would be longer is made smaller.
        multiple: Both sides are resized to the nearest multiple of this that fits.
        scale: For `"random_resized"`: the least and greatest share of the area.
        ratio: For `"random_resized"`: the least and greatest width over height.
        interpolation: All kinds are antialiased.
        flip: The chance of a left-right flip.
        augment: Operations of `streamloader.augment`. They follow the crop and the flip, in order,
            and work on 256 levels whatever the picture's depth.
        views: Makes so many crops of each picture, along an axis after the batch's.
        fill: The level or RGB colour, 0 to 255, that pads a side which is shorter than `size`.
        background: The level or RGB colour behind a transparent picture. Without it, alpha is
            dropped.
        mean: Subtracted from values on a 0..1 scale; one number, or one for each channel.
        std: What they are then divided by.
        dtype: Float types hold 0..1, before `mean` and `std`.
        layout: The order of the column's axes.
        mode: `"L"` gives one channel of grey.
        exif: Pictures are first turned upright, as their EXIF orientation says. `False` keeps them
            as stored. `True` also says that masks with no orientation of their own are upright.
            `"tiff"` turns only TIFF files, as `PIL.Image.open` does.
        geometry: Adds the columns `<name>_size` (the picture's own height and width), `<name>_box`
            (the left, top, right and bottom of the part that is shown) and `<name>_flip`. With
            `AspectBuckets` it also adds `<name>_corner`, the top and left of the crop in the
            resized and flipped picture.
        like: The name of another `Image` field, whose size, crop and flip it shares. Their pictures
            must be of one size.
        default: A level or an RGB colour, 0 to 255, to fill the slot of a sample with no picture.
    """

    is_media: ClassVar[bool] = True
    decodes_on_device: ClassVar[bool] = True
    can_lead: ClassVar[bool] = True  # whether other fields may be `like` it

    def outputs(self, name: str) -> list[str]:
        added = ["size", "box", "flip", *["corner"] * bool(self.buckets)] * self.geometry
        return [name, *(f"{name}_{column}" for column in added)]

    def needs(self) -> tuple[str, ...]:
        return () if self.like is None else (self.like,)

    def check(self, name: str, fields: Mapping[str, Field]) -> None:
        if self.like is not None:
            warps = leader(name, self.like, fields).recipe.until_last_warp
            if self.resolved(fields).recipe.until_last_warp != warps:
                raise ValueError(
                    f"Field {name!r} is like={self.like!r}, and augment would move their pixels "
                    "apart. Begin both lists with the same operations, up to the last that moves "
                    "pixels."
                )

    def resolved(self, fields: Mapping[str, Field]) -> "Image":
        """Itself, with the arguments that it takes from `like`."""
        if self.like is None:
            return self
        geometry = {name: getattr(fields[self.like], name) for name in GEOMETRY}
        return replace(self, like=None, **geometry)

    def decode_key(self, fields: Mapping[str, Field]) -> Hashable:
        if self.like is None:
            return self.selector, self.default, self.turns, self.exif == "tiff"
        like = fields[self.like]
        if (self.selector, self.default) == (like.selector, like.default):
            return like.decode_key(fields)
        return self.selector, self.default, self.like

    def kernels(self) -> Program:
        return in_folders("jpeg", "png", "webp", "image", *(["augment"] if self.augment else []))

    def pixel_count(self, encoded: int, samples: int) -> int:
        """About how many pixels its column has, for so many `samples` of `encoded` bytes."""
        if isinstance(size := self.buckets._largest if self.buckets else self.size, tuple):
            return samples * (self.views or 1) * math.prod(size)
        if self.short_sides is not None:
            return int(samples * self.short_sides[1] ** 2 * _USUAL_RATIO)
        return _USUAL_COMPRESSION * encoded // 3

    def decoded_bytes(self, encoded: int, samples: int, fields: Mapping[str, Field]) -> int:
        levels = self.resolved(fields).pixel_count(encoded, samples) * len(self.mode)
        return levels * {"uint8": 1, "float32": 4}.get(self.dtype, 2)

    def builder(
        self,
        name: str,
        context: DeviceContext,
        batches: Sequence[BatchSlots],
        needed: Mapping[str, ColumnBuilder],
    ) -> ColumnBuilder:
        from .builder import ImageBuilder
        from .like_builder import LikeBuilder

        if self.like is None:
            return ImageBuilder(name, self, context, batches)
        like = cast(ImageBuilder, needed[self.like])
        return LikeBuilder(name, self.resolved({self.like: like.field}), context, batches, like)


def leader(name: str, like: str, fields: Mapping[str, Field]) -> Image:
    """The field whose geometry field `name` follows. Raises if it cannot."""
    image = fields.get(like)
    if not isinstance(image, Image) or not image.can_lead:
        raise ValueError(f"Field {name!r} is like={like!r}, which is no sl.Image.")
    if image.like is not None:
        raise ValueError(
            f"Field {name!r} is like={like!r}, which is itself like={image.like!r}. Name a field "
            "that has its own geometry."
        )
    return image
