"""The `Bytes` field."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from streamloader.devices.device import DeviceContext
from streamloader.order.hashing import Ints
from streamloader.runtime import arguments
from streamloader.samples.table import Faults, Samples

from .column import BatchSlots, ColumnBuilder, SlotValues, slot_count
from .field import REQUIRED, Field, ValueField


@dataclass(frozen=True)
class Bytes(ValueField):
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
        if self.device and not (self.default is REQUIRED or isinstance(self.default, bytes)):
            raise TypeError(f"With device=True, default must be bytes, not {self.default!r}.")

    @property
    def stays_encoded(self) -> bool:
        return self.device

    @property
    def has_rows(self) -> bool:
        return not self.device

    def outputs(self, name: str) -> list[str]:
        return [name, f"{name}_offsets"] if self.device else [name]

    def decode(self, samples: Samples) -> tuple[list[Any], Faults]:
        return samples.contents(self.selector), {}

    def values(self, name: str, samples: Samples) -> tuple[list[Any], Faults]:
        return (Field if self.device else ValueField).values(self, name, samples)

    def builder(
        self,
        name: str,
        context: DeviceContext,
        batches: Sequence[BatchSlots],
        needed: Mapping[str, ColumnBuilder],
    ) -> ColumnBuilder:
        if self.device:
            return _PackedBuilder(name, self, slot_count(batches))
        return super().builder(name, context, batches, needed)


class _PackedBuilder:
    """Builds the members end to end, and where each begins."""

    def __init__(self, name: str, field: Bytes, count: int) -> None:
        self._name, self._field, self._contents = name, field, SlotValues(count)

    def fill(self, slots: Ints, samples: Samples) -> Faults:
        contents = samples.contents(self._field.selector)
        for row in self._field.missing(self._name, samples)[0]:
            contents[row] = self._field.default
        self._contents.put(slots, contents)
        return {}

    def finish(self, batch: BatchSlots) -> dict[str, Any]:
        contents = self._contents.of(batch)
        return {
            self._name: np.frombuffer(bytearray().join(contents), np.uint8),
            f"{self._name}_offsets": np.cumsum([0, *map(len, contents)], dtype=np.int64),
        }
