"""Reads as a loader does."""

from pathlib import Path

from streamloader.storage import urls
from streamloader.storage.stores import Read

TAR = (".tar",)


async def opened(stores, *names):
    files = await stores.find(list(urls.expand(names)), TAR)
    await stores.describe(files)
    stores.decide(files)
    return files


async def found(stores, *names):
    return [file.url for file in await opened(stores, *names)]


async def fetched(stores, spans, in_place=False):
    """The bytes of each (file, offset, size)."""
    reads = [Read(file, offset, memoryview(bytearray(size))) for file, offset, size in spans]
    mappings = await stores.read(reads, in_place)
    return [
        bytes(mapping.view()[offset : offset + len(target)] if mapping else target)
        for mapping, (_, offset, target) in zip(mappings, reads, strict=True)
    ]


async def whole(stores, file, in_place=False):
    return (await fetched(stores, [(file, 0, file.size)], in_place))[0]


async def streamed(file, offset=0, step=100_000):
    reader, content = file.reader(offset), b""
    try:
        while len(piece := await reader.read(step)) == step:
            content += piece
        return content + piece
    finally:
        await reader.close()


def maps_of(path):
    return [line for line in Path("/proc/self/maps").read_text().splitlines() if str(path) in line]
