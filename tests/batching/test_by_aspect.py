"""`AspectBuckets` keeps the promises, and leaves few pictures outside their nearest bucket."""

import itertools
import json
import logging
import pickle
import random
import tarfile

import numpy as np
import PIL.Image
import pytest

import streamloader as sl
from rig import child
from rig.reading import labels, plain, saved, valid_labels
from rig.shards import encoded, write_shards
from streamloader.batching.pooled import by_aspect

from . import pictures
from .pictures import SIZES, nearest, size_of
from .test_pooled import is_wanted, run


@pytest.fixture(autouse=True)
def short_parts(monkeypatch):
    monkeypatch.setattr(by_aspect, "_PART_BATCHES", 2)
    monkeypatch.setattr(by_aspect, "_PART_SAMPLES", 1)


def unchanged(sample):
    return sample


class Case:
    """A random dataset, and options to read it with."""

    def __init__(self, folder, seed):
        self.random = chance = random.Random(seed)
        counts = [chance.randint(4, 20) for _ in range(chance.randint(3, 4))]
        bad = set(chance.sample(range(sum(counts)), 3)) if seed % 2 else set()
        self.paths, self.ranks = pictures.write(folder, counts, bad), chance.randint(1, 3)
        known = dict(zip(self.paths, counts, strict=True))
        self.data = sl.shards(self.paths, **{"index": False, "counts": known} if seed % 3 else {})
        self.filters = seed % 4 == 3
        self.options = {
            "pool": chance.choice([1, 3, 5, 512]),
            "batch_size": chance.randint(1, 4),
            "last_batch": chance.choice(["partial", "pad"]),
            "stages": [sl.Filter(is_wanted)] * self.filters + [sl.Map(unchanged)] * (seed % 5 < 2),
            "storage": sl.Storage(mmap=chance.random() < 0.5),
            "on_error": "skip" if bad else "raise",
            "seed": seed,
            "world_size": self.ranks,
        } | ({"shuffle": True, "shuffle_window": 5} if seed % 7 else {})
        self.wanted = [
            n for n in range(sum(counts)) if n not in bad and not (self.filters and n % 4 == 1)
        ]

    def loader(self, rank, **options):
        options = {"rank": rank, "prefetch": self.random.choice([1, 2, None])} | options
        return pictures.loader(self.data, **self.options | options)


def seeds(quick):
    return [*quick, *(pytest.param(n, marks=pytest.mark.slow) for n in range(100, 160))]


@pytest.mark.parametrize("seed", seeds([0, 1, 3]))
def test_a_pass_gives_each_sample_once_and_resumes_exactly(tmp_path, seed):
    case = Case(tmp_path, seed)
    options = {"level": not case.filters, "epochs": 2}
    runs = [run(case.loader(rank, **options)) for rank in range(case.ranks)]
    for epoch in range(2):
        batches = [batch for own in runs for batch, state in own if state["epoch"] == epoch]
        valid = (itertools.compress(batch["label"], batch["__valid__"]) for batch in batches)
        assert sorted(itertools.chain(*valid)) == case.wanted
        assert {np.shape(batch["image"])[2:] for batch in batches} <= set(SIZES)
    if not case.filters:
        with case.loader(0) as loader:
            assert {len(own) for own in runs} == {2 * len(loader)}
    for _ in range(3):
        rank = case.random.randrange(case.ranks)
        stop = case.random.randrange(len(runs[rank]))
        state = runs[rank if case.filters else case.random.randrange(case.ranks)][stop][1]
        assert run(case.loader(rank, **options), state) == runs[rank][stop + 1 :]


@pytest.mark.parametrize("seed", seeds([1, 2]))
def test_any_ranks_state_resumes_endless_data(tmp_path, seed):
    case = Case(tmp_path, seed)
    steps = case.random.randint(2, 9)
    options = {"batches_per_epoch": steps, "epochs": 3}
    if seed % 2 == 0:
        case.data = sl.mix({case.data: 2, sl.shards(case.paths[:2]): 1})
    runs = [run(case.loader(rank, **options)) for rank in range(case.ranks)]
    assert {len(own) for own in runs} == {3 * steps}
    for _ in range(2):
        rank, other = (case.random.randrange(case.ranks) for _ in range(2))
        stop = case.random.randrange(3 * steps)
        assert run(case.loader(rank, **options), runs[other][stop][1]) == runs[rank][stop + 1 :]
    assert run(case.loader(0, **options), epoch=2) == runs[0][2 * steps :]


def displaced(batches):
    return [
        number
        for batch in batches
        for number in batch["label"].tolist()
        if batch["image"].shape[2:] != nearest(size_of(number))
    ]


