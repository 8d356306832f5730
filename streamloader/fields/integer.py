"""The `Int` field."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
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

# As Python, pandas and numpy.savetxt write one.
_PLAIN = re.compile(rb"(-?\d{1,15})(?:\.0*)?\s*")
_FLOAT = re.compile(r"[+-]?\d{1,99}(\.\d{0,99}|(\.\d{0,99})?e[+-]?\d{1,3})", re.IGNORECASE)
_DOUBLE_BITS = 53


@dataclass(frozen=True)
class Int(ValueField):
    """A whole number, such as a class, written as `3` or `3.0`. The column is an int64 array."""

    form: ClassVar[Form] = Form.NUMBER

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.default is not REQUIRED:
            self._set("default", arguments.integer("default", self.default, -(2**63)))

    def decode(self, samples: Samples) -> tuple[list[Any], Faults]:
        contents = samples.contents(self.selector)
        if all(contents) and b"".join(contents).isdigit() and max(map(len, contents)) < 19:
            return list(map(int, contents)), {}
        return self.parsed(samples, whole_number, "an integer")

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


def whole_number(content: bytes) -> int:
    """The number in a member, which is text or npy. Raises ValueError unless it is whole."""
    if plain := _PLAIN.fullmatch(content):
        return int(plain[1])
    if content.startswith(npy.MAGIC):
        array = npy.load(content)
        if array.size != 1 or array.dtype.kind not in "biuf":
            raise ValueError(f"it is {array.dtype} of shape {array.shape}; read it with sl.Array")
        if array.dtype.kind == "f":
            bits = min(np.finfo(array.dtype).nmant + 1, _DOUBLE_BITS)
            return _of_float(Decimal(float(array.item())), bits, array.dtype.name)
        value = int(array.item())
    else:
        if _FLOAT.fullmatch(text := text_of(content).strip()):
            return _of_float(Decimal(text), _DOUBLE_BITS, "a float")
        value = int(text)
    if not -(2**63) <= value < 2**63:
        raise ValueError("it does not fit 64 bits")
    return value


def _of_float(number: Decimal, bits: int, kind: str) -> int:
    """The whole number that a float of so many significant `bits` stands for."""
    if number.is_finite() and number.copy_abs() > 2**bits:
        raise ValueError(f"it is {kind} so large, {float(number)}, that digits may have been lost")
    if not number.is_finite() or number != int(number):
        raise ValueError(f"it is {kind}, and {number:.40g} is not whole")
    return int(number)
