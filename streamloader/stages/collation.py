"""Makes a column of the values that a `Map` gave the samples of one batch.

A column's kind follows from the type of a value alone, never from which samples share its batch.
"""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamloader.fields.field import Field

log = logging.getLogger("streamloader")

_NUMBERS = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


def is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack__")


def collated(name: str, column: list[Any], sample: Callable[[int], str]) -> Any:
    """A column with numbers or arrays stacked, or else the list. `sample` names a row."""
    types = set(map(type, column))
    if not any(map(_is_numeric, types)):
        return column
    if len(types) == 1 and (dtype := _NUMBERS.get(type(column[0]))):
        try:
            return np.array(column, dtype)
        except OverflowError:
            pass  # told below, with the sample
    arrays: list[Any] = []
    for row, value in enumerate(column):
        try:
            arrays.append(_as_array(value) if _is_numeric(type(value)) else value)
        except OverflowError:
            raise ValueError(
                f"Map gave {name!r} an int that does not fit int64 ({sample(row)}). Return "
                "numpy.uint64(value), or text, for every sample."
            ) from None
        if _form(arrays[row]) != _form(arrays[0]):
            raise ValueError(
                f"Map's {name!r} cannot be stacked: it is {_described(arrays[0])} in {sample(0)}, "
                f"and {_described(arrays[row])} in {sample(row)}. Give every sample the same dtype "
                "and shape. Or wrap each value in a list, as [value], and the column is a list."
            )
    return np.stack(arrays)


class KindWatch:
    """Warns of a column that differs between whole batches, which no single batch can show.

    It is no error, since a resumed loader might not meet both kinds and would then go on.
    """

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._ignored = {name for name, field in fields.items() if field.stays_encoded}
        self._kinds: dict[str, str] = {}

    def watch(self, batch: Mapping[str, Any]) -> None:
        for name in batch.keys() - self._ignored:
            column = batch[name]
            kind = f"an array of {_dtype(column)}" if isinstance(column, np.ndarray) else "a list"
            if (usual := self._kinds.setdefault(name, kind)) != kind:
                self._ignored.add(name)
                log.warning(
                    "Column %r is %s in one batch and %s in another. Make Map give it the same "
                    "type in every sample.",
                    name,
                    usual,
                    kind,
                )


def _is_numeric(kind: type) -> bool:
    return issubclass(kind, (*_NUMBERS, np.number, np.bool_)) or is_array(kind)


def _as_array(value: Any) -> Any:
    is_int = isinstance(value, int) and not isinstance(value, bool)
    return np.asarray(value, np.int64 if is_int else None)


def _dtype(array: Any) -> str:
    return {"U": "str", "S": "bytes"}.get(array.dtype.kind) or str(array.dtype.type.__name__)


def _form(value: Any) -> tuple[Any, ...] | None:
    if not isinstance(value, np.ndarray):
        return None
    kind = value.dtype.kind
    return kind, 0 if kind in "SU" else value.dtype.itemsize, value.shape


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype.name} of shape {value.shape}" if value.ndim else value.dtype.name
    return "None or missing" if value is None else f"a {type(value).__name__}"
