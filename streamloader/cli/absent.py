"""Finds the shards that a folder's side files list, and that the folder lacks."""

import contextlib
from collections.abc import Sequence

from ..formats import counts, manifest
from ..sources import shard_files, stored_index
from ..storage.files import File, read_all
from ..storage.stores import Stores
from ..storage.tasks import each
from ..storage.urls import redacted
from .pack_writer import SIZES

_MANIFEST = f"{manifest.FOLDER}/{manifest.NAME}"
_AT_ONCE = 32


async def find(stores: Stores, urls: Sequence[str], shards: Sequence[File]) -> dict[str, str]:
    """A fault for each, by its URL. Who names shards one by one may mean only some of a set."""
    named = {redacted(url).rstrip("/") + "/" for url in urls}
    held: dict[str, set[str]] = {}  # the names in or below each folder, from a named one down
    for shard in shards:
        *parts, name = shard.url.split("/")
        folder, is_inside = "", False
        for part in parts:
            folder += f"{part}/"
            if is_inside := is_inside or folder in named:
                held.setdefault(folder, set()).add(name)

    async def look(folder: str) -> dict[str, str]:
        return {
            folder + name: f"{folder}{name} is missing, though {lister} lists it. Copy or pack it "
            f"again. If it is meant to be gone, take it out of {SIZES} and the manifest."
            for name, lister in sorted((await _listed(stores, folder)).items())
            if name not in held[folder]
        }

    found = await each(look, list(held), _AT_ONCE)
    return {url: fault for some in found for url, fault in some.items()}


async def _listed(stores: Stores, folder: str) -> dict[str, str]:
    """Each shard's name, and the file that lists it."""
    listed: dict[str, str] = {}
    if file := await stores.open_if_there(folder + _MANIFEST):
        listed |= dict.fromkeys(await stored_index.read_manifest(file), _MANIFEST)
    if file := await stores.open_if_there(folder + SIZES):
        with contextlib.suppress(counts.BadCounts):  # whoever needs the counts says so
            listed |= {name: SIZES for name, _ in counts.parse(await read_all(file))}
    names = {name.partition("?")[0].rpartition("/")[2]: lister for name, lister in listed.items()}
    return {n: lister for n, lister in names.items() if n.lower().endswith(shard_files.SUFFIXES)}
