"""Keeps on disk the part of a shuffle window that does not fit in memory.

A window is a number of samples, on which the order rests, and a stream cannot know their size.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamloader.runtime import machine
from streamloader.runtime.tasks import on_thread
from streamloader.samples.table import Buffer, Samples

from .buffers import FetchBuffers
from .scratch import Scratch, Stretch

_FILE_BYTES = 2**30
_LEEWAY = 4  # times a default budget, which rests on the first samples alone


@dataclass(frozen=True, slots=True, kw_only=True)
class _Spilled(Buffer):
    """An empty buffer, in the place of those whose bytes are on disk."""

    stretch: Stretch


class Spill:
    """The overflow of one stream, which has that `fraction` of a loader's memory."""

    def __init__(self, buffers: FetchBuffers, memory: int | None, fraction: float) -> None:
        self._pool, self._most = buffers.pool, buffers.budget
        if memory is None:
            share = int(machine.memory() * fraction)
            self._most = max(self._most, min(_LEEWAY * self._most, share // 2))
        self._scratch = Scratch("raise memory, or lower shuffle_window", _FILE_BYTES)
        self.is_in_use = False

    def takes(self, size: int, used: int) -> bool:
        """Whether `size` more bytes, with so many `used`, are to go to `put`."""
        overflows = used > 0 and used + size > self._most
        self.is_in_use |= overflows
        return overflows

    async def put(self, samples: Samples) -> Samples:
        """The samples without their bytes. Only `restored` can use them."""
        buffers = samples.buffer.tolist()
        firsts = [row for row, one in enumerate(buffers) if not row or one is not buffers[row - 1]]
        ends = np.maximum.reduceat((samples.offset + samples.size).max(axis=1, initial=0), firsts)
        views = [buffers[row].view[:end] for row, end in zip(firsts, ends.tolist(), strict=True)]
        stretch = await on_thread(self._scratch.put, views)
        shifts = (ends.cumsum() - ends).repeat(np.diff(firsts, append=len(buffers)))
        nowhere = np.full(len(buffers), _Spilled(memoryview(b""), stretch=stretch))
        return replace(samples, buffer=nowhere, offset=samples.offset + shifts[:, None])

    async def restored(self, samples: Samples) -> Samples:
        """The samples, with the bytes of the spilled ones back in memory."""
        rows = np.flatnonzero([isinstance(buffer, _Spilled) for buffer in samples.buffer.tolist()])
        if not len(rows):
            return samples
        # A sample's members lie together.
        offsets, sizes = samples.offset[rows], samples.size[rows]
        ends = np.where(sizes < 0, 0, offsets + sizes).max(axis=1, initial=0)
        starts = np.minimum(np.where(sizes < 0, 2**62, offsets).min(axis=1, initial=2**62), ends)
        shifts = np.cumsum(ends - starts) - ends
        buffer = self._pool.lease(int((ends - starts).sum()))

        def read() -> None:
            at = 0
            for old, start, end in zip(samples.buffer[rows], starts, ends, strict=True):
                for chunk in old.stretch[start:end].chunks():
                    buffer.view[at : at + len(chunk)] = chunk
                    at += len(chunk)

        await on_thread(read)
        moved = replace(samples, buffer=samples.buffer.copy(), offset=samples.offset.copy())
        moved.buffer[rows] = buffer
        moved.offset[rows] = np.where(sizes < 0, 0, offsets + shifts[:, None])
        return moved
