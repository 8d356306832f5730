"""Builds the column of a `Mask` field, with Pillow."""

from dataclasses import replace
from typing import Any

import numpy as np

from streamloader.augment.pillow import warp_labels
from streamloader.devices.host_pool import HostPool
from streamloader.fields.column import BatchSlots, SlotValues
from streamloader.fields.field import Field
from streamloader.order.hashing import Ints
from streamloader.samples.table import Faults, Samples

from . import pixels
from .builder import ImageBuilder
from .like_builder import size_defaults
from .opening import open_image
from .orientation import TURNS, UNSTATED, following
from .pillow import blaming


class MaskBuilder:
    """Frames each mask as `like` has framed its picture, so it is filled after that."""

    def __init__(
        self,
        name: str,
        field: Field,
        dtype: str,
        fill: int | None,
        like: ImageBuilder,
        host: HostPool,
        count: int,
    ) -> None:
        self._name, self._field, self._dtype, self._fill = name, field, dtype, fill
        self._like, self._host, self._masks = like, host, SlotValues(count)

    def fill(self, slots: Ints, samples: Samples) -> Faults:
        field, exif = self._field, self._like.field.exif
        contents, faults = field.values(self._name, samples)
        size_defaults(self._like, slots, samples, contents)
        views, orientations = self._like.views(slots), self._like.orientations[slots].tolist()
        masks: list[Any] = [None] * len(samples)
        view_axis, each = self._like.field.view_axis, self._like.field.views or 1
        recipe = self._like.field.recipe

        def render(rows: Ints) -> None:
            for row in rows.tolist():
                height_and_width = views.window_length[row * each, ::-1]
                masks[row] = np.empty((*view_axis, *height_and_width), self._dtype)
                if contents[row] is None:
                    masks[row][...] = field.default
                    continue
                with blaming(field, "a mask", samples, row, faults):
                    mask = open_image(contents[row], exif)
                    with mask.decoding():
                        if mask.orientation == UNSTATED and orientations[row] in TURNS:
                            size = tuple(views.original[row * each].tolist())
                            turn = following(mask.size, size, orientations[row], exif)
                            mask = replace(mask, turn=turn)
                        outs = masks[row].reshape(each, *height_and_width)
                        for view, out in enumerate(outs, row * each):
                            pixels.render_mask(mask, views, view, out, self._fill)
                            if self._fill is not None:
                                warps = recipe.matrices(int(views.seed[view]), *out.shape[::-1])
                                warp_labels(out, warps, self._fill)

        for job in self._host.spread(render, np.arange(len(samples))):
            job.result()
        self._masks.put(slots, masks)
        return faults

    def finish(self, batch: BatchSlots) -> dict[str, Any]:
        masks = self._masks.of(batch)
        return {self._name: masks if self._like.field.size is None else np.stack(masks)}
