"""What a footer tells of a column chunk: where it lies, and what decoding it takes."""

from collections.abc import Sequence
from typing import Any

from .thrift import BadParquet, Bytes, Wanted, read_struct
from .unpacking import CODEC_BYTES

_LONG_VALUE_BYTES = 32
_SIMPLE_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE"}
_UNCOUNTED_BYTES = 2**22  # of a chunk that is taken for one page, since counting takes time
_LONGEST_PAGE = 2**27  # that writers make unless they are told to
_LOCATION_BYTES = 20  # at most, for each page in an offset index

# Fields of FileMetaData, RowGroup, ColumnChunk, ColumnMetaData and PageEncodingStats.
_ROW_GROUPS, _COLUMNS, _METADATA, _INDEX_LENGTH, _ENCODING_STATS, _COUNT = 4, 1, 3, 5, 13, 3
_PAGE_COUNTS: Wanted = {_COLUMNS: {_METADATA: {_ENCODING_STATS: {_COUNT: {}}}, _INDEX_LENGTH: {}}}


def span(chunk: Any) -> tuple[int, int]:
    """Its offset and size, as pyarrow will read it."""
    start, dictionary = chunk.data_page_offset, chunk.dictionary_page_offset
    if chunk.has_dictionary_page and 0 < dictionary < start:
        start = dictionary
    return start, chunk.total_compressed_size


def spans(group: Any, leaves: Sequence[int], file_size: int) -> list[tuple[int, int]]:
    """Those of some leaves. One that lies outside the file is left out, and so fails to decode."""
    every = map(span, map(group.column, leaves))
    return [(offset, size) for offset, size in every if 0 < offset < offset + size <= file_size]


def dictionary_bytes(chunk: Any) -> int:
    """About how large its dictionary is, once decompressed."""
    start, size = span(chunk)
    return int((chunk.data_page_offset - start) * chunk.total_uncompressed_size // max(size, 1))


def has_long_values(chunk: Any, levels: Any) -> bool:
    """Whether it is of byte arrays that can be read in parts of a page, and are worth it."""
    if chunk.physical_type != "BYTE_ARRAY" or levels.max_repetition_level:
        return False
    encodings = set(chunk.encodings)
    if "RLE" in encodings or not levels.max_definition_level:
        encodings.discard("BIT_PACKED")  # which Java's writer names for the levels that it lacks
    is_long = chunk.total_uncompressed_size >= _LONG_VALUE_BYTES * chunk.num_values
    return is_long and chunk.compression in CODEC_BYTES and encodings <= _SIMPLE_ENCODINGS


def decoder_bytes(metadata: Any, footer: Bytes, group: Any) -> list[int]:
    """For each leaf, what its decoder holds between two steps through a row group."""
    sizes, page_bytes = [], None
    for leaf in range(metadata.num_columns):
        chunk = group.column(leaf)
        if has_long_values(chunk, metadata.schema.column(leaf)):
            value = chunk.total_uncompressed_size // max(chunk.num_values, 1)
            sizes.append(CODEC_BYTES[chunk.compression] + value)
            continue
        dictionary = dictionary_bytes(chunk)
        page = chunk.total_uncompressed_size - dictionary
        if page > _UNCOUNTED_BYTES:
            page_bytes = page_bytes or _page_bytes(metadata, footer)
            page = min(page, page_bytes[leaf] or page, _LONGEST_PAGE)
        sizes.append(2 * (dictionary + page))  # pyarrow has each both as stored and as decoded
    return sizes


def _page_bytes(metadata: Any, footer: Bytes) -> list[int]:
    """Of a usual page of each leaf, going by the first row group. It is 0 if that does not tell."""
    first = metadata.row_group(0)
    try:
        stated = read_struct(footer, 0, {_ROW_GROUPS: _PAGE_COUNTS})[0][_ROW_GROUPS][0][_COLUMNS]
        counts = list(map(_page_count, stated))
    except (BadParquet, LookupError, TypeError):
        counts = [0] * first.num_columns
    return [
        first.column(leaf).total_uncompressed_size // count if count > 1 else 0
        for leaf, count in enumerate(counts)
    ]


def _page_count(chunk: dict[int, Any]) -> int:
    counted = sum(kind[_COUNT] for kind in chunk[_METADATA].get(_ENCODING_STATS, ()))
    return int(counted or chunk.get(_INDEX_LENGTH, 0) // _LOCATION_BYTES)
