"""A dataset's keys, in runs that are read one by one and without fetching any sample."""

import functools
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamloader.order.hashing import Ints
from streamloader.runtime.tasks import on_thread
from streamloader.storage.files import File

from .whole_files import numbered_keys

RUN_SAMPLES = 2**15  # whole pages of an index

Keys = NDArray[np.bytes_]


class KeyRun(NamedTuple):
    """Consecutive samples, and how to learn their keys."""

    start: int
    stop: int
    urls: Callable[[], Sequence[str]]  # one for them all, or one for each
    keys: Callable[[], Awaitable[Keys]]


def runs_in_files(
    files: Sequence[File], firsts: Ints, keys: Callable[[int, int, int], Awaitable[Keys]]
) -> Iterator[KeyRun]:
    """The runs of files whose samples begin at the numbers `firsts`, which end with their count.

    Args:
        keys: Takes a file's number, and a start and a stop among its own samples.
    """
    for number, file in enumerate(files):
        first, urls = int(firsts[number]), [file.url]
        for start, stop in cuts(int(firsts[number + 1]) - first):
            read = functools.partial(keys, number, start, stop)
            yield KeyRun(first + start, first + stop, urls.copy, read)


def numbered_runs(files: Sequence[File], firsts: Ints, stems: Sequence[bytes]) -> Iterator[KeyRun]:
    """`runs_in_files`, for the keys that `numbered_keys` gives."""

    async def keys(number: int, start: int, stop: int) -> Keys:
        rows = np.arange(start, stop)
        return await on_thread(numbered_keys, stems, np.full_like(rows, number), rows)

    return runs_in_files(files, firsts, keys)


def counting_runs(count: int) -> Iterator[KeyRun]:
    """The runs of samples that lie in no file, and whose keys are their numbers."""

    async def keys(start: int, stop: int) -> Keys:
        return await on_thread(np.arange(start, stop).astype, f"S{len(str(stop))}")

    for start, stop in cuts(count):
        yield KeyRun(start, stop, lambda: [""], functools.partial(keys, start, stop))


def cuts(count: int) -> Iterable[tuple[int, int]]:
    """The start and the stop of each run of so many samples."""
    return ((at, min(at + RUN_SAMPLES, count)) for at in range(0, count, RUN_SAMPLES))
