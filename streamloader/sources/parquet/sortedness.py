"""Notices rows that are sorted by class, in row groups that are too few to mix well."""

import logging
import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from streamloader.runtime import machine
from streamloader.runtime.quantities import readable_bytes
from streamloader.runtime.tasks import gather_or_cancel
from streamloader.sources.source import Context

from .layout import Layout
from .loading import Loading

log = logging.getLogger("streamloader")

_PROBED_GROUPS = 16
_LEAST_REPEATS = 4  # rows for each value of a column, which tells classes from row numbers
_ENOUGH = 0.5  # of the classes that a batch could have


class _Range(NamedTuple):
    """The values of a column of integers in one row group."""

    least: int
    most: int
    rows: int


async def warn_if_sorted(loading: Loading, mixed: int, context: Context) -> None:
    """Judges the columns of integers that are read, by the footers' statistics."""
    layout = loading.layout
    count = len(layout.group_file)
    if context.ranks.rank or mixed >= min(count, _ENOUGH * context.batch_size):
        return
    for name, ranges in (await _ranges(loading)).items():
        least, most, rows = np.array(ranges, float).T
        in_all, in_group = most.max() - least.min() + 1, np.median(most - least + 1)
        needed = math.ceil(_ENOUGH * min(in_all, context.batch_size) / in_group)
        if in_group * _LEAST_REPEATS <= np.median(rows) and mixed < needed:
            log.warning(
                "%s and its fellows are sorted by %r, and a rank mixes only %d of their row "
                "groups. So its batches have about %d of %d classes. Write the rows in random "
                "order%s.",
                loading.files[0].url,
                name,
                mixed,
                mixed * in_group,
                in_all,
                _other_remedy(layout, needed, context),
            )
            return


def _other_remedy(layout: Layout, groups: int, context: Context) -> str:
    """The setting that mixes so many row groups, if there is one."""
    count = len(layout.group_file)
    if groups * context.ranks.world_size <= count:
        window = math.ceil(groups * layout.length / count / context.window_fraction)
        size = readable_bytes(groups * layout.size // count)
        return f", or pass shuffle_window={window}, which holds {size} in memory or under TMPDIR"
    if layout.size < machine.memory() // 2:
        return f', or pass shuffle="full", which holds {readable_bytes(layout.size)} in memory'
    return ""


async def _ranges(loading: Loading) -> dict[str, list[_Range]]:
    """Of each column, in a few row groups from all over the data."""
    layout, ranges = loading.layout, defaultdict(list)

    async def probe(group: int) -> None:
        table = loading.table_of(group)
        for column in table.reading.members:
            if column.is_integer and column.leaves:
                metadata = await loading.metadata(group)
                own = metadata.row_group(layout.group_number[group])
                stated = own.column(column.leaves[0]).statistics
                if stated is not None and stated.has_min_max:
                    ranges[column.name].append(_Range(stated.min, stated.max, own.num_rows))

    groups = np.linspace(0, len(layout.group_file) - 1, _PROBED_GROUPS).astype(int)
    await gather_or_cancel(map(probe, set(groups.tolist())))
    return ranges
