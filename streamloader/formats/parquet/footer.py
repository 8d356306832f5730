"""Finds a file's footer, has pyarrow parse it, and sums it up."""

import hashlib
import sys
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from . import chunks
from .schema import FEATURES, leaf_count
from .summary import Summary
from .thrift import BadParquet
from .vetting import ENCRYPTED, vet_chunks

MAGIC = b"PAR1"
TRAILER_BYTES = 8  # the footer's length, and the magic
# What pyarrow raises for bad bytes.
ARROW_ERRORS = (pa.ArrowException, OSError, ValueError, OverflowError)

_MAX_FOOTER_BYTES = 2**30
_MAX_BYTES = 2**44  # of a leaf, whatever a footer says
_MAX_GROUP_ROWS = 2**31 - 1
_MEASURED_GROUPS = 8
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8}


def footer_size(tail: bytes, file_size: int) -> int:
    """The length of the footer of a file that ends in `tail`, with its trailer."""
    if tail.endswith(b"PARE"):
        raise BadParquet(ENCRYPTED)
    if tail.startswith(b"version https://git-lfs"):
        raise BadParquet("is a Git LFS pointer, and not the data. Run git lfs pull")
    size = int.from_bytes(tail[-TRAILER_BYTES:-4], "little") + TRAILER_BYTES
    if not tail.endswith(MAGIC) or size > min(file_size - len(MAGIC), _MAX_FOOTER_BYTES):
        raise BadParquet(
            "does not end in a Parquet footer: it is cut short, or of another format. Copy it again"
        )
    return size


def parse(footer: bytes) -> Any:
    """pyarrow's `FileMetaData` of a footer with its trailer."""
    try:
        return pq.read_metadata(pa.BufferReader(MAGIC + footer))
    except ARROW_ERRORS as error:
        raise _damaged(error) from None


def digest(footer: bytes) -> str:
    return hashlib.sha256(footer).hexdigest()[:32]


class Schemas:
    """Gives the files' schemas as a summary has them. Most are that of the file before."""

    def __init__(self) -> None:
        self._latest: tuple[Any, str] | None = None

    def of(self, metadata: Any) -> str:
        # pyarrow's own comparison looks only at the leaves. The first line has an address.
        stated = str(metadata.schema).partition("\n")[2], metadata.metadata
        if (latest := self._latest) and latest[0] == stated:
            return latest[1]
        schema = metadata.schema.to_arrow_schema()
        if leaf_count(pa.struct(list(schema))) != max(metadata.num_columns, 1):
            raise ValueError("its schema has other columns than its row groups")
        features = (metadata.metadata or {}).get(FEATURES)
        schema = schema.with_metadata({FEATURES: features} if features else {})
        self._latest = stated, (text := sys.intern(schema.serialize().to_pybytes().hex()))
        return text


def summarise(footer: bytes, schemas: Schemas) -> tuple[Any, Summary]:
    """What `parse` gives, and all of the summary but its `runs` and `footer`."""
    metadata = parse(footer)
    vet_chunks(metadata, footer)
    try:
        schema = schemas.of(metadata)
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        rows = [group.num_rows for group in groups]
        if not all(0 <= count <= _MAX_GROUP_ROWS for count in rows):
            raise ValueError(f"a row group's count is not within 0 and {_MAX_GROUP_ROWS:,}")
        filled = [group for group in groups if group.num_rows]
        leaf_bytes = _leaf_bytes(filled, metadata.num_columns)
        weights = [group.total_byte_size for group in groups]
        largest = max(filled, key=lambda group: group.total_byte_size, default=None)
        decoders = chunks.decoder_bytes(metadata, footer, largest) if filled else leaf_bytes
        media = _media(metadata.schema, filled, leaf_bytes)
    except (*ARROW_ERRORS, IndexError) as error:
        raise _damaged(error) from None
    return metadata, Summary(
        digest=digest(footer),
        footer_size=len(footer),
        schema=schema,
        rows=np.array(rows, np.int64),
        weights=np.array(weights if min(weights, default=0) > 0 else rows, np.int64),
        leaf_bytes=_bounded(leaf_bytes),
        decoders=_bounded(decoders),
        media=media,
        depth=0 if media is None else metadata.schema.column(media).max_definition_level,
    )


def reason(error: Exception) -> str:
    """pyarrow's words, on one short line."""
    return " ".join(str(error).split())[:160].rstrip(".")


def _damaged(error: Exception) -> BadParquet:
    return BadParquet(f"has a damaged footer ({reason(error)}). Copy it again")


def _bounded(sizes: list[int]) -> Any:
    return np.array([min(max(size, 0), _MAX_BYTES) for size in sizes], np.int64)


def _leaf_bytes(groups: list[Any], leaves: int) -> list[int]:
    """The decoded size of each leaf, going by a few row groups, since there may be thousands."""
    measured = groups[:: len(groups) // _MEASURED_GROUPS + 1]
    rows, measured_rows = (sum(group.num_rows for group in some) for some in (groups, measured))
    sizes = [0] * leaves
    for group in measured:
        for leaf in range(leaves):
            chunk = group.column(leaf)
            width = _WIDTHS.get(chunk.physical_type)
            sizes[leaf] += chunk.num_values * width if width else chunk.total_uncompressed_size
    return [size * rows // max(measured_rows, 1) for size in sizes]


def _media(schema: Any, groups: list[Any], leaf_bytes: list[int]) -> int | None:
    if not groups or 2 * max(leaf_bytes, default=0) <= sum(leaf_bytes):
        return None
    column = schema.column(leaf := leaf_bytes.index(max(leaf_bytes)))
    is_binary = column.physical_type == "BYTE_ARRAY" and column.logical_type.type == "NONE"
    is_plain = all(
        chunk.compression == "UNCOMPRESSED"
        and chunk.has_offset_index
        and set(chunk.encodings) <= {"PLAIN", "RLE"}
        and not chunk.has_dictionary_page
        for chunk in (group.column(leaf) for group in groups)
    )
    return leaf if is_binary and is_plain and not column.max_repetition_level else None
