"""However a loader is left, its process ends cleanly and nothing of it stays behind."""

import asyncio
import os
import signal
import subprocess
import threading

import pytest

import streamloader as sl
from rig import child
from rig.proxy import Proxy, Stall
from rig.reading import labelled, labels
from rig.shards import numbered, pictured, write_shards

PRELUDE = """
import asyncio, gc, os, signal, sys, threading, time
from pathlib import Path
import streamloader as sl
from rig.reading import labelled, labels

local, remote, device = sys.argv[1:]

def make(**options):
    fields = {"label": sl.Int("cls"), "image": sl.Image("jpg", size=16)}
    return labelled([local, remote], **{"fields": fields, "device": device} | options)

def descriptors():
    '''obstore closes its connections on threads of its own.'''
    for _ in range(100):
        table = [line.split() for line in Path("/proc/self/net/tcp").read_text().splitlines()]
        links = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
        if not any(link.endswith(f"[{row[9]}]") for row in table for link in links):
            break
        time.sleep(0.02)
    return len(links)

def held():
    lines = Path("/proc/self/maps").read_text().splitlines()
    lists = Path("/proc/self/task").glob("*/children")
    return {
        "threads": sorted(thread.name for thread in threading.enumerate()),
        "descriptors": descriptors(),
        "maps": [line for line in lines if ".tar" in line or "/dev/shm" in line],
        "children": [p for f in lists for p in f.read_text().split()],
    }

def wait_for_threads():
    for thread in threading.enumerate():
        if thread.name == "streamloader":
            thread.join()

def expect(kind, action):
    try:
        action()
    except kind as error:
        return error
    raise AssertionError(f"no {kind}")

# Libraries open a few things once, and keep them.
with make() as warm:
    everything = labels(warm)
asyncio.run(asyncio.sleep(0))
del warm
before = held()
"""

LEAVING = {
    "break": """
with make() as loader:
    for batch in loader:
        break
""",
    "break while batches wait for a thread": """
slow = sl.MapBatch(lambda batch: time.sleep(0.01) or batch)
for _ in range(10):
    with make(stages=[slow], prefetch=50, batches_per_epoch=10**9) as loader:
        for batch in loader:
            break
""",
    "async break": """
async def main():
    async with make() as loader:
        async for batch in loader:
            break
asyncio.run(main())
""",
    "error in the body": """
def train():
    with make() as loader:
        for batch in loader:
            1 / 0
expect(ZeroDivisionError, train)
""",
    "error in a stage": """
import traceback
def faulty(sample):
    return sample | {"x": 1 / (sample["label"] - 9)}
seen = []
with make(stages=[sl.Map(faulty)]) as loader:
    error = expect(ZeroDivisionError, lambda: seen.extend(loader))
assert labels(seen) == everything[:2]
assert "in faulty" in "".join(traceback.format_exception(error))
""",
    "timeouts lose no batch": """
async def main():
    seen, timeouts = [], 0
    async with make(prefetch=1) as loader:
        batches = aiter(loader)
        while len(seen) < len(everything):
            try:
                seen.append(await asyncio.wait_for(anext(batches), timeouts % 5 * 0.0005))
            except TimeoutError:
                timeouts += 1
            timeouts += 1
    assert labels(seen) == everything
asyncio.run(main())
""",
    "cancelled task": """
async def train(started):
    async with make(batches_per_epoch=10**9) as loader:
        async for batch in loader:
            started.set()
async def main():
    for wait in (False, True):
        task = asyncio.create_task(train(started := asyncio.Event()))
        await (started.wait() if wait else asyncio.sleep(0.001))
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
asyncio.run(main())
""",
    "dropped": """
gc.disable()
batch = next(iter(make()))
wait_for_threads()
""",
    "dropped in a cycle": """
loader = make()
cycle = [loader, iter(loader)]
cycle.append(cycle)
next(cycle[1])
del loader, cycle
gc.collect()
wait_for_threads()
""",
    "ctrl-c": """
def train():
    with make(batches_per_epoch=10**9) as loader:
        for number, batch in enumerate(loader):
            if number == 3:
                threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
expect(KeyboardInterrupt, train)
[thread.join() for thread in threading.enumerate() if isinstance(thread, threading.Timer)]
""",
    "ctrl-c at any moment": """
def interrupt(number, frame):
    global is_due
    if is_due:
        is_due = False
        raise KeyboardInterrupt
is_due = False
signal.signal(signal.SIGALRM, interrupt)
with make(batches_per_epoch=10**9, batch_size=1, prefetch=2) as loader:
    next(batches := iter(loader))
    for number in range(1500):
        try:
            is_due = True
            signal.setitimer(signal.ITIMER_REAL, 1e-6 * (1 + number % 150))
            while is_due:
                next(batches)
            for _ in range(3000):
                time.sleep(0.01)
            raise AssertionError("the interrupt was dropped")
        except KeyboardInterrupt:
            pass
    next(batches)
""",
    "closed twice": """
loader = make()
next(batches := iter(loader))
loader.close(), loader.close(), asyncio.run(loader.aclose())
assert "closed" in str(expect(RuntimeError, lambda: next(batches)))
assert "closed" in str(expect(RuntimeError, lambda: next(iter(loader))))
make().close()
""",
    "closed from another thread": """
loader = make(batches_per_epoch=10**9)
next(batches := iter(loader))
(closer := threading.Timer(0.05, loader.close)).start()
assert "closed" in str(expect(RuntimeError, lambda: all(batches)))
closer.join()
""",
    "for inside a running loop, zipped": """
async def main():
    with make() as one, make() as other:
        assert [a["label"].tolist() for a, _ in zip(one, other, strict=True)] == everything
asyncio.run(main())
""",
    "forked": """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
with make() as loader, make() as unused:
    fresh = make(device="cpu")
    next(batches := iter(loader))
    if (process := os.fork()) == 0:
        assert "forked" in str(expect(RuntimeError, lambda: next(batches)))
        loader.close()
        assert labels(fresh) == everything
        sys.exit() if device == "cpu" else os._exit(0)
    assert os.waitpid(process, 0)[1] == 0
    assert labels(batches) == everything[1:]
""",
}

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture
def urls(tmp_path, bucket):
    local, remote = write_shards(tmp_path, [40, 40], pictured)
    return local, *bucket.upload([remote])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("way", LEAVING)
