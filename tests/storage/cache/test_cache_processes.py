"""The disk cache among processes that share it, die or fill the disk."""

import signal
import subprocess

import pytest

from rig import child
from rig.shards import payload
from storage.reading import disk_use, epoch, opened

COUNT, SIZE = 4, 4_000_000
CONTENTS = [payload(number, SIZE) for number in range(COUNT)]

RANK = f"""
import asyncio, sys, uvloop
from rig.shards import payload
from storage.reading import epoch, opened
from streamloader.storage.settings import Storage
from streamloader.storage.stores import Stores

site, folder, limit, rank, ranks, prelude = sys.argv[1:]
exec(prelude)

async def main():
    stores = Stores(Storage(cache_dir=folder, cache_size=limit))
    files = await opened(stores, [f"{{site}}/{{n}}.tar" for n in range({COUNT})])
    contents = [payload(n, {SIZE}) for n in range({COUNT})]
    await epoch(stores, files, contents, 0, share=slice(int(rank), None, int(ranks)))
    await stores.close()

uvloop.run(main())
"""

DIE_IN_A_WRITE = """
import itertools, os
pwrite, large = os.pwrite, itertools.count()
def dying(descriptor, content, offset):
    if len(content) > 100_000 and next(large) == 5:
        pwrite(descriptor, content[: len(content) // 2], offset)
        os.kill(os.getpid(), 9)
    return pwrite(descriptor, content, offset)
os.pwrite = dying
"""

# The kernel then cuts writes short and refuses the rest, as on a full disk.
RUN_OUT_OF_SPACE = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000,) * 2)"


@pytest.fixture
def start(bucket, site, tmp_path):
    for number, content in enumerate(CONTENTS):
        bucket.put(f"{number}.tar", content)

    def start(limit="1GB", rank=0, ranks=1, prelude=""):
        command = child.command(RANK, site, tmp_path, limit, rank, ranks, prelude)
        environment = child.environment(PYTHONSAFEPATH="1")
        return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)

    return start


def outcome(process):
    complaint = process.communicate(timeout=120)[1]
    return process.returncode, complaint


@pytest.fixture
def next_epoch(make, proxy, site, tmp_path):
    """Checks every byte of another epoch, and gives the share that was fetched."""

    async def next_epoch(limit="1GB"):
        proxy.requests.clear()
        stores = make(cache_dir=tmp_path, cache_size=limit)
        await epoch(stores, await opened(stores, site + "/{0..3}.tar"), CONTENTS, seed=1)
        await stores.close()
        return proxy.sent() / (COUNT * SIZE)

    return next_epoch


async def test_ranks_fill_it_together(start, proxy, next_epoch):
    ranks = [start(rank=rank, ranks=3) for rank in range(3)]
    assert list(map(outcome, ranks)) == [(0, "")] * 3
    assert proxy.sent() < 1.05 * COUNT * SIZE
    assert await next_epoch() == 0


async def test_the_limit_holds_among_ranks(start, next_epoch, tmp_path):
    ranks = [start("10MB", rank, 3) for rank in range(3)]
    assert list(map(outcome, ranks)) == [(0, "")] * 3
    assert disk_use(tmp_path) <= 10_000_000
    assert await next_epoch("10MB") < 0.4
    assert disk_use(tmp_path) <= 10_000_000


async def test_a_process_killed_in_a_write_leaves_no_partial_data(start, next_epoch, tmp_path):
    assert outcome(start(prelude=DIE_IN_A_WRITE)) == (-signal.SIGKILL, "")
    assert await next_epoch() > 0
    assert not list(tmp_path.glob("*/*.lease"))
    assert await next_epoch() == 0


@pytest.mark.parametrize("entries_exist", [False, True])
async def test_a_full_disk_stops_only_the_cache(
    start, next_epoch, make, site, tmp_path, entries_exist
):
    if entries_exist:
        stores = make(cache_dir=tmp_path)
        for file in await opened(stores, site + "/{0..3}.tar"):
            await file.read_into(0, memoryview(bytearray(1)))
    status, complaint = outcome(start(prelude=RUN_OUT_OF_SPACE))
    assert status == 0 and complaint.startswith("The cache in") and complaint.count("\n") == 1
    assert await next_epoch() > 0.5
    assert await next_epoch() == 0
