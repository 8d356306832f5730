"""Builds the columns of a `Boxes` field, on the host."""

from typing import Any

import numpy as np

from streamloader.fields.column import BatchSlots, SlotValues
from streamloader.order.hashing import Ints
from streamloader.samples.table import Faults, Samples

from .annotations import BoxOptions
from .builder import ImageBuilder
from .geometry import Floats, Views
from .orientation import UPRIGHT
from .pillow import blaming

_NONE = np.empty((0, 4)), np.empty(0, np.int64)
_NO_LABEL = -1
# The orientations that mirror stored columns, and rows. Those from 5 on then transpose.
_MIRRORS = (2, 3, 7, 8), (3, 4, 6, 7)


class BoxesBuilder:
    """Keeps each sample's boxes in upright pixels, and moves a whole batch's at once."""

    def __init__(self, name: str, field: BoxOptions, like: ImageBuilder, count: int) -> None:
        self._name, self._field, self._like, self._boxes = name, field, like, SlotValues(count)

    def fill(self, slots: Ints, samples: Samples) -> Faults:
        field, like = self._field, self._like
        contents, faults = field.values(self._name, samples)
        found: list[Any] = [_NONE] * len(samples)
        for row, slot in enumerate(slots.tolist()):
            if contents[row] is not None and not like.is_default[slot]:  # which shows none
                with blaming(field, "boxes", samples, row, faults):
                    boxes, labels = field.parse(contents[row], like.sizes[slot].tolist())
                    if len(boxes) and like.orientations[slot] > UPRIGHT:
                        boxes = self._upright(boxes, slot)
                    found[row] = boxes, labels
        self._boxes.put(slots, found)
        return faults

    def finish(self, batch: BatchSlots) -> dict[str, Any]:
        axis, each = self._like.field.view_axis, self._like.field.views or 1
        by_view = [pair for pair in self._boxes.of(batch) for _ in range(each)]
        boxes, labels = map(np.concatenate, zip(*by_view, strict=True))
        owners = np.repeat(np.arange(len(by_view)), [len(pair[1]) for pair in by_view])
        views, recipe = self._like.views(batch.rows), self._like.field.recipe
        corners = _framed(boxes.reshape(-1, 2, 2), views, owners)
        for view in np.unique(owners).tolist() if recipe.moves_pixels else ():
            own = corners[slice(*np.searchsorted(owners, [view, view + 1]))]
            size = views.window_length[view]
            for matrix in recipe.matrices(int(views.seed[view]), *size.tolist()):
                own[...] = _warped(own, matrix, size)
        corners = corners.astype(np.float32)
        is_kept = (corners[:, 0] < corners[:, 1]).all(axis=1)
        counts = np.bincount(owners[is_kept], minlength=len(by_view))
        most = self._field.count or int(counts.max())
        is_real = np.arange(most) < counts[:, None]
        all_boxes = np.zeros((*is_real.shape, 4), np.float32)
        all_labels = np.full(is_real.shape, _NO_LABEL)
        all_boxes[is_real], all_labels[is_real] = corners[is_kept].reshape(-1, 4), labels[is_kept]
        return {
            self._name: all_boxes.reshape(batch.length, *axis, most, 4),
            f"{self._name}_labels": all_labels.reshape(batch.length, *axis, most),
            f"{self._name}_count": counts.reshape(batch.length, *axis),
        }

    def _upright(self, boxes: Floats, slot: int) -> Floats:
        """The boxes of a picture that was turned."""
        turn, drawn_on = int(self._like.orientations[slot]), self._field.drawn_on
        if drawn_on is None and not self._like.field.exif:
            raise ValueError(
                f"its image is turned (orientation {turn}), and nothing says whether they must be "
                'too. Pass drawn_on="upright" or drawn_on="stored" to sl.Boxes'
            )
        if drawn_on != "stored":
            return boxes
        order = slice(None, None, -1 if turn >= 5 else 1)
        corners, size = boxes.reshape(-1, 2, 2), self._like.sizes[slot][order]
        corners = np.where([turn in some for some in _MIRRORS], size - corners[:, ::-1], corners)
        return corners[..., order].reshape(-1, 4)


def _warped(corners: Floats, matrix: tuple[float, ...], size: Ints) -> Floats:
    """The upright boxes around boxes that a warp has moved, clamped. Empty ones stay empty."""
    a, b, c, d, e, f = matrix
    forward = np.array([[e, -d], [-b, a]]) / (a * e - b * d)
    sides = corners[:, 1] - corners[:, 0]
    middle = (corners.mean(axis=1) - (c, f)) @ forward
    reach = sides / 2 @ np.abs(forward) * (sides > 0).all(axis=1, keepdims=True)
    moved: Floats = np.stack([middle - reach, middle + reach], axis=1).clip(0, size)
    return moved


def _framed(corners: Floats, views: Views, owners: Ints) -> Floats:
    """Boxes of [box, corner, axis], after the crop, resize, window and flip of their views."""
    start, length, resized, window_start, window = (
        pair[owners, None]
        for pair in (
            views.crop_start,
            views.crop_length,
            views.resized,
            views.window_start,
            views.window_length,
        )
    )
    scaled = (corners - start).clip(0, length) * resized / length
    moved: Floats = (scaled - window_start).clip(0, window)
    flips = views.flip[owners]
    moved[flips, :, 0] = window[flips, :, 0] - moved[flips, ::-1, 0]
    return moved
