"""Batches as tuples, for `to_tuple`."""

from collections.abc import Mapping, Sequence
from typing import Any, Self


def as_tuple(batch: Mapping[str, Any], names: Sequence[str]) -> tuple[Any, ...]:
    try:
        return tuple([batch[name] for name in names])
    except KeyError as missing:
        raise ValueError(
            f"to_tuple names {missing}, but the columns are {', '.join(map(repr, batch))}."
        ) from None


class Tuples:
    """A loop over a loader, for `for` or `async for`, that gives the named columns."""

    def __init__(self, loop: Any, names: Sequence[str]) -> None:
        self._loop, self._names = loop, names

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> tuple[Any, ...]:
        return as_tuple(next(self._loop), self._names)

    async def __anext__(self) -> tuple[Any, ...]:
        return as_tuple(await anext(self._loop), self._names)
