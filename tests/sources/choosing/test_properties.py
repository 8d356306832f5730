"""Subsets keep the promises: each sample once, level ranks, and exact resume on any ranks."""

import random

import numpy as np
import pytest

import streamloader as sl
from rig import kinds
from rig.reading import epoch, labelled, labels, plain, saved, valid_labels
from rig.shards import write_shards
from streamloader.sources.choosing.bitmap import Bitmap
from streamloader.sources.choosing.key_list import KeyList, Search, hashes


def key(number):
    return f"{number:06d}"


def on_ranks(data, world_size, state=None, steps=None, **options):
    """Each rank's batches, and their one state after them."""
    runs, states = [], []
    for rank in range(world_size):
        with labelled(data, rank=rank, world_size=world_size, **options) as loader:
            if state:
                loader.load_state_dict(state)
            loop = iter(loader)
            runs.append(list(loop) if steps is None else [next(loop) for _ in range(steps)])
            if state is None and steps is None:
                assert len(runs[-1]) == len(loader)
            states.append(saved(loader))
    assert all(state == states[0] for state in states)
    assert len(set(map(len, runs))) == 1
    return runs, states[0]


def delivered(runs):
    return sorted(number for run in runs for number in valid_labels(run))


@pytest.mark.parametrize("seed", range(8))
def test_a_subset_comes_once_on_level_ranks_and_resumes(seed, tmp_path):
    rng = random.Random(seed)
    counts = [rng.randint(1, 150) for _ in range(rng.randint(1, 4))] + [200]
    rng.shuffle(counts)
    data = sl.shards(write_shards(tmp_path, counts))
    wanted = rng.sample(range(sum(counts)), rng.randint(sum(counts) // 3, sum(counts)))
    subset = data.select([key(number) for number in wanted])
    if seed % 2:
        subset, rest = subset.split([4, 1], seed=seed)
        others = valid_labels(epoch(rest, batch_size=64))
        assert set(others) < set(wanted)
        wanted = set(wanted) - set(others)
    options = {
        "shuffle": (True, True, "full", False)[seed // 2 % 4],
        "seed": seed,
        "batch_size": rng.randint(5, 16),
        "last_batch": "pad",
    }
    if options["shuffle"] is True:
        options["shuffle_window"] = rng.choice([None, 7, 200])
    before, after = rng.randint(1, 3), rng.randint(1, 3)
    whole, _ = on_ranks(subset, before, **options)
    assert delivered(whole) == sorted(wanted)

    steps = rng.randrange(1, len(whole[0]))
    begun, state = on_ranks(subset, before, steps=steps, **options)
    rest, _ = on_ranks(subset, before, state, **options)
    assert [labels(run[steps:]) for run in whole] == list(map(labels, rest))
    elastic, _ = on_ranks(subset, after, state, **options)
    assert delivered(begun + elastic) == sorted(wanted)


@pytest.mark.parametrize(
    "kind", [kind for kind in kinds.KINDS if not kind.streamed and kind.name != "mix"], ids=repr
)
def test_every_indexed_kind_can_be_chosen_from(kind, tmp_path):
    arrays = list(map(kinds.row, range(kinds.COUNT)))
    data = kind.open(list(map(str, kind.files(tmp_path, arrays))), tmp_path, arrays)

    def read(dataset, **options):
        with sl.Loader(dataset, fields={"x": sl.Array("npy")}, device="cpu", **options) as loader:
            return [plain(sample) for sample in loader]

    whole = read(data)
    some = whole[3::5]
    chosen = data.select(np.array([sample["__key__"] for sample in reversed(some)]))
    assert read(chosen) == some
    chosen.save_selection(tmp_path / "chosen")
    assert sorted(read(data.select(tmp_path / "chosen"), shuffle=True), key=whole.index) == some
    first, second = map(read, data.split([1, 1]))
    assert first and second and sorted(first + second, key=whole.index) == whole
    if kind.stored:
        assert read(data.select([(s["__url__"], s["__key__"]) for s in some])) == some
    with sl.Loader(data, device="cpu") as loader:
        raw = list(loader)[17]
    got = plain(data.get(raw["__key__"]))
    assert got == {n: v for n, v in plain(raw).items() if n not in ("__valid__", "__local_path__")}


def test_a_resumed_window_gives_its_first_samples_one_by_one(tmp_path):
    np.save(tmp_path / "rows.npy", np.arange(70_000)[:, None])
    train, _ = sl.arrays(tmp_path / "rows.npy", rows=True).split([1, 9])
    options = {"fields": {"label": sl.Array()}, "batch_size": 50, "shuffle": True}
    (whole,), _ = on_ranks(train, 1, **options)
    _, state = on_ranks(train, 1, steps=60, **options)
    (rest,), _ = on_ranks(train, 1, state, **options)
    assert labels(rest) == labels(whole[60:])
    numbers = np.concatenate([batch["label"] for batch in whole]).ravel()
    assert 6700 < len(set(numbers)) == len(numbers) < 7300 and numbers.max() > 69_900


@pytest.mark.parametrize("seed", range(5))
def test_a_bitmap_gives_back_what_was_added(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random(rng.integers(1, 5000)) < (0.003, 0.1, 0.5, 0.99, 1)[seed]
    mask[-1] = True
    bitmap, cuts = Bitmap(len(mask)), [0, *sorted(rng.integers(0, len(mask), 6)), len(mask)]
    for number in rng.permutation(7):
        bitmap.add(cuts[number], mask[cuts[number] : cuts[number + 1]])
    assert bitmap.numbers(np.arange(len(bitmap))).tolist() == np.flatnonzero(mask).tolist()
    assert bitmap.mask(cuts[2], cuts[5]).tolist() == mask[cuts[2] : cuts[5]].tolist()


def test_a_hash_does_not_depend_on_the_keys_around_it():
    keys = [b"", b"a", b"12345678", b"123456789", b"x" * 100]
    alone = [int(hashes(np.array([one]), 3)[0]) for one in keys]
    assert hashes(np.array(keys), 3).tolist() == alone and len(set(alone)) == len(keys)


def test_keys_whose_first_hashes_collide_are_told_apart(monkeypatch):
    def weak(keys, seed):
        return hashes(keys, seed) >> np.uint64(62 if seed == 1 else 0)

    monkeypatch.setattr("streamloader.sources.choosing.key_list.hashes", weak)
    search = Search(KeyList.of([*range(0, 60, 3), 99]))
    found = search.among(np.arange(60).astype("S"), [[b""]], np.ones(60, bool))
    assert np.flatnonzero(found).tolist() == list(range(0, 60, 3))
    assert search.missing(5) == (1, 21, ["'99'"])
