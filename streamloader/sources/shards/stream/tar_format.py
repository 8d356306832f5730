"""Tars as a format that is streamed: their readers, and the packing of their samples."""

import logging
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from streamloader.formats.archives.tar_stream import Holding
from streamloader.order.hashing import hashed
from streamloader.order.streamed import Piece
from streamloader.runtime.errors import Damage, DataError
from streamloader.samples.projection import FEWER_COLUMNS
from streamloader.samples.table import MISSING, Buffer, Detail, Samples, Selector, lacking
from streamloader.storage.files import File

from .joining import CURE, Joiner
from .reader import ShardFormat, ShardReader
from .shard_bytes import Depth
from .shard_cursor import ShardCursor
from .shard_stream import RETURNED, ShardStream, TarBlock
from .tar_rows import SingleRows, TarRows, copy_members

log = logging.getLogger("streamloader")

MAX_EXTENSIONS = 1024  # without fields, each of which is a column

_APART = f" If its other members lie elsewhere in the shard, {CURE}."


class TarFormat(ShardFormat[TarRows, TarBlock]):
    """The `ShardFormat` of tars. It remembers what it has said of them."""

    noun = "shard"
    how_to_count = "counts= to sl.shards, or store an index: streamloader index URL"

    def __init__(self, files: Sequence[File], selectors: tuple[Selector, ...] | None) -> None:
        self._files, self._selectors = files, selectors
        wanted = {name for selector in selectors or () for name in selector}
        self._wants: Callable[[str], bool] = wanted.__contains__ if selectors else lambda _: True
        self._joiner: Joiner | None = None
        self._extensions: set[str] = set()
        self._told_ignored = self._told_returned = False

    def reader(
        self, piece: Piece, cursor: ShardCursor, skip: bool, depth: Depth, holding: Holding
    ) -> ShardStream:
        file, wants, joiner = self._files[piece.shard], self._wants, self._joiner
        return ShardStream(file, piece, cursor, wants, skip, depth, holding, joiner, in_bulk=True)

    def probe_reader(self, shard: int, skip: bool, holding: Holding | None) -> ShardStream:
        def wants(extension: str) -> bool:
            return holding is not None

        file, piece = self._files[shard], Piece(shard)
        return ShardStream(
            file, piece, ShardCursor(), wants, skip, Depth(), holding, joins=False, in_bulk=True
        )

    def begin(self, first: Sequence[TarRows], is_sequential: bool) -> list[str]:
        # A plain tar is streamed because it is large, and the tar program rarely makes such sets.
        self._joiner = Joiner(self._selectors, looks_ahead=is_sequential)
        return sorted({e for rows in first for n in range(len(rows)) for e in rows.extensions(n)})

    def note(self, reader: ShardReader[TarBlock], block: TarBlock) -> None:
        assert isinstance(reader, ShardStream)
        url = reader.file.url
        if self._selectors is None:
            self._add_columns(url, [e for rows in block.found for e in rows.wanted])
        if reader.returned and not self._told_returned:
            self._told_returned = True
            log.warning(RETURNED, url, reader.returned)
        if reader.ignored and not self._told_ignored:
            self._told_ignored = True
            log.warning("%s has members that belong to no sample: %s.", url, reader.ignored)

    def packed(self, parts: Sequence[TarRows], buffer: Buffer, seed: int) -> Samples:
        selectors = self._selectors or tuple(
            (extension,) for extension in sorted({e for part in parts for e in part.wanted})
        )
        spans, counts = copy_members(parts, selectors, buffer.view), list(map(len, parts))
        samples = Samples.blank(selectors, len(spans))
        samples.offset[:], samples.size[:], samples.buffer[:] = spans[..., 0], spans[..., 1], buffer
        samples.key[:] = [key for part in parts for key in part.keys]
        urls = [self._files[part.shard].url for part in parts]
        samples.url[:] = np.array(urls, object).repeat(counts)
        shards = np.array([part.shard for part in parts], np.int64).repeat(counts)
        numbers = np.array([number for part in parts for number in part.numbers], np.int64)
        samples.seed[:] = hashed(hashed(seed, shards), numbers)
        self._add_details(samples, parts)
        return samples

    def _add_details(self, samples: Samples, parts: Sequence[TarRows]) -> None:
        """Says what samples that lack a member do have, and what is wrong with the bad ones."""
        if self._selectors and not samples.complete:
            extensions = [part.extensions(row) for part in parts for row in range(len(part))]
            for row in np.flatnonzero((samples.size == MISSING).any(axis=1)).tolist():
                samples.detail[row] = lacking(extensions[row], _APART)
        for part, first in zip(parts, accumulate(map(len, parts), initial=0), strict=False):
            for row, one in enumerate(part.samples if isinstance(part, SingleRows) else (), first):
                if one.fault:
                    # One with no members stands in for what a damaged shard's count promised.
                    kind = DataError if one.extensions else Damage
                    samples.detail[row] = Detail(fault=kind(f"{samples.url[row]} {one.fault}."))

    def _add_columns(self, url: str, extensions: list[str]) -> None:
        if len(self._extensions.union(extensions)) > MAX_EXTENSIONS:
            raise DataError(
                f"{url} and its fellows have over {MAX_EXTENSIONS:,} extensions, such as "
                f"{extensions[-1]!r}, which is too many columns. A name is cut at its first dot, "
                f"so keys must have none. {FEWER_COLUMNS}"
            )
        self._extensions.update(extensions)
