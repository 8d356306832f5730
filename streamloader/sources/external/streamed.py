"""A Python source with no length. Of W ranks, each keeps every W-th sample, through a window."""

import asyncio
import json
import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamloader.order.delay import Delay
from streamloader.order.hashing import hashed, key
from streamloader.reading.buffers import FetchBuffers
from streamloader.reading.memory import MemoryNeed
from streamloader.reading.read_ahead import ReadAhead
from streamloader.reading.spill import Spill
from streamloader.runtime import arguments
from streamloader.runtime.tasks import on_thread
from streamloader.runtime.threads import Threads
from streamloader.runtime.workers.calls import reported
from streamloader.samples.table import Samples
from streamloader.sources.read_ahead_stream import ReadAheadStream
from streamloader.sources.source import STREAMED, Context, Description, Taken

from .calls import Caller, MadeSamples
from .encoding import is_stop
from .iterables import Reader
from .marks import Mark, MarkingReader
from .own_state import OwnState
from .user_code import UserCode

log = logging.getLogger("streamloader")

DEFAULT_WINDOW = 1000  # samples, since their size is not known. The order rests on it.

_DISCARDED_AT_ONCE = 256
_GRACE_SECONDS = 1.0  # for a sync iterable's last read, which nothing can interrupt


@dataclass(frozen=True)
class Position:
    """How far one rank has delivered."""

    cycle: int
    next_key: int = 0
    discard: int = 0  # rows to pass over first, since only reading tells where passes end
    mark: Mark | None = None  # from before all that is still to be delivered
    sets_epoch: bool = True  # not in the rest of a pass that a state of version 1 began without


class _Cursor:
    """Positions that only reading can move."""

    portable = False

    def start(self, cycle: int) -> Position:
        return Position(cycle)

    def skip(self, position: Position, rows: int) -> Position:
        return position

    def dump(self, position: Position) -> dict[str, Any]:
        return {
            "cycle": position.cycle,
            "next_turn": position.next_key,
            "discard": position.discard,
        }

    def parse(self, saved: dict[str, Any]) -> Position:
        names = ("cycle", "next_turn", "discard")
        cycle, next_key, discard = (arguments.integer(name, saved[name], 0) for name in names)
        return Position(cycle, next_key, discard, sets_epoch=not next_key)

    def evidence(self, position: Position) -> dict[str, Any]:
        """The mark is one string, since torch.distributed.checkpoint loads only keys it has."""
        return {"set_epoch": position.sets_epoch, "mark": json.dumps(position.mark)}

    def with_evidence(self, position: Position, saved: dict[str, Any]) -> Position:
        if (mark := json.loads(saved["mark"])) is not None:
            state, seen, checksum = mark
            mark = Mark(state, arguments.integer("mark", seen, 1), checksum)
        return replace(position, mark=mark, sets_epoch=bool(saved["set_epoch"]))


