"""Finds the column chunks on whose metadata pyarrow would abort the process, and not raise."""

from typing import Any, NamedTuple

import numpy as np

from .thrift import BadParquet, Bytes, Wanted, read_struct

try:
    from . import _vetting

    IS_COMPILED = True
except ImportError:  # see setup.py
    IS_COMPILED = False

ENCRYPTED = "is encrypted. Write it again without encryption"

# Fields of FileMetaData, RowGroup, ColumnChunk, ColumnMetaData and SizeStatistics.
_ROW_GROUPS, _COLUMNS = 4, 1
_METADATA, _ENCRYPTION = 3, 8
_TYPE, _CODEC, _SIZES = 1, 4, 16
_VALUE_BYTES, _REPETITIONS, _DEFINITIONS = 1, 2, 3
_OF_SIZES: Wanted = {_VALUE_BYTES: {}, _REPETITIONS: {}, _DEFINITIONS: {}}
_OF_CHUNK: Wanted = {_METADATA: {_TYPE: {}, _CODEC: {}, _SIZES: _OF_SIZES}, _ENCRYPTION: {}}

_CODECS = range(8)
_TYPES = ["BOOLEAN", "INT32", "INT64", "INT96", "FLOAT", "DOUBLE", "BYTE_ARRAY"]
_TYPE_NUMBERS = {name: number for number, name in enumerate([*_TYPES, "FIXED_LEN_BYTE_ARRAY"])}


class _Leaf(NamedTuple):
    """What the schema says of a column: its type's number, and how many levels it has."""

    type: int
    repetitions: int
    definitions: int


def vet_chunks(metadata: Any, footer: Bytes) -> None:
    """Raises `BadParquet` unless every chunk of a parsed `footer` may be asked about."""
    leaves = [
        _Leaf(
            _TYPE_NUMBERS.get(c.physical_type, -1),
            c.max_repetition_level + 1,
            c.max_definition_level + 1,
        )
        for c in map(metadata.schema.column, range(metadata.num_columns))
    ]
    if IS_COMPILED and _vetting.passes(footer, np.array(leaves, np.int64)):
        return
    try:
        groups = read_struct(footer, 0, {_ROW_GROUPS: {_COLUMNS: _OF_CHUNK}})[0][_ROW_GROUPS]
        pairs = (pair for group in groups for pair in zip(group[_COLUMNS], leaves, strict=False))
        odd = next((chunk for chunk, leaf in pairs if not _is_sound(chunk, leaf)), None)
    except (BadParquet, LookupError, TypeError, AttributeError):
        odd = {}
    if odd and _ENCRYPTION in odd:
        raise BadParquet(ENCRYPTED)
    if odd is not None:
        raise BadParquet("has a damaged footer (a column chunk makes no sense). Copy it again")


def _is_sound(chunk: dict[int, Any], leaf: _Leaf) -> bool:
    if _ENCRYPTION in chunk:
        return False
    stated = chunk[_METADATA]
    sizes = stated.get(_SIZES, {})
    return (
        stated[_TYPE] == leaf.type
        and stated[_CODEC] in _CODECS
        and (_VALUE_BYTES not in sizes or leaf.type == _TYPE_NUMBERS["BYTE_ARRAY"])
        and len(sizes.get(_REPETITIONS, ())) in (0, leaf.repetitions)
        and len(sizes.get(_DEFINITIONS, ())) in (0, leaf.definitions)
    )
