"""How samples are gathered into reads, and reads into buffers."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest

from streamloader.reading import fetch
from streamloader.reading.buffers import BufferPool, FetchBuffers
from streamloader.samples.table import MISSING, Samples
from streamloader.storage.settings import Storage
from streamloader.storage.stores import Stores


def scattered(rng, block):
    """Blocks of samples from a few files, with some members missing or empty."""
    total, selectors = 40 * block, (("a",), ("b",))
    sizes = rng.integers(1, rng.choice([50, 5000]), (total, 2))
    offsets = (np.cumsum(sizes + rng.integers(0, 300, sizes.shape)) - sizes.ravel()).reshape(-1, 2)
    sizes[rng.random(sizes.shape) < rng.choice([0, 0.2, 0.95])] = rng.choice([0, MISSING])
    numbers = (rng.permutation(40)[:, None] * block + np.arange(block)).ravel()
    samples = replace(Samples.blank(selectors, total), offset=offsets[numbers], size=sizes[numbers])
    return fetch.Located(samples, numbers * 3 // total), numbers


@pytest.mark.parametrize("block", [1, 7])
def test_every_member_lands_whole_in_a_buffer_that_fits(block):
    for seed in range(150):
        rng = np.random.default_rng(seed)
        located, numbers = scattered(rng, block)
        size, row = int(2 ** rng.uniform(9, 20)), 0
        for reads in fetch.plan(located, numbers, block, int(rng.choice([0, 400])), size):
            samples = reads.located.samples
            assert reads.rows.start == row and len(samples) == reads.rows.stop - row > 0
            assert (samples.offset == located.samples.offset[reads.rows]).all()
            row = reads.rows.stop
            assert reads.size <= size or len(samples) == 1
            bounds = np.append(reads.destination, reads.size)
            assert bounds[0] == 0 and (np.diff(bounds) >= reads.length).all()
            assert sorted(reads.member) == np.flatnonzero(samples.size > 0).tolist()
            within = samples.offset.ravel()[reads.member] - reads.start[reads.read]
            assert (within >= 0).all()
            assert (within + samples.size.ravel()[reads.member] <= reads.length[reads.read]).all()
            assert (reads.file[reads.read] == reads.located.file[reads.member // 2]).all()
        assert row == len(numbers)


@pytest.mark.parametrize("spans", [[], [(9, 0)], [(900_000, 5), (3, 200_000), (3, 7), (50, 0)]])
def test_parts_of_a_file_come_in_the_order_asked(tmp_path, spans):
    content = np.random.default_rng(0).bytes(10**6)
    (tmp_path / "a").write_bytes(content)

    async def read():
        async with Stores(Storage()) as stores:
            file, buffers = (
                await stores.open(f"{tmp_path}/a"),
                FetchBuffers(BufferPool(0), 0, 2**16),
            )
            return await fetch.contents(file, spans, stores, buffers)

    assert asyncio.run(read()) == [content[at : at + size] for at, size in spans]
