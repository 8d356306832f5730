"""The seam between sources and everything after them: encoded samples, as a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import DataError
from .order.hashing import Hashes, Ints

Objects = NDArray[np.object_]

# The extensions that a field accepts, in order of preference.
Selector = tuple[str, ...]

MISSING = -1

_ARRAYS = ("buffer", "offset", "size", "key", "url", "note", "seed")


@dataclass(frozen=True, slots=True)
class Buffer:
    """Memory that is neither reused nor unmapped while `view`, or a slice of it, is alive."""

    view: memoryview
    address: int


@dataclass(frozen=True)
class Samples:
    """One row a sample. `offset` and `size` have a column for each of `selectors`."""

    selectors: tuple[Selector, ...]
    buffer: Objects  # of Buffer
    offset: Ints
    size: Ints  # MISSING where the sample has no such member
    key: Objects  # of bytes
    url: Objects
    note: Objects  # where a member is missing, a sentence on what the sample does have
    seed: Hashes

    @classmethod
    def blank(cls, selectors: tuple[Selector, ...], count: int) -> "Samples":
        shape = count, len(selectors)
        buffer, key, url, note = (np.empty(count, object) for _ in range(4))
        offset, size = np.zeros(shape, np.int64), np.full(shape, MISSING, np.int64)
        return cls(selectors, buffer, offset, size, key, url, note, np.zeros(count, np.uint64))

    @classmethod
    def joined(cls, parts: Sequence["Samples"]) -> "Samples":
        if len(parts) == 1:
            return parts[0]
        selectors = tuple(dict.fromkeys(s for part in parts for s in part.selectors))
        parts = [part.widened(selectors) for part in parts]
        return cls(selectors, *(np.concatenate([getattr(p, a) for p in parts]) for a in _ARRAYS))

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Samples":
        return Samples(self.selectors, *(getattr(self, name)[rows] for name in _ARRAYS))

    def __setitem__(self, rows: slice | NDArray[Any], other: "Samples") -> None:
        other = other.widened(self.selectors)
        for name in _ARRAYS:
            getattr(self, name)[rows] = getattr(other, name)

    def widened(self, selectors: tuple[Selector, ...]) -> "Samples":
        """The same samples under `selectors`, which include their own."""
        if selectors == self.selectors:
            return self
        wide = Samples.blank(selectors, len(self))
        columns = [selectors.index(selector) for selector in self.selectors]
        wide.offset[:, columns], wide.size[:, columns] = self.offset, self.size
        return replace(self, selectors=selectors, offset=wide.offset, size=wide.size)

    def column(self, selector: Selector) -> tuple[Ints, Ints]:
        """The offsets and sizes of one member of every sample."""
        column = self.selectors.index(selector)
        return self.offset[:, column], self.size[:, column]

    def contents(self, selector: Selector) -> list[bytes]:
        """Copies of one member of every sample; empty where it is missing."""
        offset, size = self.column(selector)
        ends = offset + np.maximum(size, 0)
        rows = zip(self.buffer.tolist(), offset.tolist(), ends.tolist(), strict=True)
        return [buffer.view[start:end].tobytes() for buffer, start, end in rows]

    def keys(self) -> list[str]:
        joined: bytes = b"\0".join(self.key.tolist())
        return joined.decode(errors="surrogateescape").split("\0")

    def error(self, row: int, problem: str) -> DataError:
        key = self.key[row].decode(errors="replace")
        return DataError(f"{self.url[row]}, sample {key!r}: {problem}")


def note_on(extensions: Sequence[str]) -> str:
    return f"It has {', '.join(map(repr, sorted(extensions)[:20]))}."
