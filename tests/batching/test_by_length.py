import collections
import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamloader as sl
from rig.shards import write_shards
from streamloader.batching.pooled import copies

from . import documents
from .documents import length_of

PICTURE = {"a": sl.Image("jpg", size=8)}
NESTING = sl.Map(lambda sample: sample | {"a": {"seconds": 3}})


def clips():
    chance = random.Random(0)
    yield from ({"json": str(chance.uniform(1, 30))} for _ in range(1000))


def read(data, batching, **options):
    with documents.loader(data, batching, **options) as loader:
        return list(loader)


@pytest.mark.parametrize(("budget", "batch_size"), [(None, 16), (300, None), (300, 24)])
def test_little_is_padding(budget, batch_size):
    options = {"fields": {"seconds": sl.Json("json")}, "batch_size": batch_size}
    batches = read(sl.external(clips), sl.ByLength("seconds", budget=budget), **options)
    seconds = [batch["seconds"] for batch in batches]
    padded = [max(some) * len(some) for some in seconds]
    assert sum(map(len, seconds)) == 1000 and sum(map(sum, seconds)) > 0.94 * sum(padded)
    assert max(padded) <= (budget or 480) and max(map(len, seconds)) <= (batch_size or 300)
    if not batch_size:
        assert sum(size + max(some) <= 300 for size, some in zip(padded, seconds, strict=True)) <= 3


@pytest.mark.parametrize(
    ("last_batch", "sizes", "valid"),
    [
        ("partial", [[3, 3, 1], [3, 3, 1]], 13),
        ("pad", [[3] * 3] * 2, 13),
        ("drop", [[3, 3]] * 2, 12),
    ],
)
def test_the_last_batch(tmp_path, last_batch, sizes, valid):
    data = sl.shards(documents.write(tmp_path, [13]))
    options = {"batch_size": 3, "last_batch": last_batch, "world_size": 2, "shuffle": True}
    ranks = [read(data, sl.ByLength("ids"), rank=rank, **options) for rank in range(2)]
    assert [[len(batch["ids"]) for batch in own] for own in ranks] == sizes
    labels = [n for own in ranks for b in own for n in b["label"][b["__valid__"]].tolist()]
    assert len(labels) == len(set(labels)) == valid


def test_ranks_have_their_long_batches_in_the_same_steps(tmp_path):
    data = sl.shards(documents.write(tmp_path, [368]))
    options = {"batch_size": 23, "world_size": 2, "shuffle": True}
    first, second = (
        [batch["ids"].shape[1] for batch in read(data, sl.ByLength("ids"), rank=rank, **options)]
        for rank in range(2)
    )
    assert np.array_equal(np.argsort(first), np.argsort(second))
    assert first not in (sorted(first), sorted(first, reverse=True))


@pytest.mark.parametrize(
    "value", [lambda n: [0] * n, lambda n: [np.zeros(n)], lambda n: "x" * n, np.float32]
)
def test_the_length_may_come_from_a_map_that_runs_once(tmp_path, value):
    def add(sample):
        assert "value" not in sample
        if sample["label"] == 30:
            raise sl.DataError("It is bad.")
        return sample | {"value": value(length_of(sample["label"]))}

    data = sl.shards(documents.write(tmp_path, [46]))
    options = {"stages": [sl.Map(add)], "batch_size": 2, "on_error": "skip"}
    batches = read(data, sl.ByLength("value"), **options)
    assert len(batches) == 23 and sum(batch["__valid__"].sum() for batch in batches) == 45
    assert sum(np.ptp(b["ids_lengths"][b["__valid__"]]) for b in batches) < 23


def test_a_region_decides_the_length(tmp_path):
    fields = {"ids": sl.Array("npy", pad=True, region=np.s_[:4])}
    data = sl.shards(documents.write(tmp_path, [20]))
    assert (
        max(b["ids"].size for b in read(data, sl.ByLength("ids", budget=12), fields=fields)) == 12
    )


def test_a_stand_in_keeps_to_the_budget(tmp_path):
    def members(number):
        array, label = documents.members(number)
        return [array, (label[0], b"bad") if number % 9 == 0 else label]

    data = sl.shards(write_shards(tmp_path, [90], members))
    batches = read(data, sl.ByLength("ids", budget=100), on_error="skip", shuffle=True)
    assert max(batch["ids"].size for batch in batches) <= 100
    assert sum(batch["__valid__"].sum() for batch in batches) == 80


@pytest.mark.parametrize(
    ("make", "options", "error", "why"),
    [
        (lambda: sl.ByLength("ids"), {}, ValueError, "needs a batch_size"),
        (lambda: sl.ByLength("id", budget=9), {}, ValueError, "the fields are 'ids'"),
        (lambda: sl.ByLength(3), {}, TypeError, "name or a function"),
        (lambda: sl.ByLength("ids", budget=0), {}, ValueError, "above 0"),
        (lambda: sl.ByLength("ids", budget=9), {"last_batch": "pad"}, ValueError, "no fixed size"),
        (lambda: sl.ByLength("ids"), {"batch_size": 4, "repeats": 2}, ValueError, "Pass one"),
        (lambda: sl.ByLength("a", budget=9), {"fields": PICTURE}, ValueError, "only the file"),
        (lambda: sl.ByLength("a", budget=9), {"stages": [NESTING]}, sl.DataError, "is a dict"),
        (lambda: "length", {}, TypeError, "batching must be"),
        (lambda: sl.ByLength("ids", budget=9), {}, sl.DataError, "over the budget of 9"),
        (lambda: sl.ByLength(lambda _: None, budget=9), {}, sl.DataError, "found None"),
        (lambda: sl.ByLength(lambda s: s["x"], budget=9), {"on_error": "skip"}, KeyError, "x"),
    ],
)
def test_mistakes(tmp_path, make, options, error, why):
    with pytest.raises(error, match=why):
        read(sl.shards(documents.write(tmp_path, [9])), make(), **options)


@given(st.lists(st.integers(0, 9), max_size=60), st.integers(1, 6), st.booleans())
def test_a_batch_has_no_more_than_its_share_of_a_samples_copies(names, size, varies):
    count = len(names) // size
    originals = np.array(names[: count * size], int)
    rows = np.argsort(originals, kind="stable")

    def room(first):
        return size + varies * originals[first]

    batches = list(copies.dealt(rows, originals, count, room))
    assert sorted(row for batch in batches for row in batch) == list(range(len(rows)))
    assert all(len(b) <= room(b[0]) if varies else len(b) == size for b in batches)
    for batch in batches:
        for name, times in collections.Counter(originals[batch].tolist()).items():
            assert times <= math.ceil(np.sum(originals == name) / count)


@pytest.mark.parametrize(("budget", "batch_size"), [(None, 8), (120, None)])
@pytest.mark.parametrize("is_mixed", [False, True])
def test_copies_of_a_sample_are_in_different_batches(tmp_path, budget, batch_size, is_mixed):
    small, large = map(sl.shards, documents.write(tmp_path, [43, 300]))
    options = {"batch_size": batch_size, "batches_per_epoch": 50, "shuffle": True}
    options["stages"] = [sl.Map(lambda sample: sample | {"length": 9 + sample["label"] % 43 / 4})]
    data = sl.mix({small: 1, large: 1}) if is_mixed else small
    batches = read(data, sl.ByLength("length", budget=budget, pool=3 + 17 * is_mixed), **options)
    assert all(len(set(batch["__key__"])) == len(batch["__key__"]) for batch in batches)
    assert all(batch["length"].max() * len(batch["length"]) <= (budget or 160) for batch in batches)
