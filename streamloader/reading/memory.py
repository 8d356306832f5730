"""Divides `memory` among the sources' windows, their read-ahead and the batches being decoded."""

from collections.abc import Sequence
from dataclasses import dataclass

from streamloader.runtime import machine
from streamloader.runtime.quantities import readable_bytes

from .buffers import LARGEST_BUFFER, SMALLEST_BUFFER

READ_AHEAD = 2**28
# Larger steps save Python time. They cost nothing where samples are mapped, and leave their buffers
# untouched, and little where they are remote and go through a window, which is far larger.
_LONG_STRIDE = 4
_MAPPED_AHEAD = 8  # times as far, which is two of those steps
_SLACK = 1.25  # buffers are not filled to the brim, and samples differ in size


@dataclass(frozen=True)
class MemoryNeed:
    """What one source needs in memory, in bytes."""

    fraction: float  # of all samples, which come from this source
    sample: float = 0  # the size of a usual one; 0 if only making it will tell
    whole: float = 0  # the size of a rank's whole pass
    window: int = 1  # in samples
    fixed: int = 0  # held outside the buffers
    open_reads: int = 0  # that it could use besides, for reads that are not yet samples
    mapped: bool = False  # whether its samples can stay in their files' maps
    remote: bool = False  # whether they come in blocks from a server
    is_window_elsewhere: bool = False  # whether it is among the `fixed` bytes, or on disk

    @property
    def window_bytes(self) -> int:
        if self.is_window_elsewhere:
            return 0
        return int(min((self.window - 1) * self.sample, self.whole))

    def batch_bytes(self, batch_size: int) -> int:
        """The size of its part of a batch."""
        return int(min(batch_size * self.fraction * self.sample, self.whole))


@dataclass(frozen=True)
class MemoryPlan:
    """How `total` bytes are shared out."""

    total: int
    decoding: int  # batches that may hold their buffers at once
    budgets: list[int]  # for each source's window and read-ahead
    buffer_sizes: list[int]
    open_reads: list[int]  # as much of each source's as there is room for


def plan_memory(
    memory: int | None, needs: Sequence[MemoryNeed], batch_size: int, decoding: int
) -> MemoryPlan:
    """Shares out `memory`, or a default. `decoding` batches are worth decoding at once."""
    parts = [need.batch_bytes(batch_size) for need in needs]
    batch = int(sum(parts) * _SLACK)
    floors = [
        int((need.window_bytes + part) * _SLACK) + 2 * SMALLEST_BUFFER
        for need, part in zip(needs, parts, strict=True)
    ]
    least = sum(floors) + batch + sum(need.fixed for need in needs)
    strides = [_LONG_STRIDE if n.mapped or (n.remote and n.window_bytes) else 1 for n in needs]
    ahead = READ_AHEAD * (_MAPPED_AHEAD if all(need.mapped for need in needs) else 1)
    ahead += sum(need.open_reads for need in needs)
    total = memory or max(min(least + decoding * batch + ahead, machine.memory() // 2), least)
    if total < least or (memory is None and least > machine.memory()):
        had = f"memory is {readable_bytes(total)}"
        if memory is None:
            had = f"This rank's share of the machine is {readable_bytes(machine.memory())}"
        window = sum(need.window_bytes for need in needs)
        fixed = sum(need.fixed for need in needs)
        uses = f"batches of {readable_bytes(batch / _SLACK)}"
        if window:
            uses = f"a shuffle window of {readable_bytes(window)} and {uses}"
        if fixed > window:
            uses += f", and {readable_bytes(fixed)} for what is open"
        raise ValueError(
            f"{had}, but the loader needs {readable_bytes(least)} ({least} bytes) for {uses}. "
            "Raise memory, or lower shuffle_window or batch_size."
        )
    more_batches = min(decoding - 1, (total - least) // max(2 * batch, 1))
    spare = total - least - more_batches * batch
    extras = [int(spare * need.fraction) for need in needs]
    open_reads = [min(n.open_reads, extra * 2 // 3) for n, extra in zip(needs, extras, strict=True)]
    extras = [extra - taken for extra, taken in zip(extras, open_reads, strict=True)]
    return MemoryPlan(
        total,
        1 + more_batches,
        [floor + extra for floor, extra in zip(floors, extras, strict=True)],
        [
            _buffer_size(min(floor // 32 + extra // 8, LARGEST_BUFFER * stride))
            for floor, extra, stride in zip(floors, extras, strides, strict=True)
        ],
        open_reads,
    )


def _buffer_size(most: int) -> int:
    return 1 << (max(most, SMALLEST_BUFFER).bit_length() - 1)
