"""The `Boxes` field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from streamloader.devices.device import DeviceContext
from streamloader.fields.column import BatchSlots, ColumnBuilder, slot_count
from streamloader.fields.field import Field

from .annotations import BoxOptions
from .field import leader


@dataclass(frozen=True)
class Boxes(BoxOptions):
    """A picture's bounding boxes, from JSON, moved as the picture is.

    The column is float32 of (samples, boxes, 4): the left, top, right and bottom, in the pixels of
    the output. `<name>_labels` has their labels, and `<name>_count` how many each sample has. The
    rest is padded with zeros, and labels of -1. Boxes are clamped to the part of the picture that
    is shown, and those with nothing left are dropped. The image's `views` add an axis to all three.
    After each operation of its `augment` that moves pixels, a box is the one around its corners.

    Args:
        like: The name of the `Image` field that it follows.
        format: `"xyxy"` reads `{"boxes": [[x1, y1, x2, y2], ...], "labels": [...]}`, in pixels.
            Without labels, each is 0. `"xywh"` has a width and a height in place of the second
            corner. `"coco"` reads a list of annotations with `bbox` and `category_id`, or an
            object with such a list as `"annotations"`. It leaves out those marked `iscrowd`, and
            obeys Detectron2's `bbox_mode`. A `width` and a `height` beside them must be the
            picture's.
        count: Pads to so many boxes, and not to the most in the batch. More are an error.
        drawn_on: Whether the boxes refer to the `"upright"` picture, or to its pixels as
            `"stored"`. Without it, a picture that is turned is an error, unless the image has
            `exif=True`, which means upright.
        default: `[]` gives no boxes to a sample that lacks the member.
    """

    def outputs(self, name: str) -> list[str]:
        return [name, f"{name}_labels", f"{name}_count"]

    def needs(self) -> tuple[str, ...]:
        return (self.like,)

    def check(self, name: str, fields: Mapping[str, Field]) -> None:
        image = leader(name, self.like, fields)
        if self.drawn_on is not None and not image.turns:
            raise ValueError(
                f"Field {name!r} has drawn_on=, and {self.like!r} has exif={image.exif!r}, which "
                "does not follow orientation tags. Leave one of them out."
            )

    def builder(
        self,
        name: str,
        context: DeviceContext,
        batches: Sequence[BatchSlots],
        needed: Mapping[str, ColumnBuilder],
    ) -> ColumnBuilder:
        from .boxes_builder import BoxesBuilder
        from .builder import ImageBuilder

        return BoxesBuilder(name, self, cast(ImageBuilder, needed[self.like]), slot_count(batches))
