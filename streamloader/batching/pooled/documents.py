"""Samples as `Pack` holds them: dicts whose tokens are flat arrays."""

import contextlib
import struct
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamloader.fields import casts
from streamloader.fields.array import Array
from streamloader.formats import npy
from streamloader.samples.member_types import Numbers
from streamloader.samples.table import Detail, Faults, Samples

from .rule import Unusable, value_of

Document = dict[str, Any]

NO_TOKENS = np.empty(0, np.int64)


@dataclass(frozen=True, slots=True, eq=False)
class Documents(Detail):
    """Those that were drawn together. A detail for each would keep the garbage collector busy."""

    dicts: list[Document] = field(default_factory=list)


class Listed(Array):
    """An `Array` that leaves a table's lists as they are, where stages would see npy bytes."""

    @classmethod
    def of(cls, array: Array) -> "Listed":
        return cls(array.extension, dtype=array.dtype, default=array.default)

    def values(self, name: str, samples: Samples) -> tuple[list[Any], Faults]:
        kind = samples.only_type(self.selector)
        if isinstance(kind, Numbers) and kind.shape == (-1,) and samples.complete:
            return [np.frombuffer(items, kind.dtype) for items in samples.stored(self.selector)], {}
        lists = samples.objects(self.selector) if samples.types(self.selector) else {}
        if len(lists) == len(samples):
            return [lists[row] for row in range(len(lists))], {}
        values, faults = super().values(name, samples)
        return [lists.get(row, value) for row, value in enumerate(values)], faults


@dataclass(frozen=True)
class Tokens:
    """Reads one of the values that are packed."""

    name: str
    field: Array | None  # if it is one
    takes_floats: bool

    def read(self, documents: list[Document]) -> tuple[list[NDArray[Any]], dict[int, Unusable]]:
        """Each one's array, and by row what is wrong with some."""
        arrays, problems = [], {}
        for row, document in enumerate(documents):
            try:
                arrays.append(self._array(value_of(document, self.name)))
            except Unusable as problem:
                arrays.append(NO_TOKENS)
                problems[row] = problem
        if self.field and self.field.dtype:
            problems |= self._misfits(arrays, np.dtype(self.field.dtype))
        return arrays, problems

    def _array(self, value: Any) -> NDArray[Any]:
        field = self.field
        try:
            if field and isinstance(value, bytes):
                array = npy.load(value)
            elif field and value is None:
                return self._checked(np.asarray(field.default, field.dtype), value)
            else:
                array = np.asarray(value) if self.takes_floats else _of_integers(value)
            if field and field.region:
                npy.Header(array.dtype, array.shape).part(field.region)
                array = array[tuple(slice(*bounds) for bounds in field.region)]
        except npy.BadArray as error:
            raise Unusable(f"its {self.name!r} {error}") from None
        except (TypeError, ValueError):
            array = np.asarray(None)
        is_usual = array.ndim == 1 and array.dtype.kind in "iu"
        return array if is_usual else self._checked(array, value)

    def _checked(self, array: NDArray[Any], value: Any) -> NDArray[Any]:
        if array.shape == (0,):
            return NO_TOKENS
        if self.field and self.field.dtype and array.dtype.kind == "f":
            if problem := self._misfit(array, np.dtype(self.field.dtype)):
                raise problem
            array = array.astype(self.field.dtype)
        if array.ndim == 1 and array.dtype.kind in ("biuf" if self.takes_floats else "iu"):
            return array
        found = f"{array.dtype} of shape {array.shape}" if array.ndim else type(value).__name__
        raise Unusable(
            f"Pack needs {self.name!r} to be a flat list or array of "
            f"{'numbers' if self.takes_floats else 'integers'}, not {found}. Read it with "
            "sl.Array, or tokenize it in a Map"
        )

    def _misfits(self, arrays: list[NDArray[Any]], dtype: np.dtype[Any]) -> dict[int, Unusable]:
        """Arrays of one type are first tried as one, which is far quicker."""
        problems: dict[int, Unusable | None] = {}
        for stored in {array.dtype for array in arrays}:
            if casts.may_not_fit(stored, dtype):
                alike = {row: array for row, array in enumerate(arrays) if array.dtype == stored}
                if self._misfit(np.concatenate(list(alike.values())), dtype):
                    problems |= {row: self._misfit(array, dtype) for row, array in alike.items()}
        return {row: problem for row, problem in problems.items() if problem}

    def _misfit(self, array: NDArray[Any], dtype: np.dtype[Any]) -> Unusable | None:
        if (bad := casts.misfit(array, dtype)) is None:
            return None
        return Unusable(f"its {self.name!r} has {bad}, which {dtype} cannot hold")


def _of_integers(value: Any) -> NDArray[Any]:
    """numpy takes several times as long over a list, since it must first find the type."""
    if isinstance(value, list):
        with contextlib.suppress(struct.error):
            return np.frombuffer(struct.pack(f"{len(value)}q", *value), np.int64)
    return np.asarray(value)
