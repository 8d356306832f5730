"""WebDataset shards, as a dataset."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from streamloader.formats import counts as counts_format
from streamloader.order.indexed import Shuffle
from streamloader.sources.source import Context, Dataset, Leaf, Source
from streamloader.storage.urls import Urls, expand


@dataclass(frozen=True, eq=False)
class Shards(Leaf):
    # A URL may be signed, so none is shown.
    urls: tuple[str, ...] = field(repr=False)
    index: bool | tuple[str, ...] | None = field(repr=False)
    counts: str | tuple[tuple[str, int], ...] | None = field(repr=False)

    def _check(self, shuffle: Shuffle) -> None:
        if self.index is False and shuffle == "full":
            raise ValueError('shuffle="full" needs an index, so it cannot go with index=False.')

    async def _open(self, context: Context) -> Source:
        from .modes import open_shards

        return await open_shards(self.urls, self.index, self.counts, context)


def shards(
    *urls: Urls,
    index: bool | Urls | None = None,
    counts: Mapping[str, int] | str | os.PathLike[str] | None = None,
) -> Dataset:
    """WebDataset tars, read as they are.

    Args:
        urls: Paths and URLs, or lists of them. Each may hold braces, `::` or a glob, or name a
            folder, a prefix, or a `.txt` file with a shard on each line.
        index: By default shards are indexed where that is cheap or has been done, and otherwise
            streamed. True always indexes and False always streams. A path or URL names the folder
            of a stored index, and a list names DALI's `.idx` files, one for each shard.
        counts: Samples in each shard, which give streamed shards a length: a dict by name, or an
            OpenCLIP, wids or timm file. A `sizes.json` beside the shards is found by itself.
    """
    expanded = tuple(expand(urls))
    if not expanded:
        raise ValueError("shards needs at least one path or URL, and the list is empty.")
    where = index if index is None or isinstance(index, bool) else tuple(expand(index))
    if where == ():
        raise ValueError("index is an empty list.")
    if counts is None:
        return Shards(expanded, where, None)
    if isinstance(counts, str | os.PathLike):
        (url,) = expand(counts)
        return Shards(expanded, where, url)
    if not isinstance(counts, Mapping):
        raise TypeError("counts must be a dict from shard names to counts, or the URL of a file.")
    try:
        return Shards(expanded, where, tuple(counts_format.checked(counts.items())))
    except counts_format.BadCounts as error:
        raise ValueError(f"counts {error}.") from None
