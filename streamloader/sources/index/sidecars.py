"""Finds the small files that lie beside data, and the names by which they list it."""

from collections.abc import Sequence

from streamloader.runtime.errors import DataError
from streamloader.storage import urls as url_forms
from streamloader.storage.files import File, read
from streamloader.storage.stores import Stores

MAX_BYTES = 2**30


async def sidecar(stores: Stores, shard: File, name: str) -> File | None:
    """The file `name` in the folder of `shard`, if there is one."""
    url = shard.sibling(name)
    return None if url is None else await stores.open_if_there(url)


async def content(file: File) -> bytearray:
    """The whole of a described manifest, count file, list or `.idx`, within the limit."""
    found = bytearray()
    if file.size <= MAX_BYTES:
        if file.seekable:
            return await read(file)
        reader = file.reader(0)
        try:
            while len(found) <= MAX_BYTES and (piece := await reader.read(2**20)):
                found += piece
        finally:
            await reader.close()
    if max(file.size, len(found)) > MAX_BYTES:
        raise DataError(
            f"{file.url} is over 1 GiB, which is the limit for a list, a count file or an index. "
            "Check that it is the right file."
        )
    return found


def names(file: File) -> list[str]:
    """What counts and manifests may call a file, likeliest first."""
    if not file.remote:
        return [file.url]
    return url_forms.names(file.given_url)


def folders(files: Sequence[File]) -> list[list[int]]:
    """The numbers of the files in each folder."""
    found: dict[str, list[int]] = {}
    for number, file in enumerate(files):
        found.setdefault(file.url.rpartition("/")[0], []).append(number)
    return list(found.values())
