"""Finds the small files that lie beside data, and the names by which they list it."""

from collections.abc import Sequence

from streamloader.storage import urls as url_forms
from streamloader.storage.files import File
from streamloader.storage.stores import Stores


async def sidecar(stores: Stores, shard: File, name: str) -> File | None:
    """The file `name` in the folder of `shard`, if there is one."""
    url = shard.sibling(name)
    return None if url is None else await stores.open_if_there(url)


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
