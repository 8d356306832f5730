"""Without a batch size, samples travel in groups. `prefetch=1` has none, so it is the reference."""

import asyncio
import itertools
import json
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import streamloader as sl
from rig import child
from rig.proxy import Handler, Server
from rig.reading import labelled, saved
from rig.shards import numbered, payload, tar_bytes, write_shards
from streamloader.pipeline.decoding import single_samples

COUNT = 151
BAD = (0, 30, 31, 84, 149, 150)


def members(n):
    label = b"bad" if n in BAD else b"%d" % n
    rare = [(f"{n:06d}.txt", b"" if n % 2 else b"text")] if n % 3 == 0 else []
    return [*numbered(n), (f"{n:06d}.json", b'{"n": %d}' % n), (f"{n:06d}.id", label), *rare]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("singles"), [50, 51, 50], members)


def singly(data, **options):
    return labelled(data, **{"batch_size": None, "fields": None} | options)


def trace(data, **options):
    """Two epochs of samples, each with the types of its values and the state after it."""
    seen = []
    with singly(data, **options) as loader:
        for sample in itertools.chain(loader, loader):
            stats = loader.stats()
            counts = [stats[name] for name in ("batches", "samples", "bytes", "skipped")]
            seen.append((repr(sample), saved(loader), counts))
    return seen


def with_seed(sample, seed):
    return {"seed": seed, **sample} if int(sample["__key__"]) % 2 else {"other": [seed]}


LIGHT = {"about": sl.Json("json"), "label": sl.Int("cls"), "text": sl.Text("txt", default="")}
CASES = {
    "raw": {},
    "unnamed": {"metadata": False},
    "shuffled": {"shuffle": True, "shuffle_window": 40},
    "read": {"storage": sl.Storage(mmap=False), "shuffle": True},
    "fields": {"fields": LIGHT, "shuffle": "full"},
    "auto": {"fields": {"about": sl.Auto("json"), "label": sl.Int("cls")}},
    "endless": {"batches_per_epoch": 200, "shuffle": True},
    "filler": {"rank": 1, "world_size": 2},
    "dropped": {"rank": 0, "world_size": 2, "last_batch": "drop"},
    "skips": {"fields": {"label": sl.Int("id")}, "on_error": "skip"},
    "map": {"fields": LIGHT, "stages": [sl.Map(with_seed)]},
    "arrays": {"stages": [sl.Map(lambda s: {"x": np.arange(int(s["cls"]) % 5)})]},
    "filter": {"stages": [sl.Filter(lambda s: int(s["cls"]) % 4 > 0)]},
}


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_groups_change_no_sample_state_or_count(paths, case, index):
    if not index and case in ("fields", "filler", "dropped"):
        pytest.skip("needs an index")
    data = sl.shards(paths, index=index)
    assert trace(data, **CASES[case]) == trace(data, prefetch=1, **CASES[case])


def test_groups_change_nothing_in_a_mix(paths):
    data = sl.mix({sl.shards(paths[:1]): 2, sl.shards(paths[1:]): 1})
    assert trace(data, shuffle=True) == trace(data, shuffle=True, prefetch=1)


@pytest.mark.parametrize("index", [True, False])
def test_a_state_from_within_a_group_resumes_with_the_next_sample(paths, index):
    data = sl.shards(paths, index=index)
    with singly(data, shuffle=True) as first, singly(data, shuffle=True) as second:
        samples = iter(first)
        assert len(list(itertools.islice(samples, 40))) == 40
        second.load_state_dict(saved(first))
        assert list(second) == list(samples)


def test_members_are_plain_bytes_that_outlive_the_loader(paths):
    with singly(paths) as loader:
        sample = list(loader)[40]
    assert json.loads(sample["json"]) == {"n": 40} and sample["cls"].decode() == "40"
    assert pickle.loads(pickle.dumps(sample)) == sample and type(sample["bin"]) is bytes


def test_every_sample_before_a_bad_one_is_delivered(paths):
    with singly(paths[1:], fields={"label": sl.Int("id")}) as loader:
        seen = []
        with pytest.raises(sl.DataError, match="sample '000084'"):
            seen.extend(sample["label"] for sample in loader)
        assert seen == list(range(50, 84)) and loader.state_dict()["batch"] == 34


