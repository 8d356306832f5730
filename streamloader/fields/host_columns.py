"""Columns that are put together from Python objects."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamloader.devices.device import BatchSlots
from streamloader.order.hashing import Ints
from streamloader.samples.table import Faults, Samples, sample_name
from streamloader.stages.collation import collated, is_array

from . import decimals, values
from .field import Auto, Bytes, Field, Json, is_heavy, selector


class Slots:
    """A value for each slot."""

    def __init__(self, count: int) -> None:
        self._values: list[Any] = [None] * count

    def put(self, slots: Ints, new: Sequence[Any]) -> None:
        if len(new) == len(self._values):
            self._values = list(new)
        else:
            for slot, value in zip(slots.tolist(), new, strict=True):
                self._values[slot] = value

    def cut(self, part: BatchSlots) -> list[Any]:
        """Padding is copied, so that no two slots share a value that can be changed."""
        real = self._values[part.start : part.start + part.samples]
        if part.length == part.samples:
            return real
        return real + [copy.deepcopy(real[-1]) for _ in range(part.length - part.samples)]


class LightColumn:
    def __init__(self, name: str, field: Field, count: int) -> None:
        self._name, self._field, self._slots = name, field, Slots(count)

    def fill(self, slots: Ints, samples: Samples) -> Faults:
        new, faults = values.parsed(self._name, self._field, samples)
        self._slots.put(slots, new)
        return faults

    def cut(self, part: BatchSlots) -> dict[str, Any]:
        return {self._name: self._slots.cut(part)}


class IntColumn:
    def __init__(self, name: str, field: Field, count: int) -> None:
        self._name, self._field, self._numbers = name, field, np.empty(count, np.int64)

    def fill(self, slots: Ints, samples: Samples) -> Faults:
        faults: Faults = {}
        numbers = decimals.plain_decimals(samples, selector(self._field))
        if numbers is None:
            new, faults = values.parsed(self._name, self._field, samples)
            for row in faults:
                new[row] = 0
            numbers = np.array(new, np.int64)
        if len(numbers) == len(self._numbers):
            self._numbers = numbers
        else:
            self._numbers[slots] = numbers
        return faults

    def cut(self, part: BatchSlots) -> dict[str, Any]:
        if part.samples < part.length:
            return {self._name: self._numbers[part.rows]}
        return {self._name: self._numbers[part.start : part.start + part.length].copy()}


class PackedColumn:
    """`Bytes(device=True)`: the members end to end, and where each begins."""

    def __init__(self, name: str, field: Bytes, count: int) -> None:
        self._name, self._field, self._slots = name, field, Slots(count)

    def fill(self, slots: Ints, samples: Samples) -> Faults:
        self._slots.put(slots, samples.contents(selector(self._field)))
        return {}

    def cut(self, part: BatchSlots) -> dict[str, Any]:
        contents = self._slots.cut(part)
        return {
            self._name: np.frombuffer(bytearray().join(contents), np.uint8),
            f"{self._name}_offsets": np.cumsum([0, *map(len, contents)], dtype=np.int64),
        }


class RawColumns:
    """Without fields: a column for each of `extensions`, and for any other that a sample has."""

    def __init__(self, extensions: Sequence[str], count: int) -> None:
        self._always, self._count = extensions, count
        self._columns = {extension: Slots(count) for extension in extensions}

    def fill(self, slots: Ints, samples: Samples) -> Faults:
        found = values.raw(samples)
        for extension in sorted(found.keys() | self._columns.keys()):
            column = self._columns.setdefault(extension, Slots(self._count))
            column.put(slots, found.get(extension) or [None] * len(slots))
        return {}

    def cut(self, part: BatchSlots) -> dict[str, Any]:
        columns = {}
        for name in sorted(self._columns):
            column = self._columns[name].cut(part)
            if name in self._always or column.count(None) < len(column):
                columns[name] = column
        return columns


class MappedColumns:
    """All that a `Map` left in the samples, but for images and arrays that are yet to decode."""

    def __init__(self, fields: Mapping[str, Field], count: int, collate: bool) -> None:
        self._fields, self._slots, self._collate = fields, Slots(count), collate
        self._elsewhere = {name for name, field in fields.items() if is_heavy(field)}
        self._keys, self._urls = np.empty(count, object), np.empty(count, object)

    def fill(self, slots: Ints, samples: Samples) -> Faults:
        self._keys[slots], self._urls[slots] = samples.key, samples.url
        self._slots.put(slots, [detail.values for detail in samples.detail.tolist()])
        return {}

    def cut(self, part: BatchSlots) -> dict[str, Any]:
        def name_of(row: int) -> str:
            slot = part.rows[row]
            return sample_name(self._urls[slot], self._keys[slot])

        dicts = self._slots.cut(part)
        columns = {}
        for name in dict.fromkeys(name for sample in dicts for name in sample):
            if name not in self._elsewhere and name not in ("__key__", "__url__"):
                column = [sample.get(name) for sample in dicts]
                stays = self._stays_a_list(name, column)
                columns[name] = column if stays else collated(name, column, name_of)
        return columns

    def _stays_a_list(self, name: str, column: list[Any]) -> bool:
        """What `Auto` and `Json` decode may be of any type, so it is a list, as without a `Map`."""
        field = self._fields.get(name)
        if isinstance(field, Auto):
            return True
        return (isinstance(field, Json) or not self._collate) and not any(map(is_array, column))
