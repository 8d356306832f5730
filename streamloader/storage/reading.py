"""Many reads at once: sorts them by their files' group readers, and has the plainest of those."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from streamloader.runtime.tasks import gather_or_cancel, map_limited, on_thread

from .files import File, GroupReader, MemoryMap
from .settings import Storage

_AT_ONCE = 256
_READS_PER_JOB = 256  # a job that has begun is waited for, even by `close`


async def read_in_groups(
    reads: Sequence[tuple[File, int, memoryview]], in_place: bool
) -> list[MemoryMap | None]:
    """Hands each group reader all of its reads in one call, and gives the maps in their order."""
    groups: dict[GroupReader, list[int]] = defaultdict(list)
    for number, (file, _, _) in enumerate(reads):
        groups[file.group_reader].append(number)
    if len(groups) == 1:
        return await next(iter(groups)).read(reads, in_place)
    results = await gather_or_cancel(
        reader.read([reads[number] for number in numbers], in_place)
        for reader, numbers in groups.items()
    )
    maps: list[MemoryMap | None] = [None] * len(reads)
    for numbers, found in zip(groups.values(), results, strict=True):
        for number, one in zip(numbers, found, strict=True):
            maps[number] = one
    return maps


async def in_short_jobs(read: Callable[[range], None], count: int) -> None:
    """Calls `read` on a thread with the numbers below `count`, some hundreds at a time."""
    for start in range(0, count, _READS_PER_JOB):
        await on_thread(read, range(start, min(start + _READS_PER_JOB, count)))


def reads_at_once(settings: Storage) -> int:
    """The most reads of one group that may each have a task."""
    return settings.connections or _AT_ONCE


@dataclass(frozen=True)
class SeparateReads:
    """The `GroupReader` of files whose reads gain nothing from going together."""

    at_once: int

    async def read(
        self, reads: Sequence[tuple[File, int, memoryview]], in_place: bool
    ) -> list[MemoryMap | None]:
        await map_limited(lambda read: read[0].read_into(read[1], read[2]), reads, self.at_once)
        return [None] * len(reads)

    async def wait_for_room(self) -> None:
        pass
