"""A batch as the structs of streamloader.h, with the memory that they point to."""

import ctypes
import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamloader.devices.columns import copy_to, record_stream
from streamloader.fields.field import Field

_HOST = -1


class _Array(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("dtype", ctypes.c_char_p),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("ndim", ctypes.c_int),
        ("device", ctypes.c_int),
    )


class _Output(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("array", _Array), ("list", ctypes.POINTER(_Array)))


class _Batch(ctypes.Structure):
    _fields_ = (("count", ctypes.c_size_t), ("outputs", ctypes.POINTER(_Output)))


class Batch:
    """A batch's struct, and the columns that it points into."""

    def __init__(self, columns: Mapping[str, Any], fields: Mapping[str, Field]) -> None:
        self._columns: dict[bytes, Any] = {}
        outputs = []
        for name, column in columns.items():
            label = os.fsencode(name)
            if isinstance(column, list | tuple):
                is_json = name in fields and fields[name].holds_json
                column = [_entry(name, value, is_json) for value in column]
                whole = _Array(None, 0, b"list", _c_array(ctypes.c_int64, [len(column)]), 1, _HOST)
                outputs.append(_Output(label, whole, _c_array(_Array, list(map(_array, column)))))
            else:
                column = _dense(name, column)
                outputs.append(_Output(label, _array(column), None))
            self._columns[label] = column
        self.struct = _Batch(len(outputs), _c_array(_Output, outputs))

    def copy(
        self, name: bytes | None, to: int, size: int, device: int, stream: int, non_blocking: bool
    ) -> None:
        column = self._column(name)
        if isinstance(column, list):
            raise ValueError("That output is a list. Use sl_copy_samples.")
        copy_to(column, _destination(column, to, size, device), stream, non_blocking)

    def copy_samples(
        self,
        name: bytes | None,
        targets: Sequence[tuple[int, int]],
        device: int,
        stream: int,
        non_blocking: bool,
    ) -> None:
        column = self._column(name)
        if len(column) != len(targets):
            raise ValueError(f"The output has {len(column)} samples, not {len(targets)}.")
        if not isinstance(column, list):
            column = [column[row, ...] for row in range(len(column))]
        pairs = [(s, target) for s, target in zip(column, targets, strict=True) if s is not None]
        destinations = [_destination(sample, *target, device) for sample, target in pairs]
        copy_to([sample for sample, _ in pairs], destinations, stream, non_blocking)

    def record_stream(self, stream: int) -> None:
        for column in self._columns.values():
            record_stream(column, stream)

    def _column(self, name: bytes | None) -> Any:
        if name is None or name not in self._columns:
            known = ", ".join(map(os.fsdecode, self._columns))
            raise ValueError(f"The batch has no output {os.fsdecode(name or '')!r}, only {known}.")
        return self._columns[name]


def _is_on_gpu(value: Any) -> bool:
    return "cupy" in sys.modules and isinstance(value, sys.modules["cupy"].ndarray)


def _dense(name: str, column: Any) -> Any:
    if _is_on_gpu(column):
        if not column.flags.c_contiguous:
            raise ValueError(f"Column {name!r} is not in C order. Have its stage make it so.")
        return column
    if hasattr(column, "__array__") or isinstance(column, int | float):
        array = np.asarray(column)
        if array.dtype.kind not in "OSU":
            return np.require(array, array.dtype.newbyteorder("="), "C")
    raise TypeError(
        f"Column {name!r} is a {type(column).__name__}, and C needs an array or a list."
    )


def _entry(name: str, value: Any, is_json: bool) -> Any:
    """An array, or None. Python keeps a NUL after the last of any `bytes`, which C is promised."""
    if _is_on_gpu(value) or isinstance(value, np.ndarray | np.number):
        return _dense(name, value)
    if value is None and not is_json:
        return None
    if not isinstance(value, bytes):
        try:
            text = value if isinstance(value, str) and not is_json else json.dumps(value)
        except (TypeError, ValueError) as error:
            raise TypeError(f"Column {name!r} holds a value that C cannot have: {error}.") from None
        value = text.encode(errors="surrogateescape")
    return np.frombuffer(value, np.uint8)


def _array(array: Any) -> _Array:
    if array is None:
        return _Array(None, 0, b"uint8", _c_array(ctypes.c_int64, [0]), 1, _HOST)
    data, device = (
        (array.data.ptr, array.device.id) if _is_on_gpu(array) else (array.ctypes.data, _HOST)
    )
    shape = _c_array(ctypes.c_int64, array.shape)
    return _Array(data, array.nbytes, array.dtype.name.encode(), shape, array.ndim, device)


def _c_array(kind: Any, items: Sequence[Any]) -> Any:
    return (kind * len(items))(*items)


def _destination(like: Any, address: int, size: int, device: int) -> Any:
    """The caller's memory, as an array of the same shape and type as `like`."""
    if size < like.nbytes:
        raise ValueError(f"The copy takes {like.nbytes} bytes, and the destination has {size}.")
    if not like.nbytes:
        return np.empty(like.shape, like.dtype)
    if not address:
        raise ValueError("The destination is NULL.")
    if device == _HOST:
        memory = (ctypes.c_char * like.nbytes).from_address(address)
        return np.frombuffer(memoryview(memory), like.dtype).reshape(like.shape)
    from streamloader.gpu.output.arrays import foreign_view

    return foreign_view(address, like.shape, like.dtype, device)
