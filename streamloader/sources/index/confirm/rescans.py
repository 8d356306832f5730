"""Scans a shard again where its headers and its index disagree, to tell which is at fault."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from streamloader.formats.index import Span
from streamloader.runtime.errors import DataError
from streamloader.runtime.tasks import on_thread
from streamloader.sources.index.scan import NotIndexable, scan
from streamloader.sources.index.shard_index import ShardIndex
from streamloader.storage.files import File

log = logging.getLogger("streamloader")

_AT_ONCE = 4
_ZEROED = "has zeros in place of samples, as an unfinished download does. Copy it again"

_Members = dict[tuple[Span, str, bytes], int]  # by span, extension and key: the sample's number


class Rescans:
    """The verdicts on one dataset's shards, each reached at most once.

    Args:
        stale: Gives the error for a shard that has changed since it was indexed.
        nameless: The shards whose indexes have no keys of their own.
    """

    def __init__(
        self,
        files: Sequence[File],
        open_index: Callable[[int], Awaitable[ShardIndex]],
        stale: Callable[[int, str], DataError],
        nameless: set[int],
    ) -> None:
        self._files, self._open_index, self._stale = files, open_index, stale
        self.nameless = nameless
        self._verdicts: dict[int, str | None] = {}  # None for a shard that has changed
        self._locks: dict[int, asyncio.Lock] = {}
        self._advised = False
        self._scans = asyncio.Semaphore(_AT_ONCE)

    async def damage(self, number: int) -> str:
        """What has damaged a shard; nothing if its index is right after all. Raises if stale."""
        async with self._locks.setdefault(number, asyncio.Lock()):
            if number not in self._verdicts:
                async with self._scans:
                    self._verdicts[number] = await self._judge(number)
        if (verdict := self._verdicts[number]) is None:
            raise self._stale(number, "its members' headers differ")
        return verdict

    async def _judge(self, number: int) -> str | None:
        shard, old = self._files[number], await self._open_index(number)
        log.info("Scanning %s, since some of its headers do not confirm its index.", shard.url)
        try:
            content = await scan(shard, lambda _: None)
        except NotIndexable:
            return None
        new = ShardIndex(content, content, shard.url)
        if new.summary.digest == old.summary.digest and new.summary.version == 1:
            return ""
        listed, found = [await _members(one, number not in self.nameless) for one in (old, new)]
        if not found.keys() <= listed.keys():
            return None
        if new.summary.broken_at is not None:
            return new.summary.faults[-1]
        if len(found) < len(listed):
            return new.summary.faults[-1] if new.summary.faults else _ZEROED
        if found != listed:
            return None
        if new.summary.version > old.summary.version and not (new.summary.faults or self._advised):
            self._advised = True
            log.warning(
                "%s was scanned again, since its index does not mark its hard links. To spare "
                "that, run: streamloader index URL",
                shard.url,
            )
        return ""


async def _members(index: ShardIndex, has_names: bool) -> _Members:
    members: _Members = {}
    extensions, count = index.summary.extensions, 0
    for number in range(len(index.summary.page_ends)):
        page = await index.page(number)
        samples: list[tuple[bytes, dict[str, Span]]]
        samples = await on_thread(list, page.samples(extensions), abandon=True)
        for key, spans in samples:
            # DALI's index also lists hidden files, whose keys have no name of their own.
            if key.rpartition(b"/")[2]:
                key = key if has_names else b""
                members |= {(_bare(span), name, key): count for name, span in spans.items()}
                count += 1
    return members


def _bare(span: Span) -> Span:
    """Without a hard link's own headers, which not every index has."""
    return span if span.is_sparse else span._replace(headers=None)
