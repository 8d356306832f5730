"""Iterables that have `set_epoch`, `state_dict` and `load_state_dict`."""

import itertools
import json
import random

import numpy as np
import pytest

import streamloader as sl
from rig import child
from rig.reading import labelled, labels, saved, valid_labels

COUNT = 3000


class Numbers:
    """Goes on from where it stands, and has another order in each epoch."""

    def __init__(self):
        self.epoch = self.place = self.made = 0

    def __iter__(self):
        order = random.Random(self.epoch).sample(range(COUNT), COUNT)
        while self.place < COUNT:
            self.place += 1
            self.made += 1
            yield self.sample(order[self.place - 1])
        self.place = 0

    def sample(self, number):
        return {"cls": number}

    def set_epoch(self, epoch):
        self.epoch = epoch

    def state_dict(self):
        return {0: (self.place,)}  # which JSON would change

    def load_state_dict(self, state):
        self.place = {(n,): n for n in range(COUNT + 1)}[state[0]]


class AsyncNumbers(Numbers):
    async def __aiter__(self):
        for sample in Numbers.__iter__(self):
            yield sample


class Noisy(Numbers):
    def sample(self, number):
        return {"__key__": number, "cls": number, "bin": random.randbytes(8)}


class Sticky(Numbers):
    """Begins every pass at the state that was loaded last."""

    start = 0

    def __iter__(self):
        self.place = self.start
        return super().__iter__()

    def load_state_dict(self, state):
        (self.start,) = state[0]


class Lossy(Numbers):
    def state_dict(self):
        return {0: (self.place and min(self.place + 5, COUNT),)}


class Refusing(Numbers):
    def load_state_dict(self, state):
        if state[0][0]:
            raise KeyError("shard")
        self.place = 0


class Opaque(Numbers):
    def state_dict(self):
        return super().state_dict() | {"weights": np.zeros(2)}


def loader_of(iterable, **options):
    defaults = {"batch_size": 50, "shuffle": True, "shuffle_window": 100}
    return labelled(sl.external(iterable), **defaults | options)


def interrupted(iterable, batches=24, **options):
    """A state from the middle of epoch 1, the rest of that epoch, and the next."""
    with loader_of(iterable, **options) as loader:
        list(loader)
        loop = iter(loader)
        list(itertools.islice(loop, batches))
        return saved(loader), labels(loop), labels(loader)


def resumed(iterable, state, **options):
    with loader_of(iterable, **options) as loader:
        loader.load_state_dict(state)
        return labels(loader), labels(loader)


def test_each_pass_is_told_its_epoch_and_is_whole_after_one_that_was_left():
    with loader_of(Numbers(), shuffle=False, shuffle_window=None) as loader:
        next(iter(loader))
        for epoch, is_chosen in ((1, False), (2, False), (7, True), (7, True), (0, True)):
            if is_chosen:
                loader.set_epoch(epoch)
            assert valid_labels(loader) == random.Random(epoch).sample(range(COUNT), COUNT)


@pytest.mark.parametrize("kind", [Numbers, AsyncNumbers, Noisy, Sticky])
def test_a_resume_is_exact_and_does_not_begin_again(kind, caplog):
    state, *expected = interrupted(kind(), 40)
    assert resumed(iterable := kind(), state) == tuple(expected)
    assert iterable.made <= 2 * COUNT - 40 * 50 + 100 + 2 * (256 + 50)
    assert not caplog.records


@pytest.mark.parametrize("batches", [0, 1, 7, 13, 59, 60])
def test_a_loader_goes_back_to_its_own_state(batches):
    with loader_of(Numbers()) as loader:
        loop = iter(loader)
        list(itertools.islice(loop, batches))
        state, expected = saved(loader), labels(loop) + labels(loader)
        next(iter(loader))
        loader.load_state_dict(state)
        again = itertools.chain(loader, loader)
        assert labels(itertools.islice(again, len(expected))) == expected


@pytest.mark.parametrize("rank", [0, 2])
def test_ranks_resume_with_a_filter_across_passes(rank):
    options = {"rank": rank, "world_size": 3, "batches_per_epoch": 14}
    options["stages"] = [sl.Filter(lambda sample: sample["label"] % 5)]
    state, *expected = interrupted(Numbers(), 13, **options)
    assert json.loads(state["sources"][0]["evidence"]["mark"])
    assert resumed(Numbers(), state, **options) == tuple(expected)


@pytest.mark.parametrize(
    ("kind", "said"),
    [(Lossy, "did not go on with the same"), (Refusing, "KeyError"), (Opaque, "more than plain")],
)
def test_a_state_that_does_not_serve_is_replaced_by_reading_again(kind, said, caplog):
    state, *expected = interrupted(kind())
    assert resumed(kind(), state) == tuple(expected)
    assert said in caplog.text and "other samples" not in caplog.text


def test_other_samples_than_before_are_reported(caplog):
    state, *_ = interrupted(Numbers())
    changed = Numbers()
    changed.sample = lambda number: {"cls": number + 1}
    resumed(changed, state)
    assert "gives other samples than before" in caplog.text


def test_a_pass_that_version_1_began_goes_on_without_set_epoch():
    class Untold(Numbers):
        set_epoch = None

    state, rest, _ = interrupted(Untold())
    state["version"] = 1
    del state["sources"][0]["evidence"]
    with loader_of(Numbers()) as loader:
        loader.load_state_dict(state)
        assert labels(itertools.islice(loader, 1)) == rest[:1]
        state = saved(loader)
    assert resumed(Numbers(), state) == (rest[1:], interrupted(Numbers())[2])


def test_the_keys_of_the_state_never_change():
    def keys(value):
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            return {name: keys(item) for name, item in items}
        return None

    with loader_of(Numbers()) as loader:
        assert keys(loader.state_dict()) == keys(interrupted(Numbers())[0])


def test_hugging_face_datasets_resume_exactly(tmp_path):
    pytest.importorskip("datasets")
    child.run(
        """
        import json, logging, sys, datasets
        from sources.external.test_own_state import interrupted, resumed

        def shards(numbers):
            yield from ({"cls": 500 * shard + n} for shard in numbers for n in range(500))

        def plain():
            four = {"numbers": [0, 1, 2, 3]}
            return datasets.IterableDataset.from_generator(shards, gen_kwargs=four)

        def arrow():
            rows = datasets.Dataset.from_dict({"cls": range(2000)}).to_iterable_dataset(4)
            return rows.map(lambda batch: batch, batched=True, batch_size=70)

        def blend():
            parts = [plain(), plain().shuffle(1, buffer_size=20)]
            return datasets.interleave_datasets(parts, [0.998, 0.002], seed=0)

        class Wrapped:
            def __init__(self):
                inner = plain().shuffle(1, buffer_size=100)
                self.set_epoch, self.state_dict = inner.set_epoch, inner.state_dict
                self.load_state_dict, self.items = inner.load_state_dict, inner.__iter__

            def __iter__(self):
                return self.items()

        logging.disable()
        for make, has_mark in ((plain, True), (arrow, True), (blend, False), (Wrapped, True)):
            next(iter(data := make()))
            state, *expected = interrupted(data)
            assert bool(json.loads(state["sources"][0]["evidence"]["mark"])) == has_mark, make
            assert resumed(data, state) == resumed(make(), state) == tuple(expected), make
            data.set_epoch(1)
            assert len(list(data)) == 24 * 50 + sum(map(len, expected[0])), make
        """,
        HF_HOME=str(tmp_path),
        HF_HUB_OFFLINE="1",
    )
