"""The number of connections, and of the ranges that wait for them."""

import asyncio
import random

import pytest

from rig.proxy import Delay
from storage.reading import fetched, opened
from streamloader.runtime.tasks import cancel
from streamloader.storage.http import concurrency


@pytest.mark.parametrize("needed", [4, 30, 100, 1000])
def test_connections_settle_near_the_fewest_that_fill_the_link(needed):
    tuner, noise, limits = concurrency.Tuner(concurrency.MOST), random.Random(0), []
    for _ in range(200):
        tuner.measured(min(tuner.limit, needed) * noise.uniform(0.98, 1.02))
        limits.append(tuner.limit)
    best = min(max(needed, concurrency.FEWEST), concurrency.MOST)
    assert 0.9 * best <= sorted(limits[20:])[90] <= 1.6 * best


def test_a_slow_start_is_not_taken_for_a_want_of_connections():
    tuner = concurrency.Tuner(concurrency.MOST)
    for rate in (0.3, 1, 1, 1):
        tuner.measured(rate)
    assert tuner.limit < concurrency.AT_FIRST


def test_noise_adds_no_connections_while_their_queue_runs_empty():
    tuner, noise, limits = concurrency.Tuner(concurrency.MOST), random.Random(0), []
    for _ in range(200):
        tuner.measured(min(tuner.limit, 16) * noise.uniform(0.8, 1.2), ran_empty=tuner.limit > 24)
        limits.append(tuner.limit)
    assert sorted(limits)[180] <= 24 * 1.5


def test_a_climb_goes_on_for_as_long_as_it_pays():
    tuner = concurrency.Tuner(concurrency.MOST)
    for _ in range(8):
        tuner.measured(tuner.limit, ran_empty=tuner.limit > concurrency.AT_FIRST)
    assert tuner.limit > 0.9 * concurrency.MOST


def test_connections_halve_when_the_server_is_busy_and_then_recover():
    tuner = concurrency.Tuner(concurrency.MOST)
    tuner.throttled()
    assert tuner.limit == concurrency.AT_FIRST // 2
    for _ in range(10):
        tuner.measured(tuner.limit)
    assert tuner.limit > concurrency.AT_FIRST


@pytest.mark.parametrize("connections", [None, 4])
async def test_only_an_open_setting_is_tuned(make, bucket, monkeypatch, timing, connections):
    timing["measure_for"] = 0
    monkeypatch.setattr(concurrency, "AT_FIRST", 4)
    stores = make(connections=connections)
    (file,) = await opened(stores, bucket.put("x.tar", b"abc"))
    assert await fetched(stores, [(file, 1, 1)] * 42) == [b"b"] * 42
    assert (file.client.limiter.limit > 4) == (connections is None)


async def test_reads_are_put_off_in_order_while_enough_are_waiting(make, bucket, proxy):
    stores, begun = make(connections=2), []
    (file,) = await opened(stores, bucket.put("x.tar", b"abc"))
    proxy.inject(Delay(1000), times=2)

    async def chunk(number):
        await stores.room_for(file)
        begun.append(number)
        return await fetched(stores, [(file, 1, 1)] * 12)

    first, *later = (asyncio.create_task(chunk(number)) for number in range(4))
    while len(proxy.data_requests()) < 2:
        await asyncio.sleep(0.01)
    assert begun == [0]
    await cancel([first])
    assert await asyncio.gather(*later) == [[b"b"] * 12] * 3 and begun == [0, 1, 2, 3]