@pytest.mark.parametrize("ending", ["closed", "newer"])
def test_a_group_in_hand_ends_with_its_loop(tmp_path, ending):
    paths = write_shards(tmp_path, [COUNT], lambda n: numbered(n, 10_000))
    with singly(paths) as loader:
        samples = iter(loader)
        assert len(list(itertools.islice(samples, 40))) == 40
        if ending == "closed":
            loader.close()
            assert loader.state_dict()["batch"] == 40
            maps = Path("/proc/self/maps")
            assert not (maps.exists() and paths[0] in maps.read_text())
        else:
            assert next(iter(loader))["cls"] == b"0"
        with pytest.raises(RuntimeError, match=ending):
            next(samples)


def test_a_group_in_hand_does_not_go_on_in_a_forked_child(paths):
    code = """
        import itertools, os, sys, warnings, streamloader as sl
        warnings.simplefilter("ignore", DeprecationWarning)
        with sl.Loader(sl.shards(sys.argv[1:]), device="cpu") as loader:
            list(itertools.islice(samples := iter(loader), 40))
            if os.fork() == 0:
                try:
                    next(samples)
                except RuntimeError as error:
                    print(error, flush=True)
                os._exit(0)
            os.wait()
            assert next(samples)["cls"] == b"40"
    """
    assert "forked" in child.run(code, *paths)


@pytest.mark.parametrize("size", [10, 10_000])
def test_small_and_large_members_are_the_same_as_written(tmp_path, size):
    with singly(write_shards(tmp_path, [40], lambda n: numbered(n, size))) as loader:
        assert [sample["bin"] for sample in loader] == [payload(n, size) for n in range(40)]


def test_an_epoch_chosen_within_a_group_shows_only_until_the_next_sample(paths):
    with singly(paths) as loader:
        samples = iter(loader)
        assert len(list(itertools.islice(samples, 40))) == 40
        loader.set_epoch(5)
        assert loader.state_dict()["epoch"] == 5
        next(samples)
        assert (loader.state_dict()["epoch"], loader.state_dict()["batch"]) == (0, 41)


def test_threads_that_share_a_loop_get_each_sample_once(paths):
    with singly(paths) as loader, ThreadPoolExecutor(4) as threads:
        shares = threads.map(list, [iter(loader)] * 4)
        assert sorted(int(s["cls"]) for some in shares for s in some) == list(range(COUNT))


async def test_tasks_that_share_a_loop_get_each_sample_once(paths):
    async def drain(samples):
        return [int(sample["cls"]) async for sample in samples]

    async with singly(paths) as loader:
        shares = await asyncio.gather(*map(drain, [aiter(loader)] * 4))
    assert sorted(itertools.chain(*shares)) == list(range(COUNT))


def test_an_interrupt_while_a_sample_is_copied_loses_nothing(tmp_path, monkeypatch):
    real, interrupts = single_samples.copying, [KeyboardInterrupt]

    def interrupted(*arguments):
        def finish(row, sample):
            if row == 2 and interrupts:
                raise interrupts.pop()
            real(*arguments)(row, sample)

        return finish

    monkeypatch.setattr(single_samples, "copying", interrupted)
    with singly(write_shards(tmp_path, [30], lambda n: numbered(n, 10_000))) as loader:
        samples, seen = iter(loader), []
        with pytest.raises(KeyboardInterrupt):
            seen.extend(samples)
        assert loader.state_dict()["batch"] == len(seen)
        assert [int(sample["cls"]) for sample in [*seen, *samples]] == list(range(30))


def test_a_refused_shard_comes_after_as_many_samples_as_without_groups():
    shard, refused = tar_bytes(m for n in range(1500) for m in numbered(n, 10)), set()

    class Refusing(Handler):
        def do_GET(self):
            if self.path in refused or not self.path.endswith(".tar"):
                return self.answer(403, {})
            start, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            body = shard[start : last + 1]
            span = f"bytes {start}-{start + len(body) - 1}/{len(shard)}"
            self.answer(206, {"Content-Range": span, "ETag": '"same"'}, body)

    def delivered(url, **options):
        seen = []
        refused.clear()
        with singly(sl.shards(url + "/{0..2}.tar", index=True), **options) as loader:
            refused.add("/2.tar")
            with pytest.raises(sl.StorageError, match=r"2\.tar"):
                seen.extend(loader)
        return len(seen)

    with Server(Refusing) as server:
        assert delivered(server.url) == delivered(server.url, prefetch=1) > 0


def test_copying_on_the_trainers_thread_counts_as_its_wait(tmp_path, monkeypatch):
    monkeypatch.setattr(single_samples, "copying", lambda *_: lambda *_: time.sleep(0.01))
    with singly(write_shards(tmp_path, [40], lambda n: numbered(n, 100_000))) as loader:
        list(loader)
    assert loader.stats()["bottleneck"] == "decode"
