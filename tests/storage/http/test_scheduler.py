"""Groups of ranges, which share the connections and end apart."""

import asyncio
import gc
import random
import weakref

import numpy as np
import pytest

from rig.proxy import Cut, Delay, Drop, Refuse, Stall
from rig.shards import payload
from storage.reading import fetched, opened
from streamloader.runtime.tasks import cancel
from streamloader.storage.errors import MissingError
from streamloader.storage.stores import Read

pytestmark = pytest.mark.usefixtures("transport", "hurry")

CONTENT = payload(6, 2**20)
PIECE = 40_000


@pytest.fixture
def url(bucket, proxy):
    return bucket.put("x.tar", CONTENT)


def spans(file, count):
    return [(file, number * 1000, PIECE) for number in range(count)]


def pieces(count):
    return [CONTENT[number * 1000 :][:PIECE] for number in range(count)]


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


async def test_another_request_gets_a_slot_among_many_ranges(make, proxy, url):
    stores = make(connections=1)
    (file,) = await opened(stores, url)
    proxy.inject(Delay(0.02), times=None)
    read = asyncio.create_task(fetched(stores, spans(file, 60)))
    await until(proxy.data_requests)
    await stores.open(url)
    assert await fetched(stores, [(file, 5, 3)]) == [CONTENT[5:8]]
    assert not read.done()
    await cancel([read])


async def test_an_error_ends_its_own_group_and_no_other(make, bucket, proxy, url):
    stores = make(connections=3)
    file, gone = await opened(stores, url, bucket.put("gone.tar", CONTENT))
    proxy.inject(Refuse(404, "NoSuchKey"), None, lambda request: "gone" in request.path)
    groups = [spans(file, 9), [*spans(file, 4), (gone, 0, 9), *spans(file, 40)], spans(file, 9)]
    before, failed, after = await asyncio.gather(
        *(fetched(stores, group) for group in groups), return_exceptions=True
    )
    assert before == after == pieces(9) and isinstance(failed, MissingError)


async def test_a_cancelled_group_is_left_alone_and_the_others_arrive(make, proxy, url, timing):
    timing["least_hedge_after"] = 0.02
    stores, rng = make(connections=6, timeout=0.2), random.Random(0)
    (file,) = await opened(stores, url)
    proxy.inject_at_random(0.15, [Cut(), Stall(), Drop(), Delay(0.06), Refuse(500)])
    tasks, abandoned = asyncio.all_tasks(), []

    async def group():
        count = rng.randint(1, 12)
        rooms = np.zeros((count, PIECE), np.uint8)
        reads = [Read(file, 1000 * number, room.data) for number, room in enumerate(rooms)]
        read = asyncio.create_task(stores.read(reads, in_place=False))
        if (await asyncio.wait([read], timeout=rng.choice([None, rng.random() / 20])))[0]:
            await read
            assert [room.tobytes() for room in rooms] == pieces(count)
        else:
            await cancel([read])
        rooms[:] = 0
        abandoned.append(rooms)

    for _ in range(12):
        await asyncio.gather(*(group() for _ in range(5)))
    await until(lambda: asyncio.all_tasks() <= tasks)
    await stores.close()
    assert not any(rooms.any() for rooms in abandoned)


@pytest.mark.parametrize("ending", ["filled", "cancelled", "failed"])
async def test_a_group_that_has_ended_holds_no_buffer(make, bucket, proxy, url, ending):
    stores = make(connections=2, timeout=0.5)
    (file,) = await opened(stores, url)
    if ending == "cancelled":
        proxy.inject(Stall(), times=None)
    elif ending == "failed":
        bucket.put("x.tar", CONTENT[::-1])
    rooms = np.zeros((8, PIECE), np.uint8)
    alive = weakref.ref(rooms)
    gc.disable()
    try:
        read = asyncio.create_task(stores.read([Read(file, 0, r.data) for r in rooms], False))
        del rooms
        await until(read.done if ending != "cancelled" else proxy.data_requests)
        await cancel([read])
        del read
        async with asyncio.timeout(20):
            await until(lambda: alive() is None)
    finally:
        gc.enable()
