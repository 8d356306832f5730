"""Plans what a dataset holds in memory beside its window, and whether that must go to disk."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from streamloader.order.hashing import Ints
from streamloader.order.indexed import share
from streamloader.reading.memory import READ_AHEAD, MemoryNeed
from streamloader.runtime import machine
from streamloader.sources.source import Context

from .layout import TURN_FETCH, TURN_STEP, Layout, Leaves
from .members import MEMBER_BYTES

ROW_BYTES = 64  # of a row in a table of samples, but for its members
SPAN = 2**16  # places that are planned at once
FIRST_CHUNK_BYTES = 2**22  # while the trainer waits; each of the next is twice as large
_ALLOCATOR_BYTES = 3 * 2**24  # that pyarrow's allocator takes beyond a large dictionary's copies
_STEP = 2**20  # bytes of a column that are decoded at once, unless row groups take turns
_ROWS_IN_A_STEP = 8  # where they do, since each step takes time with the GIL
_LEAST_STEP = 2**15  # as a last resort
_LEAST_FETCH, _MOST_FETCH = 2**16, 2**22
_USABLE = 0.7  # of memory; the rest is for batches, and for sizes that were only estimated


@dataclass(frozen=True)
class Holding:
    """How much is kept, from one chunk of samples to the next."""

    need: MemoryNeed
    groups: int  # row groups
    runs: int  # 0 unless the media are read in place
    group_bytes: Ints  # of what is decoded of each row group
    loading: int  # bytes of row groups that may be on their way at once
    overflows: bool  # whether decoded row groups go to temporary files
    step: int = _STEP
    is_in_parts: bool = False  # whether `groups` are only open, and not decoded whole
    fetch_size: int = 0  # for each column of those, if it is not mapped


@dataclass(frozen=True)
class Wanted:
    """What fields read of each file, in bytes, and how it is shuffled."""

    decoded: list[int]
    in_place: list[int]
    leaves: list[Leaves]  # that are decoded
    members: int
    window: int
    bundle: int  # blocks that are shuffled together
    takes_turns: bool  # whether those are row groups that are read in parts
    open_groups: int | None  # None unless the blocks are runs
    is_mapped: bool
    is_remote: bool


def plan_holding(layout: Layout, wanted: Wanted, context: Context) -> Holding:
    """The first plan that fits, or else the last. Everything stays in memory if it can."""
    room = context.memory_fraction * (context.memory or machine.memory() / 2)
    for holding in _plans(layout, wanted, context, room):
        need = holding.need
        batches = 2 * need.batch_bytes(context.batch_size)
        if need.fixed + need.window_bytes + batches <= _USABLE * room:
            break
    return holding


def _plans(layout: Layout, wanted: Wanted, context: Context, room: float) -> Iterator[Holding]:
    if wanted.takes_turns:
        # Fewer row groups take longer fetches, to keep as many bytes on their way.
        longest = np.clip(READ_AHEAD // wanted.bundle, TURN_FETCH, _MOST_FETCH)
        step = int(np.clip(_ROWS_IN_A_STEP * layout.size // layout.length, TURN_STEP, _STEP))
        for overflows in (False, True):
            for fetch_size in (int(longest), TURN_FETCH // 4, _LEAST_FETCH):
                yield _in_parts(layout, wanted, context, step, fetch_size, overflows)
        yield _in_parts(layout, wanted, context, _LEAST_STEP, _LEAST_FETCH, overflows=True)
        return
    if context.shuffle is False and wanted.is_mapped and wanted.open_groups is None:
        yield _in_parts(layout, wanted, context, _STEP, TURN_FETCH, overflows=False)
    for overflows in (False, True):
        yield _whole(layout, wanted, context, room, overflows)


def _in_parts(
    layout: Layout, wanted: Wanted, context: Context, step: int, fetch_size: int, overflows: bool
) -> Holding:
    decoded, groups = layout.group_bytes(wanted.decoded), max(wanted.bundle, 2)
    # A step stays in the window after its cursor has left it, and a fetch may join the last.
    steps = step if overflows else 2 * step
    each = layout.cursor_bytes(wanted.leaves, steps, 0 if wanted.is_mapped else 2 * fetch_size)
    need = _need(layout, wanted, context, float(decoded.sum()) / layout.length, groups * each)
    need = replace(need, is_window_elsewhere=overflows)
    return Holding(need, groups, 0, decoded, 0, overflows, step, True, fetch_size)


def _need(layout: Layout, wanted: Wanted, context: Context, row: float, fixed: int) -> MemoryNeed:
    return MemoryNeed(
        context.fraction,
        row + ROW_BYTES,
        whole=share(layout.length, context.ranks.world_size, 0) * (row + ROW_BYTES),
        window=wanted.window,
        fixed=fixed,
        remote=wanted.is_remote,
    )


def _whole(
    layout: Layout, wanted: Wanted, context: Context, room: float, overflows: bool
) -> Holding:
    count, by_runs = len(layout.group_file), wanted.open_groups is not None
    keeps_all = not by_runs and wanted.bundle >= count
    decoded, in_place = layout.group_bytes(wanted.decoded), layout.group_bytes(wanted.in_place)
    sample = float(decoded.sum() + in_place.sum()) / layout.length
    if overflows and not by_runs and not wanted.is_mapped:
        decoded, in_place = decoded + in_place, np.zeros_like(in_place)
    groups = min(max(wanted.open_groups or wanted.bundle, 1), count)
    runs = 0
    if in_place.any():
        runs = max(wanted.bundle, 1) if by_runs else len(layout.runs[1])

    held = np.diff(layout.group_firsts) * MEMBER_BYTES * wanted.members
    if not overflows:
        held = held + decoded + (0 if by_runs or wanted.is_mapped else in_place)
    # Those at both ends of the window are there whole, though it has only some of their rows.
    fixed = int(np.sort(held)[-2 * groups :].sum())
    if by_runs and runs and not wanted.is_mapped:
        fixed += 2 * runs * int(layout.runs[2].max())
    loading = int(min(READ_AHEAD * context.fraction, room / 8, decoded.sum()))
    largest = max(int(decoded.max()), 1)
    pairs = zip(layout.summaries, wanted.leaves, strict=True)
    decoding = max(int(summary.decoders[own].max(initial=0)) for summary, own in pairs)
    decoding = min(decoding, 2 * largest)
    decoding += min(decoding // 4, _ALLOCATOR_BYTES)
    loading = loading * largest // (largest + decoding)
    fixed += decoding * max(loading // largest, 1)
    fixed += loading if overflows else max(loading, largest)
    need = replace(
        _need(layout, wanted, context, sample, fixed),
        mapped=wanted.is_mapped and bool(runs),
        is_window_elsewhere=keeps_all or (overflows and not (by_runs and runs)),
    )
    return Holding(need, groups, runs, decoded, loading, overflows)