def test_only_the_end_of_a_pool_moves_pictures(tmp_path):
    data = sl.shards(pictures.write(tmp_path, [203]))
    with pictures.loader(data, batch_size=4, shuffle=True) as loader:
        batches = list(loader)
    assert [len(batch["label"]) for batch in batches] == [4] * 50 + [3]
    assert not displaced(batches[:44])
    assert len(displaced(batches)) <= (len(SIZES) - 1) * 2  # half a batch at each border
    with pictures.loader(data, batch_size=4, pool=2) as loader:
        assert len(displaced(loader)) > 30


def test_leftovers_go_next_door_and_the_short_batch_to_the_odd_ones(tmp_path):
    sizes = [(30, 10)] * 4 + [(16, 16)] + [(12, 16)] * 3

    def members(n):
        return [(f"{n}.jpg", encoded(PIL.Image.new("L", sizes[n]))), (f"{n}.cls", b"%d" % n)]

    def batches(count):
        data = sl.shards(write_shards(tmp_path / str(count), [count], members))
        with pictures.loader(data, batch_size=4, pool=3) as loader:
            return {batch["image"].shape[2:]: batch["label"].tolist() for batch in loader}

    assert batches(8) == {(8, 26): [0, 1, 2, 3], (16, 12): [4, 5, 6, 7]}
    assert list(batches(5).items()) == [((8, 26), [0, 1, 2, 3]), ((16, 16), [4])]


@pytest.mark.parametrize("filters", [False, True])
def test_a_dropped_last_batch_is_of_the_last_samples_whatever_their_shape(tmp_path, filters):
    data = sl.shards(pictures.write(tmp_path, [23]))
    stages = [sl.Filter(lambda _: True)] * filters
    with pictures.loader(data, batch_size=5, last_batch="drop", stages=stages) as loader:
        assert sorted(valid_labels(loader)) == list(range(20))


def test_a_rank_with_no_sample_left_gives_a_filler(tmp_path):
    data = sl.shards(pictures.write(tmp_path, [7]))
    with pictures.loader(data, rank=1, world_size=2, last_batch="pad") as loader:
        *_, last = loader
    assert not last["__valid__"].any()
    assert last["image"].shape == (3, 3, *nearest(size_of(last["label"][0])))


def test_single_samples_each_take_their_nearest_bucket(tmp_path):
    with pictures.loader(sl.shards(pictures.write(tmp_path, [12])), batch_size=None) as loader:
        found = [(int(sample["label"]), sample["image"].shape[1:]) for sample in loader]
    assert found == [(n, nearest(size_of(n))) for n in range(12)]


def test_the_picture_that_a_map_leaves_decides(tmp_path):
    def swapped(sample):
        return sample | {"image": pictures.content(sample["label"] + 1)}

    data = sl.shards(pictures.write(tmp_path, [9]))
    with pictures.loader(data, batch_size=1, stages=[sl.Map(swapped)]) as loader:
        shapes = [batch["image"].shape[2:] for batch in loader]
    assert shapes == [nearest(size_of(n + 1)) for n in range(9)]


def test_a_bad_picture_is_an_error_or_has_a_stand_in_of_its_batch(tmp_path):
    data = sl.shards(pictures.write(tmp_path, [40], bad={0, 31}))
    with pictures.loader(data) as loader, pytest.raises(sl.DataError, match=r"000000.*an image"):
        list(loader)
    with pictures.loader(data, on_error="skip", batch_size=4) as loader:
        batches = list(loader)
        assert loader.stats()["skipped"] == 2
    assert all(set(labels([batch])[0]) == set(valid_labels([batch])) for batch in batches)


def test_skips_and_rejects_are_counted_once_wherever_it_resumes(tmp_path):
    data = sl.shards(pictures.write(tmp_path, [40], bad={0, 18, 39}))
    options = {"stages": [sl.Filter(is_wanted)], "on_error": "skip", "pool": 6}
    for stop in range(1, 10):
        with pictures.loader(data, **options) as first:
            list(itertools.islice(first, stop))
        with pictures.loader(data, **options) as second:
            second.load_state_dict(saved(first))
            list(second)
        for name, count in (("skipped", 3), ("rejected", 10)):
            assert first.stats()[name] + second.stats()[name] == count


def test_another_rank_finds_its_pool_by_arithmetic(tmp_path, caplog):
    data = sl.shards(pictures.write(tmp_path, [90]))
    options = {"pool": 5, "world_size": 2, "epochs": 1, "shuffle": True}
    first, second = (run(pictures.loader(data, rank=rank, **options)) for rank in range(2))
    with caplog.at_level(logging.INFO, "streamloader"):
        assert run(pictures.loader(data, rank=1, **options), first[11][1]) == second[12:]
    assert "reads past" not in caplog.text and first[11][1]["batching"]["given"] == 2


