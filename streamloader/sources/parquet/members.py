"""Finds where each value of an Arrow array lies, so that it can be a member as it is."""

import itertools
import pickle
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamloader.formats.parquet import schema
from streamloader.formats.parquet.unpacking import Spill
from streamloader.order.hashing import Ints
from streamloader.samples.addresses import LOWEST, address_of
from streamloader.samples.copies import copy_into
from streamloader.samples.gil import concatenated
from streamloader.samples.member_types import Encoding, MemberType, Numbers
from streamloader.samples.table import MISSING

MEMBER_BYTES = 16  # for its address and its size


@dataclass
class Members:
    """One column of some rows."""

    address: Ints
    size: Ints  # MISSING for a null
    owners: list[object]  # of the memory that they lie in
    types: list[MemberType | None]
    type: Ints | int = 0  # each row's place in `types`, or that of all

    @classmethod
    def missing(cls, count: int) -> "Members":
        return cls(np.zeros(count, np.int64), np.full(count, MISSING), [], [])

    @classmethod
    def within(cls, memory: Any, bounds: Ints, kind: MemberType | None) -> "Members":
        """Those that lie end to end in some memory, which may be None if they are all empty."""
        start = address_of(memory) if memory is not None and len(memory) else LOWEST
        return cls(start + bounds[:-1], np.diff(bounds), [memory], [kind])

    @classmethod
    def joined(cls, parts: list["Members"]) -> "Members":
        if len(parts) == 1:
            return parts[0]
        types = list(dict.fromkeys(kind for part in parts for kind in part.types))
        return cls(
            concatenated([part.address for part in parts]),
            concatenated([part.size for part in parts]),
            [owner for part in parts for owner in part.owners],
            types,
            np.concatenate([part._among(types) for part in parts]) if len(types) > 1 else 0,
        )

    def __len__(self) -> int:
        return len(self.size)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Members":
        kinds = self.type if isinstance(self.type, int) else self.type[rows]
        return Members(self.address[rows], self.size[rows], self.owners, self.types, kinds)

    def spread(self, rows: NDArray[Any], count: int) -> "Members":
        """As these `rows` of so many, of which the others are missing. They have one type."""
        spread = replace(Members.missing(count), owners=self.owners, types=self.types)
        spread.address[rows], spread.size[rows] = self.address, self.size
        return spread

    def filled_from(self, other: "Members") -> "Members":
        """With the other's members where its own are missing."""
        types, lacks = list(dict.fromkeys(self.types + other.types)), self.size == MISSING
        return Members(
            np.where(lacks, other.address, self.address),
            np.where(lacks, other.size, self.size),
            self.owners + other.owners,
            types,
            np.where(lacks, other._among(types), self._among(types)) if len(types) > 1 else 0,
        )

    def copied(self, spill: Spill | None) -> "Members":
        """In memory of their own, or wherever `spill` puts it. Rows that share a value still do."""
        rows, address = np.flatnonzero(self.size > 0), np.full(len(self), LOWEST)
        if not len(rows):
            return replace(self, address=address, owners=[])
        starts, firsts, places = np.unique(self.address[rows], True, True)
        sizes = self.size[rows[firsts]]
        content = np.empty(sizes.sum(), np.uint8).data
        copy_into(content, starts, sizes)
        content = spill(content) if spill else content
        address[rows] = address_of(content) + (sizes.cumsum() - sizes)[places]
        return replace(self, address=address, owners=[content])

    def _among(self, types: list[MemberType | None]) -> Ints:
        places = {kind: place for place, kind in enumerate(types)}
        own = np.array([places[kind] for kind in self.types] or [0])[self.type]
        return np.broadcast_to(own, self.size.shape)


