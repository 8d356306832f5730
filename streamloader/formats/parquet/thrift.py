"""Thrift's compact protocol, for the few parts of Parquet's metadata that pyarrow does not show."""

from typing import Any

try:
    from . import _thrift

    IS_COMPILED = True
except ImportError:  # see setup.py
    IS_COMPILED = False

Bytes = bytes | bytearray | memoryview
# The fields to keep, by number. Each has those to keep of its own struct or structs, if any.
Wanted = dict[int, "Wanted"]

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_LONG_LIST = 15
_LONGEST_VARINT = 10
_NOTHING: Wanted = {}


class BadParquet(ValueError):
    """A file, or a part of one, that cannot be read. The message follows its name."""


def varint(data: Bytes, at: int) -> tuple[int, int]:
    """The unsigned number at `at`, and where it ends."""
    value = 0
    for count, byte in enumerate(data[at : at + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise BadParquet("has a number with no end")


def read_struct(data: Bytes, at: int, wanted: Wanted) -> tuple[dict[int, Any], int]:
    """The `wanted` fields of the struct at `at`, and where it ends. Strings are passed over."""
    try:
        return (_thrift.read_struct if IS_COMPILED else _struct)(data, at, wanted)
    except (IndexError, RecursionError):
        raise BadParquet("has metadata with no end") from None


def _struct(data: Bytes, at: int, wanted: Wanted) -> tuple[dict[int, Any], int]:
    fields: dict[int, Any] = {}
    number = 0
    while head := data[at]:
        kind, at = head & 15, at + 1
        if head > 15:
            number += head >> 4
        else:
            number, at = _value(data, at, _I16, _NOTHING)
        if kind in (_TRUE, _FALSE):
            value = kind == _TRUE
        else:
            value, at = _value(data, at, kind, wanted.get(number, _NOTHING))
        if number in wanted:
            fields[number] = value
    return fields, at + 1


def _value(data: Bytes, at: int, kind: int, wanted: Wanted) -> tuple[Any, int]:
    if _I16 <= kind <= _I64:
        value, at = (data[at], at + 1) if data[at] < 0x80 else varint(data, at)
        return (value >> 1) ^ -(value & 1), at
    if kind == _STRUCT:
        return _struct(data, at, wanted)
    if kind == _BINARY:
        size, at = varint(data, at)
        return None, at + size
    if kind in (_LIST, _SET):
        count, kind, at = data[at] >> 4, data[at] & 15, at + 1
        if count == _LONG_LIST:
            count, at = varint(data, at)
        items = []
        for _ in range(min(count, len(data))):
            item, at = _value(data, at, kind, wanted)
            items.append(item)
        return items, at
    if kind in (_TRUE, _FALSE, _BYTE, _DOUBLE):
        return None, at + (8 if kind == _DOUBLE else 1)
    raise BadParquet("has metadata of an unknown type")
