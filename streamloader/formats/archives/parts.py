"""The parts that a streamed member's content comes in: memory, or bytes that are made on demand."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol


class Deferred(Protocol):
    """Bytes that take no memory until they are asked for."""

    def __len__(self) -> int: ...

    def chunks(self) -> Iterator[memoryview]:
        """All of them, a little at a time. It may block."""


class Stored(Deferred, Protocol):
    """Bytes that have been put aside."""

    def __getitem__(self, stretch: slice) -> "Stored": ...


Part = memoryview | Deferred
PutAside = Callable[[Iterable[Part]], Stored]


def chunks(parts: Iterable[Part]) -> Iterator[memoryview]:
    for part in parts:
        if isinstance(part, memoryview):
            yield part
        else:
            yield from part.chunks()


def joined_parts(parts: Iterable[Part]) -> bytes:
    return b"".join(chunks(parts))
