"""The columns of the batches that one thread is making together."""

import functools
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image

from streamloader.devices.device import BatchSlots, ColumnBuilder, DeviceContext
from streamloader.fields.array_column import ArrayColumn, Uploader
from streamloader.fields.field import Array, Bytes, Field, Image, Int, Mask, is_heavy, selector
from streamloader.fields.host_columns import (
    IntColumn,
    LightColumn,
    MappedColumns,
    PackedColumn,
    RawColumns,
    Slots,
)
from streamloader.fields.image.image_columns import MaskColumn, PictureColumn
from streamloader.fields.values import missing_rows
from streamloader.order.hashing import Ints
from streamloader.samples.table import Faults, Samples
from streamloader.stages.kinds import MapBatch

from .settings import Settings


class BatchBuilder:
    def __init__(
        self,
        bench: DeviceContext,
        settings: Settings,
        extensions: Sequence[str],
        parts: Sequence[BatchSlots],
    ) -> None:
        self.bench, self._settings = bench, settings
        count = sum(part.length for part in parts)
        self._keys, self._urls = Slots(count), Slots(count)
        fields = settings.fields or {}
        # Light columns come first, so that no image is decoded for a sample with a bad label.
        self._light: list[ColumnBuilder] = []
        if settings.maps:
            self._light = [MappedColumns(fields, count, settings.batch_size is not None)]
        elif not fields:
            self._light = [RawColumns(extensions if settings.batch_size else (), count)]
        else:
            self._light = [
                (IntColumn if isinstance(field, Int) else LightColumn)(name, field, count)
                for name, field in fields.items()
                if not is_heavy(field)
            ]
        pictures = {
            name: PictureColumn(name, field, bench.canvas(field, parts), count)
            for name, field in fields.items()
            if isinstance(field, Image)
        }
        self._heavy: dict[str, ColumnBuilder] = dict(pictures)
        for name, field in fields.items():
            if isinstance(field, Mask):
                self._heavy[name] = MaskColumn(
                    name, field, pictures[field.like], bench.pillow, count
                )
            elif isinstance(field, Bytes) and field.device:
                self._heavy[name] = PackedColumn(name, field, count)
            elif isinstance(field, Array):
                self._heavy[name] = ArrayColumn(name, field, count, _uploader(bench, settings))

    def fill(self, slots: Ints, samples: Samples) -> Faults:
        """Decodes each sample into its slot. Gives the first fault of each slot that has one."""
        if self._settings.metadata:
            self._keys.put(slots, samples.keys())
            self._urls.put(slots, samples.url.tolist())
        faults: Faults = {}

        def drop(failed: Faults) -> None:
            nonlocal slots, samples
            if failed:
                faults.update({int(slots[row]): fault for row, fault in failed.items()})
                good = np.setdiff1d(np.arange(len(slots)), list(failed))
                slots, samples = slots[good], samples[good]

        drop(samples.faults())
        for column in self._light:
            if len(slots):
                drop(column.fill(slots, samples))
        for name, column in self._heavy.items():
            field = (self._settings.fields or {})[name]
            members, failed = self._members(name, field, samples)
            if failed:
                drop(failed)
                members, _ = self._members(name, field, samples)
            if len(slots):
                drop(column.fill(slots, members))
        return faults

    def cut(self, part: BatchSlots) -> dict[str, Any]:
        made: dict[str, Any] = {}
        for column in [*self._light, *self._heavy.values()]:
            made |= column.cut(part)
        return {name: made[name] for name in self._settings.fields or () if name in made} | made

    def names(self, part: BatchSlots) -> dict[str, Any]:
        """Only if the settings ask for metadata."""
        return {"__key__": self._keys.cut(part), "__url__": self._urls.cut(part)}

    def _members(self, name: str, field: Field, samples: Samples) -> tuple[Samples, Faults]:
        """The samples with a heavy field's member as a `Map` left it, or as its default has it."""
        if self._settings.maps:
            contents = [detail.values[name] for detail in samples.detail.tolist()]
            samples = samples.replaced(selector(field), dict(enumerate(contents)))
        missing, faults = missing_rows(name, field, samples)
        if missing and not faults:
            samples = samples.replaced(selector(field), dict.fromkeys(missing, _stand_in(field)))
        return samples, faults


def _uploader(bench: DeviceContext, settings: Settings) -> Uploader | None:
    """None where arrays must stay on the host, as they must for a `MapBatch` to see them."""
    on_host = any(isinstance(stage, MapBatch) for stage in settings.stages)
    return bench if not on_host and isinstance(bench, Uploader) else None


def _stand_in(field: Field) -> bytes | None:
    """A field's default, encoded. None where its column sees to that itself."""
    if isinstance(field, Image):
        return _pixel(field.default)
    return field.default if isinstance(field, Bytes) else None


@functools.cache
def _pixel(colour: tuple[int, int, int]) -> bytes:
    out = io.BytesIO()
    PIL.Image.new("RGB", (1, 1), colour).save(out, "PNG")
    return out.getvalue()
