"""The `Int` field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from streamloader.devices.device import DeviceContext
from streamloader.formats import npy
from streamloader.formats.lists.typed_text import text_of
from streamloader.order.hashing import Ints
from streamloader.runtime import arguments
from streamloader.samples.projection import Form
from streamloader.samples.table import Faults, Samples

from . import decimals
from .column import BatchSlots, ColumnBuilder, slot_count
from .field import REQUIRED, ValueField


@dataclass(frozen=True)
class Int(ValueField):
    """A decimal integer, such as a class. The column is an int64 array."""

    form: ClassVar[Form] = Form.NUMBER

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.default is not REQUIRED:
            self._set("default", arguments.integer("default", self.default, -(2**63)))

    def decode(self, samples: Samples) -> tuple[list[Any], Faults]:
        contents = samples.contents(self.selector)
        if all(contents) and b"".join(contents).isdigit() and max(map(len, contents)) < 19:
            return list(map(int, contents)), {}
        return self.parsed(samples, _integer, "an integer")

    def builder(
        self,
        name: str,
        context: DeviceContext,
        batches: Sequence[BatchSlots],
        needed: Mapping[str, ColumnBuilder],
    ) -> ColumnBuilder:
        return _IntBuilder(name, self, slot_count(batches))


class _IntBuilder:
    def __init__(self, name: str, field: Int, count: int) -> None:
        self._name, self._field, self._numbers = name, field, np.empty(count, np.int64)

    def fill(self, slots: Ints, samples: Samples) -> Faults:
        faults: Faults = {}
        numbers = decimals.plain_decimals(samples, self._field.selector)
        if numbers is None:
            new, faults = self._field.values(self._name, samples)
            for row in faults:
                new[row] = 0
            numbers = np.array(new, np.int64)
        if len(numbers) == len(self._numbers):
            self._numbers = numbers
        else:
            self._numbers[slots] = numbers
        return faults

    def finish(self, batch: BatchSlots) -> dict[str, Any]:
        if batch.samples < batch.length:
            return {self._name: self._numbers[batch.rows]}
        return {self._name: self._numbers[batch.start : batch.start + batch.length].copy()}


def _integer(content: bytes) -> int:
    if len(content) < 19 and content.isdigit():
        return int(content)
    if content.startswith(npy.MAGIC):
        array = npy.load(content)
        if array.size != 1 or array.dtype.kind not in "biu":
            raise ValueError(f"it is {array.dtype} of shape {array.shape}; read it with sl.Array")
        value = int(array.item())
    else:
        value = int(content if content.isascii() and 0 not in content else text_of(content))
    if not -(2**63) <= value < 2**63:
        raise ValueError("it does not fit 64 bits")
    return value
