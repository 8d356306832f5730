"""Builds the column of an `Image` field that has another's geometry."""

import contextlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from streamloader.devices.device import DeviceContext
from streamloader.fields.column import BatchSlots
from streamloader.order.hashing import Ints
from streamloader.samples.table import Faults, Samples

from .builder import ImageBuilder
from .opening import open_image
from .options import ImageOptions
from .orientation import UNSTATED, UPRIGHT, following
from .pillow import blaming


class LikeBuilder(ImageBuilder):
    """Draws with the seeds of `like`, which frame a picture of the same size in the same way."""

    def __init__(
        self,
        name: str,
        field: ImageOptions,
        context: DeviceContext,
        batches: Sequence[BatchSlots],
        like: ImageBuilder,
    ) -> None:
        super().__init__(name, field, context, batches)
        self._like, self.seed_name = like, like.seed_name
        like.followers.add(self)

    def fill(self, slots: Ints, samples: Samples, others: Sequence[Self] = ()) -> Faults:
        like, faults = self._like, self._draw(slots, samples, others)
        if like.is_unsized[slots].any():
            size_defaults(like, slots, samples, self.field.values(self._name, samples)[0])
        if len(rows := np.flatnonzero(self.is_unsized[slots] & ~like.is_unsized[slots])):
            sizes = [(width, height) for width, height in like.sizes[slots[rows]].tolist()]
            for one in (self, *others):
                one.resize_defaults(slots[rows], samples[rows], sizes)
        is_unstated = (self.orientations[slots] == UNSTATED) & ~self.is_default[slots]
        turns = {}
        for row in np.flatnonzero(is_unstated & (like.orientations[slots] > UPRIGHT)).tolist():
            own, upright = (tuple(one.sizes[slots[row]].tolist()) for one in (self, like))
            if row not in faults:
                with blaming(self.field, "an image", samples, row, faults):
                    turn = int(like.orientations[slots[row]])
                    turns[row] = following(own, upright, turn, self.field.exif)
        if turned := [row for row, turn in turns.items() if turn != UPRIGHT]:
            again = samples[np.array(turned)]
            failed = self._draw(slots[turned], again, others, [turns[row] for row in turned])
            faults |= {turned[row]: fault for row, fault in failed.items()}
        for row in np.flatnonzero((self.sizes[slots] != like.sizes[slots]).any(axis=1)).tolist():
            problem = "its {!r} is {} x {} pixels, and its image is {} x {}.".format(
                self.field.extension, *self.sizes[slots[row]], *like.sizes[slots[row]]
            )
            faults.setdefault(row, samples.error(row, problem))
        return faults


def size_defaults(like: ImageBuilder, slots: Ints, samples: Samples, contents: list[Any]) -> None:
    """Gives each default among the slots of `like` the size of the picture that follows it."""
    sizes = {}
    for row in np.flatnonzero(like.is_unsized[slots]).tolist():
        # One that cannot be opened is reported when it is drawn.
        with contextlib.suppress(Exception):
            sizes[row] = open_image(contents[row] or b"", like.field.exif).size
    if sizes:
        rows = np.array(list(sizes))
        like.resize_defaults(slots[rows], samples[rows], list(sizes.values()))