class StreamedExternal:
    """The source of an iterable, or of a function with no length."""

    cursor = _Cursor()

    def __init__(self, code: UserCode, context: Context) -> None:
        self._code, self._context = code, context
        window = context.window(1, 1)
        if context.shuffle_window is None:
            window = min(window, DEFAULT_WINDOW)
        how = f"{code.name} has no length"
        self.description = Description(
            mode=STREAMED,
            how=how,
            identity={"kind": "external"},
            need=MemoryNeed(context.fraction, window=window),
            why_no_length=(
                f"{how}. Pass batches_per_epoch= to the Loader, or give sl.external a function "
                "and length=."
            ),
        )
        self._caller = Caller(code, context)
        self._thread = Threads(1, "streamloader-external")
        self._own = OwnState(code)
        self._one_pass = asyncio.Lock()  # an abandoned pass must be over before the next begins
        if code.is_iterable and context.ranks.world_size > 1 and context.ranks.rank == 0:
            log.warning(
                "Each rank reads all of %s and keeps one sample in %d, so it must give the same "
                "samples in the same order on every rank. If it is split by rank already, pass "
                "rank=0 and world_size=1.",
                code.name,
                context.ranks.world_size,
            )

    def stream(self, position: Position, endless: bool, buffers: FetchBuffers) -> "_Stream":
        context = self._context
        spill = (
            Spill(buffers, context.memory, context.memory_fraction)
            if self.description.window > 1
            else None
        )

        async def produce(ahead: ReadAhead) -> None:
            at = replace(position, discard=0)
            while True:
                async with self._one_pass:
                    await self._produce(at, endless, ahead, buffers, spill)
                if not endless:
                    return
                at = Position(at.cycle + 1)

        return _Stream(position, ReadAhead(produce, buffers.budget), spill)

    async def spares(self, seed: int, count: int, buffers: FetchBuffers) -> None:
        return None

    async def close(self) -> None:
        await self._caller.close()
        if await on_thread(self._thread.abandon, _GRACE_SECONDS):
            log.warning(
                "%s is still waiting for its next sample, so its thread is left behind, and will "
                "drop that sample. End the iterable before closing the loader, or make it async.",
                self._code.name,
            )

    async def _produce(
        self,
        at: Position,
        endless: bool,
        ahead: ReadAhead,
        buffers: FetchBuffers,
        spill: Spill | None,
    ) -> None:
        name, seed, ranks = self._code.name, self._context.seed, self._context.ranks
        reader: Reader | None = None
        if self._code.is_iterable and self._own.is_used:
            reader = MarkingReader(
                self._code, self._thread, self._caller.arrays, self._own, ranks.world_size
            )
        elif self._code.is_iterable:
            reader = Reader(self._code, self._thread, self._caller.arrays)

        def number(place: int) -> int:
            return place * ranks.world_size + ranks.rank

        async def make(start: int, stop: int) -> MadeSamples:
            numbers = range(number(start), number(stop), ranks.world_size)
            if reader is not None:
                results = await reader.read(numbers)
            else:
                results = await self._caller.call(at.cycle, numbers)
                del results[next((n for n, r in enumerate(results) if is_stop(r)), len(results)) :]
            numbers = numbers[: len(results)]
            seeds = hashed(key(seed, at.cycle, "augment"), np.array(numbers, np.int64))
            group = await self._caller.group(numbers, seeds, results)
            after = replace(at, mark=reader.mark) if isinstance(reader, MarkingReader) else at
            return group._replace(is_last=len(results) < stop - start, checkpoint=after)

        delay = Delay(key(seed, at.cycle, "delay", ranks.rank), self.description.window)
        await ahead.begin(delay, at.next_key, at)
        first = delay.oldest(at.next_key)
        try:
            if isinstance(reader, MarkingReader):
                await reader.begin(at.cycle, at.sets_epoch, at.mark, number(first))
            end = await self._caller.fill(
                ahead,
                buffers,
                make,
                first,
                in_order=reader is not None,
                spill=spill,
            )
        finally:
            if reader is not None:
                await reader.close()
        if reader is not None and reader.error is not None:
            raise reported(reader.error, name, f"after {reader.seen:,} samples of pass {at.cycle}")
        if reader is not None and first and reader.seen <= number(first - 1):
            raise RuntimeError(
                f"{name} ended after {reader.seen:,} samples, short of where the loader stood. To "
                "be resumed, an iterable must give the same samples again from its beginning."
            )
        if end == 0 and (endless or ranks.rank == 0):
            raise RuntimeError(
                f"{name} gave rank {ranks.rank} no sample in pass {at.cycle}. It is empty, has "
                "fewer samples than there are ranks, or rests on an iterator that is spent."
            )


class _Stream(ReadAheadStream):
    def __init__(self, position: Position, ahead: ReadAhead, spill: Spill | None) -> None:
        super().__init__(ahead, [], spill)
        self._discard = position.discard

    async def take(self, count: int) -> Taken:
        while rows := min(self._discard, _DISCARDED_AT_ONCE):
            await self._ahead.take(rows)
            self._discard -= rows
        return await self._take(count, lambda at, next_key: replace(at, next_key=next_key))

    async def filler(self) -> Samples:
        raise AssertionError("Without a length, no rank owes a batch that it has no sample for.")
