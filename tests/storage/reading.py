"""Reads as a loader does."""

import itertools
import random
from pathlib import Path

from streamloader.storage import urls
from streamloader.storage.stores import Read

TAR = (".tar",)


async def opened(stores, *names):
    files = await stores.find(list(urls.expand(names)), TAR)
    await stores.describe(files)
    stores.choose_access(files)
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


def told_by(error):
    """All the text in an error and in its chain, shown in a traceback or not."""
    if error is None:
        return ""
    return f"{error} {error!r} {told_by(error.__cause__)} {told_by(error.__context__)}"


async def epoch(stores, files, contents, seed, sample=110_000, run=9, share=slice(None)):
    """Reads and checks all samples, in shuffled runs whose cuts differ with `seed`.

    Before each sample lie tar headers, which a read covers only between two of its samples.
    """
    rng, spans, headers = random.Random(seed), [], 2047
    for number, content in enumerate(contents):
        starts = range(headers, len(content) - sample, sample + headers)
        cuts = sorted({0, *range(rng.randrange(run), len(starts), run), len(starts)})
        for first, stop in itertools.pairwise(cuts):
            spans.append((number, starts[first], starts[stop - 1] + sample))
    rng.shuffle(spans)
    spans = spans[share]
    for at in range(0, len(spans), 16):
        some = spans[at : at + 16]
        pieces = await fetched(stores, [(files[n], a, b - a) for n, a, b in some], in_place=True)
        assert pieces == [contents[n][a:b] for n, a, b in some]


def disk_use(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
