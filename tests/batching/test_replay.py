"""A rank finds its own place from another rank's state, or from an epoch's number, by replaying."""

import itertools
import random

import pytest

import streamloader as sl
from rig.reading import labelled, plain, saved, valid_labels
from rig.shards import pictured, write_shards

SIZES = [17, 9, 22, 13]
FIELDS = {"label": sl.Int("cls"), "image": sl.Image("jpg", size=4, crop="random_resized")}
ENDLESS = {"batches_per_epoch": 4}


def thirds(sample):
    if sample["label"] % 11 == 5:
        raise sl.DataError("It is bad.")
    return sample["label"] % 3 > 0


FILTERED = {"stages": [sl.Filter(thirds)], "on_error": "skip"} | ENDLESS


def numbers():
    return ({"cls": n, "jpg": pictured(n)[1][1]} for n in range(100, 130))


def generated():
    yield from numbers()


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    paths = write_shards(tmp_path_factory.mktemp("shards"), SIZES, pictured)
    indexed, streamed = sl.shards(paths), sl.shards(paths, index=False)
    counted = sl.shards(paths, index=False, counts=dict(zip(paths, SIZES, strict=True)))
    return {
        "counted": (counted, {}),
        "streamed": (streamed, ENDLESS),
        "filtered": (indexed, FILTERED),
        "filtered stream": (streamed, FILTERED),
        "iterable": (sl.external(generated), ENDLESS),
        "mix": (sl.mix({counted: 2, sl.shards(paths[:1]): 1}), {}),
        "filtered mix": (sl.mix({streamed: 1, indexed: 1, sl.external(generated): 1}), FILTERED),
    }


@pytest.fixture(
    params=["counted", "streamed", "filtered", "filtered stream", "iterable", "mix", "filtered mix"]
)
def make(request, kinds):
    data, own = kinds[request.param]

    def loader(rank=0, **options):
        usual = {"fields": FIELDS, "shuffle": True, "shuffle_window": 6, "world_size": 2}
        return labelled(data, rank=rank, **usual | own | options)

    return loader


def run(loader, limit=None, epochs=3):
    """Each batch, and the state after it."""
    with loader:
        return [
            (plain(batch), saved(loader))
            for _ in range(epochs)
            for batch in itertools.islice(loader, limit)
        ]


def resumed(loader, state, count):
    with loader:
        loader.load_state_dict(state)
        loader.load_state_dict(saved(loader))  # as when a run is stopped again at once
        batches = itertools.chain.from_iterable(itertools.repeat(loader))
        return [(plain(batch), saved(loader)) for batch in itertools.islice(batches, count)]


def batches_of(steps):
    return [batch for batch, _ in steps]


def test_the_other_ranks_state_gives_the_same_batches(make):
    first, second = run(make(0)), run(make(1))
    each = len(first) // 3
    for at in (0, each - 1, each + 1, 2 * each - 1):
        rest = resumed(make(1), first[at][1], each)
        assert batches_of(rest) == batches_of(second[at + 1 :][:each])
    assert batches_of(resumed(make(0), rest[0][1], 2)) == batches_of(first[at + 2 :][:2])


def test_epochs_that_were_left_early_count_as_far_as_they_went(make):
    first, second = run(make(0), limit=2), run(make(1), limit=2)
    assert batches_of(resumed(make(1), first[4][1], 1)) == [second[5][0]]


def test_a_state_that_is_blended_of_the_ranks_resumes_each(make):
    def blend(one, other):
        if isinstance(one, dict):
            return {name: blend(one[name], other[name]) for name in one}
        if isinstance(one, list) and one and isinstance(one[0], dict):
            return list(map(blend, one, other))
        return rng.choice([one, other])

    rng, runs = random.Random(0), [run(make(rank), epochs=2) for rank in range(2)]
    for rank in (0, 1, 0, 1):
        state = blend(runs[0][5][1], runs[1][5][1])
        assert batches_of(resumed(make(rank), state, 2)) == batches_of(runs[rank][6:8])


def test_set_epoch_gives_that_epoch_of_the_unbroken_run(make):
    whole = batches_of(run(make(1), epochs=6))
    each = len(whole) // 6
    with make(1) as loader:
        for epoch in (3, 5, 2):
            loader.set_epoch(epoch)
            state = saved(loader)
            assert list(map(plain, loader)) == whole[epoch * each :][:each]
    assert batches_of(resumed(make(1), state, 1)) == [whole[2 * each]]


def test_a_replay_decodes_no_image_and_counts_nothing(kinds, monkeypatch, capsys):
    from streamloader.pipeline.decoding.batch_builder import BatchBuilder

    data, options = kinds["filtered"]
    options = options | {"fields": FIELDS, "world_size": 2, "progress": True}
    *_, (_, state) = run(labelled(data, rank=0, **options), epochs=9)
    fill, decoded = BatchBuilder.fill, []

    def counting(self, slots, samples):
        decoded.append(len(samples))
        return fill(self, slots, samples)

    monkeypatch.setattr(BatchBuilder, "fill", counting)
    with labelled(data, rank=1, epochs=10, **options) as loader:  # so it decodes nothing ahead
        loader.load_state_dict(state)
        assert len(list(loader)) == 4 and sum(decoded) == 16
        assert loader.stats()["wraps"] <= 1 and loader.stats()["skipped"] <= 3
    assert "144/144" in capsys.readouterr().err


def test_another_number_of_ranks_can_go_on_only_between_passes(kinds):
    data, _ = kinds["counted"]
    steps = run(labelled(data, rank=0, world_size=2), epochs=1)
    with labelled(data) as loader:
        with pytest.raises(ValueError, match="saved on 2 ranks, and this run has 1"):
            loader.load_state_dict(steps[2][1])
        loader.load_state_dict(steps[-1][1])
        assert valid_labels(loader) == list(range(sum(SIZES)))
        assert saved(loader)["epoch"] == 1


def test_a_replay_that_keeps_nothing_is_an_error(kinds):
    with labelled(kinds["filtered"][0], stages=[sl.Filter(lambda _: False)], **ENDLESS) as loader:
        loader.set_epoch(5)
        with pytest.raises(ValueError, match="got through the Filter"):
            list(loader)