def test_a_state_fits_only_its_own_buckets(tmp_path):
    data = sl.shards(pictures.write(tmp_path, [12]))
    state = run(pictures.loader(data, epochs=1))[1][1]
    for size in (16, sl.AspectBuckets(SIZES[1:]), sl.AspectBuckets(SIZES, pool=9)):
        loader = pictures.loader(data, fields={"image": sl.Image("jpg", size=size)})
        with loader, pytest.raises(ValueError, match="has batching=AspectBuckets"):
            loader.load_state_dict(state)


def test_a_split_and_a_python_source(tmp_path):
    train, _ = sl.shards(pictures.write(tmp_path, [40])).split([3, 1])

    def rows():
        yield from ({"jpg": pictures.content(n), "cls": n} for n in range(20))

    for data in (train, sl.external(rows)):
        with pictures.loader(data) as loader, pictures.loader(data, batch_size=1) as single:
            assert sorted(valid_labels(loader)) == valid_labels(single) != []


def test_pictures_in_a_table(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = [{"jpg": {"bytes": pictures.content(n), "path": None}, "cls": n} for n in range(40)]
    parquet.write_table(pyarrow.Table.from_pylist(rows), path := tmp_path / "a.parquet", 9)
    found = []
    for data in (sl.parquet(path), sl.shards(pictures.write(tmp_path, [40]))):
        with pictures.loader(data) as loader:
            found.append([(batch["image"].shape, batch["label"].tolist()) for batch in loader])
    assert found[0] == found[1]


@pytest.mark.parametrize("buckets", [{"sizes": SIZES, "pool": 4}, {"area": 256, "step": 4}])
def test_json_and_pickle_keep_it(tmp_path, buckets):
    fields = {"image": sl.Image("jpg", size=sl.AspectBuckets(**buckets), geometry=True)}
    loader = pictures.loader(sl.shards(pictures.write(tmp_path, [9])), fields=fields)
    text = loader.to_json()
    written = json.loads(json.dumps({"type": "AspectBuckets"} | buckets))
    assert json.loads(text)["fields"]["image"]["size"] == written
    copies = sl.Loader.from_json(text), pickle.loads(pickle.dumps(loader))
    with copies[0], copies[1], loader:
        assert list(map(plain, copies[0])) == list(map(plain, copies[1]))
        assert list(map(plain, copies[0])) == [*map(plain, loader), *map(plain, loader)][3:]
    with pytest.raises(ValueError, match=r"fields\.image\.size: 'pol' is unknown"):
        sl.Loader.from_json(text.replace('"AspectBuckets"', '"AspectBuckets", "pol": 1'))


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"repeats": 2}, "repeats and AspectBuckets both decide"),
        ({"batching": sl.ByLength("label")}, "batching and AspectBuckets both decide"),
        (
            {
                "fields": {
                    n: sl.Image("jpg", size=sl.AspectBuckets([(8, len(n))])) for n in ("a", "bb")
                }
            },
            "'a' and 'bb' have different AspectBuckets",
        ),
    ],
)
def test_what_else_decides_a_batch_is_refused(options, why):
    with pytest.raises(ValueError, match=why):
        pictures.loader(sl.shards("none.tar"), **options)


@pytest.mark.slow
def test_pictures_that_wait_long_keep_no_fetch_buffer(tmp_path):
    with open(path := tmp_path / "holes.tar", "wb") as shard:  # 512 MiB, of which little is stored
        for n in range(4096):
            # Every so often comes one of a rare shape, whose bucket never fills.
            size = (30, 10) if n % 66 == 0 else (8, 8)
            (member := tarfile.TarInfo(f"{n}.jpg")).size = 2**17
            shard.write(member.tobuf() + (content := encoded(PIL.Image.new("L", size))))
            shard.seek(member.size - len(content), 1)
        shard.write(bytes(1024))
    code = """
        import sys, streamloader as sl
        from rig.child import peak_mebibytes as peak
        from streamloader.batching.pooled import by_aspect
        by_aspect._PART_BATCHES, by_aspect._PART_SAMPLES = 2, 1
        fields = {"image": sl.Image("jpg", size=sl.AspectBuckets([(4, 4), (4, 12)]))}
        options = {"memory": "96MiB", "storage": sl.Storage(mmap=False), "device": "cpu"}
        with sl.Loader(sl.shards(sys.argv[1]), fields=fields, batch_size=64, **options) as loader:
            before = peak()
            print(sum(len(batch["image"]) for batch in loader), peak() - before)
    """
    count, grown = map(int, child.run(code, path).split())
    assert count == 4096 and grown < 160


def test_copies_of_a_picture_are_in_different_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(by_aspect, "_PART_BATCHES", 16)
    data = sl.shards(pictures.write(tmp_path, [23]))
    with pictures.loader(data, batch_size=4, batches_per_epoch=30, shuffle=True) as loader:
        assert {len(set(batch["__key__"])) for batch in loader} == {4}
