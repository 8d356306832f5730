"""Finds the shards that URLs name, and their stated counts."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from streamloader.formats import compression, counts
from streamloader.formats.lists.typed_text import BadText, lines_of
from streamloader.order.hashing import Ints
from streamloader.runtime.arguments import counted
from streamloader.runtime.errors import DataError
from streamloader.runtime.printable import printable
from streamloader.runtime.tasks import map_limited
from streamloader.sources.index.sidecars import folders, names, sidecar
from streamloader.storage import urls as url_forms
from streamloader.storage.files import File, read_all
from streamloader.storage.naming.variables import substituted
from streamloader.storage.stores import Stores

log = logging.getLogger("streamloader")

SUFFIXES = (".tar", *compression.SUFFIXES)
_LIST_SUFFIXES = (".txt", ".lst", ".list")
_AT_ONCE = 32


async def find(stores: Stores, urls: Sequence[str]) -> list[File]:
    """The shards that `urls` name, in order. Those whose URLs say "tar" are not described yet."""
    named = []
    for url in urls:
        is_list = url.partition("?")[0].lower().endswith(_LIST_SUFFIXES) and not url.startswith(
            "pipe:"
        )
        named += await _listed(stores, url) if is_list else [url]
    files = await stores.find(named, SUFFIXES)
    repeated = [name for name, count in Counter(f.identity for f in files).items() if count > 1]
    if repeated:
        first = next(file.url for file in files if file.identity == repeated[0])
        log.warning(
            "Named and read more than once: %s, such as %s.", counted(len(repeated), "shard"), first
        )
    return files


def _resolved(list_file: File, number: int, name: str) -> str:
    """A name in a list, as a URL. A relative one is beside the list."""
    where = f"{list_file.url}, line {number}"
    try:
        name = substituted(name)
    except ValueError as error:
        raise DataError(f"{where}: {error}") from None
    if url_forms.scheme(name) == "pipe":
        raise DataError(f"{where}: a pipe: runs a command, so it counts only as your own argument.")
    if url_forms.scheme(name) or os.path.isabs(name) or name.startswith("~/"):
        return name
    try:
        url_forms.require_path(name)
    except ValueError as error:
        raise DataError(f"{where}: {error}") from None
    if (url := list_file.sibling(name.removeprefix("./"))) is None:
        raise DataError(f"{where}: {name!r} is relative, and nothing can be beside this list.")
    return url


async def stated_counts(
    stores: Stores, files: Sequence[File], given: str | Mapping[str, int]
) -> Ints:
    """Each shard's count, from `counts=`: the URL of a file of them, or a mapping by name."""
    if isinstance(given, str):
        pairs = await _read_counts(await stores.open(given))
    else:
        pairs = list(given.items())
    by_name = counts.ByName(pairs)
    found = [by_name.get(*names(file)) for file in files]
    if None in found:
        raise ValueError(
            f"counts has no single entry for {printable(files[found.index(None)].url)}. "
            f"{found.count(None):,} of {len(files):,} shards lack one."
        )
    return np.array(found, np.int64)


async def counts_beside(stores: Stores, files: Sequence[File]) -> Ints | None:
    """The counts in each folder's sizes.json, if those cover every shard."""
    found = np.full(len(files), -1, np.int64)

    async def look(numbers: list[int]) -> bool:
        if sizes := await sidecar(stores, files[numbers[0]], "sizes.json"):
            by_name = counts.ByName(await _read_counts(sizes))
            for number in numbers:
                count = by_name.get(*names(files[number]))
                found[number] = -1 if count is None else count
        return sizes is not None

    first, *others = folders(files)
    if not await look(first):
        return None
    await map_limited(look, others, _AT_ONCE)
    if found.min() < 0:
        log.warning("No sizes.json counts %s, so none is used.", files[int(found.argmin())].url)
        return None
    return found


async def _read_counts(file: File) -> list[tuple[str, int]]:
    try:
        return counts.parse(await read_all(file))
    except counts.BadCounts as error:
        raise DataError(f"{file.url} {error}.") from None


async def _listed(stores: Stores, url: str) -> list[str]:
    file = await stores.open(url)
    try:
        lines = [(n, line) for n, line in lines_of(await read_all(file)) if line[0] != "#"]
    except BadText as error:
        raise DataError(f"{file.url} {error}.") from None
    urls = list(url_forms.expand([_resolved(file, *line) for line in lines]))
    if not urls or any(url_forms.scheme(url) == "pipe" for url in urls):
        raise DataError(f"{file.url} must list shards, one on each line, and no pipe: commands.")
    return urls