def members_of(array: Any) -> Members:
    """Strings, numbers and lists of numbers stay in the array's memory. The rest is pickled."""
    if array.type == pa.uuid():
        array = pa.array([value and str(value) for value in array.to_pylist()], pa.string())
    tensor = array.type if isinstance(array.type, pa.FixedShapeTensorType) else None
    array = schema.stored(array)
    kind, items = array.type, schema.items(array.type)[0]
    if array.null_count == len(array):
        return Members.missing(len(array))
    if isinstance(kind, pa.DictionaryType):
        members = members_of(array.dictionary)[array.indices.fill_null(0).to_numpy()]
    elif schema.is_text(kind) or schema.is_binary(kind):
        members = _strings(array)
    elif pa.types.is_integer(items) or pa.types.is_floating(items) or items == pa.bool_():
        members = _numbers(array)
        if tensor is not None and sorted(axes := tensor.permutation or []) == axes:
            members.types[0] = Numbers(np.dtype(items.to_pandas_dtype()), tuple(tensor.shape))
    else:
        members = _pickled(array)
    if array.null_count:
        members.size[_nulls(array)] = MISSING
    return members


def _nulls(array: Any) -> NDArray[np.bool_]:
    return np.asarray(array.is_null().to_numpy(zero_copy_only=False))


def _strings(array: Any) -> Members:
    is_text = schema.is_text(array.type)
    if array.type not in (pa.string(), pa.binary(), pa.large_string()):
        array = array.cast(pa.large_binary())
    _, bounds, data = array.buffers()
    width = np.int32 if array.type in (pa.string(), pa.binary()) else np.int64
    offsets = np.frombuffer(bounds, width)[array.offset :][: len(array) + 1].astype(np.int64)
    return Members.within(data, offsets, Encoding.TEXT if is_text else None)


def _numbers(array: Any) -> Members:
    """Numbers, in any depth of lists. A row that is ragged, or has a null inside, is pickled."""
    bounds, inner = np.arange(len(array) + 1), array  # where each row lies in `inner`
    is_odd, sides = np.zeros(len(array), bool), list[Ints]()
    while schema.is_list(inner.type):
        offsets = _offsets(inner)
        lengths = np.append(np.diff(offsets), 0)
        if sides:
            changes = np.concatenate([[0], (np.diff(lengths) != 0).cumsum()])
            is_odd |= changes[np.maximum(bounds[1:] - 1, bounds[:-1])] != changes[bounds[:-1]]
        if isinstance(inner.type, pa.FixedSizeListType):
            sides.append(np.full(len(array), inner.type.list_size))
        else:
            sides.append(np.where(np.diff(bounds) > 0, lengths[bounds[:-1]], 0))
        bounds, inner = offsets[bounds], schema.stored(inner.values)
        if inner.null_count:
            is_odd |= np.diff(np.concatenate([[0], _nulls(inner).cumsum()])[bounds]) > 0
    dtype = np.dtype(inner.type.to_pandas_dtype())
    if inner.type == pa.bool_():
        inner = inner.cast(pa.uint8())
    bounds = (inner.offset + bounds) * dtype.itemsize
    members = Members.within(inner.buffers()[1], bounds, Numbers(dtype, (-1,) * len(sides)))
    if len(sides) > 1:
        shapes = np.stack(sides, axis=1)
        shapes[(shapes > 0).all(axis=1), 0] = -1
        distinct, members.type = np.unique(shapes, axis=0, return_inverse=True)
        members.types = [Numbers(dtype, tuple(shape)) for shape in distinct.tolist()]
    if not is_odd.any():
        return members
    members.size[is_odd] = MISSING
    return members.filled_from(_pickled(array.filter(is_odd)).spread(is_odd, len(array)))


def _offsets(lists: Any) -> Ints:
    if isinstance(lists.type, pa.FixedSizeListType):
        return np.asarray((lists.offset + np.arange(len(lists) + 1)) * lists.type.list_size)
    return np.asarray(lists.offsets.to_numpy(), np.int64)


def _pickled(array: Any) -> Members:
    pickles = list(map(pickle.dumps, array.to_pylist()))
    bounds = np.array(list(itertools.accumulate(map(len, pickles), initial=0)))
    return Members.within(b"".join(pickles), bounds, Encoding.PICKLE)
