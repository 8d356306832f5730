"""Notices shards that a folder's own lists name, and that are not in it."""

import logging
from collections.abc import Sequence

from streamloader.formats import counts, manifest
from streamloader.formats.index import BadIndex
from streamloader.runtime.tasks import gather_or_cancel, map_limited, on_thread
from streamloader.sources.index import sidecars
from streamloader.storage.files import File, read_all
from streamloader.storage.redaction import redacted
from streamloader.storage.stores import Stores

from . import finding

log = logging.getLogger("streamloader")

_LISTS = (f"{manifest.FOLDER}/{manifest.NAME}", "sizes.json")


async def warn_of_absent(stores: Stores, urls: Sequence[str], files: Sequence[File]) -> None:
    """Warns of `absent` shards. A part of a set may be meant, so it is never an error."""
    if missing := await absent(stores, urls, files):
        log.warning(
            "%s, which %s lists, is not there (%d missing in all), so the run goes without. If "
            "that is not meant, finish copying the shards.",
            *next(iter(missing.items())),
            len(missing),
        )


async def absent(stores: Stores, urls: Sequence[str], files: Sequence[File]) -> dict[str, str]:
    """Each missing shard's URL, and the list that names it, in folders that `urls` name whole."""
    present = {file.url for file in files}
    named = tuple(
        url.rstrip("/") + "/" for url in {redacted(u) for u in urls if u not in present} - present
    )
    if not named:
        return {}

    async def look(numbers: list[int], list_name: str) -> dict[str, str]:
        shard = files[numbers[0]]
        folder = shard.url.rpartition("/")[0]
        if (file := await sidecars.sidecar(stores, shard, list_name)) is None:
            return {}
        listed = await on_thread(_names, list_name, await read_all(file), abandon=True)
        return {
            f"{folder}/{base}": list_name
            for name in (name.partition("?")[0] for name in listed)
            if (base := name.rpartition("/")[2]).lower().endswith(finding.SUFFIXES)
            and present.isdisjoint((f"{folder}/{name}", f"{folder}/{base}"))
        }

    async def look_in(numbers: list[int]) -> dict[str, str]:
        by_manifest, by_sizes = await gather_or_cancel(look(numbers, name) for name in _LISTS)
        return by_manifest | by_sizes

    folders = [some for some in sidecars.folders(files) if files[some[0]].url.startswith(named)]
    found = await map_limited(look_in, folders, at_once=16)
    return {url: list_name for some in found for url, list_name in some.items()}


def _names(list_name: str, content: bytes | bytearray) -> list[str]:
    """The names in a list. One that is unreadable is reported by whatever needs it."""
    try:
        if list_name.endswith(manifest.NAME):
            return list(manifest.decode(content))
        return [name for name, _ in counts.parse(content)]
    except (BadIndex, counts.BadCounts):
        return []
