"""The columns of `Image` and `Mask` fields."""

from typing import Any

import numpy as np

from streamloader.devices.device import BatchSlots, Canvas
from streamloader.fields.field import Image, Mask
from streamloader.fields.host_columns import Slots
from streamloader.order.hashing import Ints
from streamloader.samples.table import Faults, Samples

from . import geometry
from .pillow_pool import ImageColumn, PillowPool


class PictureColumn:
    def __init__(self, name: str, field: Image, canvas: Canvas, count: int) -> None:
        self._name, self.field, self._canvas = name, field, canvas
        self._sizes = np.ones((count, 2), np.int64)
        self._seeds = np.zeros(count, np.uint64)

    def fill(self, slots: Ints, samples: Samples) -> Faults:
        seeds = self._seeds[slots] = geometry.field_seeds(samples.seed, self._name)
        self._sizes[slots], faults = self._canvas.draw(
            slots, ImageColumn(self.field, samples, seeds)
        )
        return faults

    def views(self, slots: Ints) -> geometry.Views:
        return geometry.views(self.field, self._sizes[slots], self._seeds[slots])

    def cut(self, part: BatchSlots) -> dict[str, Any]:
        columns = {self._name: self._canvas.cut(part)}
        if self.field.geometry:
            views = self.views(part.rows)
            scale = views.crop_length / views.resized
            start = views.crop_start + views.window_start * scale
            box = np.concatenate([start, start + views.window_length * scale], axis=1)
            columns[f"{self._name}_size"] = np.ascontiguousarray(views.original[:, ::-1])
            columns[f"{self._name}_box"] = box.astype(np.float32)
            columns[f"{self._name}_flip"] = views.flip
        return columns


class MaskColumn:
    """Filled after the column of its image."""

    def __init__(
        self, name: str, field: Mask, like: PictureColumn, pillow: PillowPool, count: int
    ) -> None:
        self._name, self._field, self._like, self._pillow = name, field, like, pillow
        self._slots = Slots(count)

    def fill(self, slots: Ints, samples: Samples) -> Faults:
        masks, faults = self._pillow.masks(self._field, samples, self._like.views(slots))
        self._slots.put(slots, masks)
        return faults

    def cut(self, part: BatchSlots) -> dict[str, Any]:
        masks = self._slots.cut(part)
        return {self._name: masks if self._like.field.size is None else np.stack(masks)}