def test_nothing_is_left(urls, way, device):
    code = PRELUDE + LEAVING[way]
    child.run(code + "assert held() == before, (before, held())", *urls, device, timeout=60)


def start(code, *arguments, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        child.command(PRELUDE + code, *arguments), env=child.environment(**variables), **pipes
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("ending", ["exit", "ctrl-c"])
def test_exit_with_full_queues_slow_stages_and_requests_in_flight(urls, bucket, ending, device):
    """The request would hang for an hour, and the queued stage calls for minutes."""
    code = """
kept = [iter(make(batches_per_epoch=10**9))]
next(kept[0])
slow = sl.Map(lambda sample: time.sleep(0.2 * (sample["label"] > 3)) or sample)
kept.append(iter(make(stages=[slow], batches_per_epoch=10**9)))
next(kept[1])
stalling = make(storage=sl.Storage(endpoint_url=os.environ["STALLING"], timeout=3600))
if os.environ["ENDING"] == "ctrl-c":
    list(stalling)
threading.Thread(target=lambda: expect(RuntimeError, lambda: list(stalling)), daemon=True).start()
signal.signal(signal.SIGINT, lambda *_: sys.exit())
time.sleep(3600)
"""
    with Proxy(bucket.endpoint) as proxy:
        stalled = threading.Event()
        proxy.inject(
            Stall(), None, lambda r: r.is_data and r.path.endswith(".tar") and not stalled.set()
        )
        with start(code, *urls, device, STALLING=proxy.url, ENDING=ending) as process:
            try:
                assert stalled.wait(60)
                threading.Event().wait(0.2)
                os.kill(process.pid, signal.SIGINT)
                errors = process.communicate(timeout=10)[1]
            finally:
                process.kill()
    if ending == "exit":
        assert (process.returncode, errors) == (0, "")
    else:
        assert errors.count("Traceback") == 1 and errors.endswith("KeyboardInterrupt\n")


def test_exit_while_another_thread_is_starting_a_loader(urls):
    code = """
starting, start = threading.Event(), threading.Thread.start
def slow_start(thread):
    if thread.name == "streamloader":
        starting.set()
        time.sleep(100)
    start(thread)
threading.Thread.start = slow_start
threading.Thread(target=lambda: list(make()), daemon=True).start()
print(starting.wait(60))
"""
    assert child.run(PRELUDE + code, *urls, "cpu") == "True\n"


def test_closing_does_not_cut_the_trainers_next_write_short(tmp_path):
    """An unbuffered `print` would lose the rest, and say nothing."""
    with labelled(write_shards(tmp_path, [4])) as loader:
        list(loader)
        reader = subprocess.Popen("sleep 0.5; cat >/dev/null", shell=True, stdin=subprocess.PIPE)
    with reader:
        assert os.write(reader.stdin.fileno(), bytes(2**21)) == 2**21


def test_a_trainer_on_a_thread_outlives_the_main_thread(urls):
    code = """
def train():
    threading.main_thread().join()
    print(labels(make()) == everything)
threading.Thread(target=train).start()
"""
    assert child.run(PRELUDE + code, *urls, "cpu") == "True\n"


@pytest.mark.parametrize("device", DEVICES)
def test_two_hundred_loaders_and_a_long_run_keep_nothing(urls, device):
    code = """
remote = local.replace("0000", "0001")
import functools
def objects():
    # botocore and yarl keep the last hundred or so endpoints and links.
    for cache in [one for one in gc.get_objects() if type(one) is type(functools.cache(int))]:
        if cache.cache_info().maxsize:
            cache.cache_clear()
    gc.collect()
    return len(gc.get_objects())
counts = []
for cycle in range(200):
    with make(prefetch=3) as loader:
        next(iter(loader))
    if cycle in (50, 199):
        counts.append(objects())
assert counts[1] - counts[0] < 100, counts
with make(prefetch=3, shuffle=True, fields={"label": sl.Int("cls")}) as loader:
    for epoch in range(150):
        list(loader)
        if epoch in (50, 149):
            counts.append(objects())
assert counts[3] - counts[2] < 500, counts
assert held() == before
"""
    child.run(PRELUDE + code, *urls, device, timeout=280)


def test_many_requests_in_flight_leave_no_connection_for_the_collector(tmp_path, bucket, urls):
    (large,) = bucket.upload(
        write_shards(tmp_path / "large", [300], lambda n: numbered(n, 100_000)), "large/"
    )
    code = f"""
gc.disable()
for _ in range(5):
    with labelled({large!r}, fields=None, shuffle=True, shuffle_window=32) as loader:
        next(iter(loader))
assert held() == before, (before, held())
"""
    child.run(PRELUDE + code, *urls, "cpu")


@pytest.mark.parametrize("index", [True, False])
def test_a_stalled_trainer_holds_no_more_than_memory(tmp_path, bucket, index):
    urls = bucket.upload(write_shards(tmp_path, [400], lambda n: [(f"{n}.bin", bytes(100_000))]))
    with Proxy(bucket.endpoint) as proxy:
        options = {
            "fields": None,
            "memory": "10MB",
            "prefetch": 2,
            "shuffle": True,
            "shuffle_window": 20,
        }
        with labelled(
            sl.shards(urls, index=index), storage=sl.Storage(endpoint_url=proxy.url), **options
        ) as loader:
            proxy.requests.clear()
            next(batches := iter(loader))
            threading.Event().wait(1)
            assert 2_000_000 < proxy.sent(".tar") < 10_000_000 + 3 * 400_000
            assert len(list(batches)) == 99


async def test_the_callers_loop_runs_while_the_loader_starts_and_waits(urls, bucket):
    """Each request is let through only by a task on the caller's loop."""
    loop = asyncio.get_running_loop()

    def after_a_turn_of_the_loop(request):
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(20)
        turns.append(request)

    with Proxy(bucket.endpoint) as proxy:
        turns = []
        proxy.inject(None, None, after_a_turn_of_the_loop)
        async with labelled(
            list(urls), storage=sl.Storage(endpoint_url=proxy.url, retries=0)
        ) as loader:
            assert len([batch async for batch in loader]) == 20
    assert len(turns) == len(proxy.requests) > 3


async def test_fetching_goes_on_while_the_trainer_blocks_its_loop(urls):
    reached = threading.Event()
    stages = [sl.Map(lambda sample: (sample["label"] == 79 and reached.set()) or sample)]
    # Twice the 20 batches, since the later half of those ahead may wait to share a thread.
    async with labelled(list(urls), stages=stages, prefetch=40) as loader:
        batches = aiter(loader)
        assert labels([await anext(batches)]) == [[0, 1, 2, 3]]
        assert reached.wait(30)
