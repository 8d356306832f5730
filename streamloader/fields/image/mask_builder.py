"""Builds the column of a `Mask` field, with Pillow."""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from streamloader.devices.host_pool import HostPool
from streamloader.fields.column import BatchSlots, SlotValues
from streamloader.fields.field import Field
from streamloader.order.hashing import Ints
from streamloader.samples.table import Faults, Samples

from . import pixels
from .builder import ImageBuilder
from .opening import Opened, open_image
from .orientation import TURNS, UNSTATED, UPRIGHT, upright_size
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
        field = self._field
        contents, faults = field.values(self._name, samples)
        self._size_defaults(slots, samples, contents)
        views, orientations = self._like.views(slots), self._like.orientations[slots].tolist()
        masks: list[Any] = [None] * len(samples)
        view_axis, each = self._like.field.view_axis, self._like.field.views or 1

        def render(rows: Ints) -> None:
            for row in rows.tolist():
                height_and_width = views.window_length[row * each, ::-1]
                masks[row] = np.empty((*view_axis, *height_and_width), self._dtype)
                if contents[row] is None:
                    masks[row][...] = field.default
                    continue
                with blaming(field, "a mask", samples, row, faults):
                    mask = open_image(contents[row], self._like.field.exif)
                    with mask.decoding():
                        if mask.orientation == UNSTATED and orientations[row] in TURNS:
                            size = tuple(views.original[row * each].tolist())
                            mask = replace(mask, turn=self._turn(mask, size, orientations[row]))
                        outs = masks[row].reshape(each, *height_and_width)
                        for view, out in enumerate(outs, row * each):
                            pixels.render_mask(mask, views, view, out, self._fill)

        for job in self._host.spread(render, np.arange(len(samples))):
            job.result()
        self._masks.put(slots, masks)
        return faults

    def finish(self, batch: BatchSlots) -> dict[str, Any]:
        masks = self._masks.of(batch)
        return {self._name: masks if self._like.field.size is None else np.stack(masks)}

    def _turn(self, mask: Opened, size: tuple[int, ...], orientation: int) -> int:
        """The orientation of a mask that states none, whose picture was turned to `size`."""
        if upright_size(mask.size, orientation) != mask.size:
            return UPRIGHT if mask.size == size else orientation
        if self._like.field.exif or mask.size != size:
            return UPRIGHT
        raise ValueError(
            f"its image is turned (orientation {orientation}), and neither a tag nor its size says "
            "whether it must be too. If masks were drawn on the upright pictures, pass exif=True "
            "to sl.Image; if on the pixels as stored, pass exif=False"
        )

    def _size_defaults(self, slots: Ints, samples: Samples, contents: list[Any]) -> None:
        """Gives the default of a sample with a mask and no picture the size of its mask."""
        sizes = {}
        for row in np.flatnonzero(self._like.is_unsized[slots]).tolist():
            # A mask that cannot be opened is reported when it is rendered.
            with contextlib.suppress(Exception):
                sizes[row] = open_image(contents[row] or b"", self._like.field.exif).size
        if sizes:
            rows = np.array(list(sizes))
            self._like.resize_defaults(slots[rows], samples[rows], list(sizes.values()))
