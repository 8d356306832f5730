"""`level=False` and `epochs=`, for evaluation and batch inference."""

import pytest

import streamloader as sl
from rig.reading import epoch, labelled, labels, saved, valid_labels
from rig.shards import write_shards

SIZES = [17, 2, 14]
ODD = [sl.Filter(lambda sample: sample["label"] % 2 == 1)]


def generated():
    yield from ({"cls": n} for n in range(33))


@pytest.fixture(params=["indexed", "streamed", "counted", "iterable", "function"])
def data(request, tmp_path):
    paths = write_shards(tmp_path, SIZES)
    return {
        "indexed": sl.shards(paths),
        "streamed": sl.shards(paths, index=False),
        "counted": sl.shards(paths, index=False, counts=dict(zip(paths, SIZES, strict=True))),
        "iterable": sl.external(generated),
        "function": sl.external(lambda info: {"cls": info.idx_in_epoch}, length=33),
    }[request.param]


@pytest.mark.parametrize("stages", [[], ODD])
@pytest.mark.parametrize(("ranks", "shuffle"), [(2, False), (4, True), (35, False)])
def test_each_sample_comes_once_and_no_filler(data, ranks, shuffle, stages):
    options = {"level": False, "world_size": ranks, "shuffle": shuffle, "stages": stages}
    batches = [batch for rank in range(ranks) for batch in epoch(data, rank=rank, **options)]
    assert sorted(valid_labels(batches)) == list(range(1, 33, 2) if stages else range(33))
    assert all(batch["__valid__"].all() for batch in batches)


def test_the_length_is_the_ranks_own(tmp_path):
    paths = write_shards(tmp_path, SIZES)
    for rank, length in enumerate([5, 4]):
        with labelled(paths, level=False, rank=rank, world_size=2) as loader:
            assert len(loader) == len(list(loader)) == length


@pytest.mark.parametrize("stages", [[], ODD])
def test_a_rank_that_is_restarted_does_only_what_it_had_left(data, stages):
    options = {"level": False, "epochs": 1, "rank": 0, "world_size": 2, "stages": stages}
    with labelled(data, shuffle=True, **options) as loader:
        steps = [(batch["label"].tolist(), saved(loader)) for batch in loader]
        steps.append((None, saved(loader)))
    for at, (_, state) in enumerate(steps):
        with labelled(data, shuffle=True, **options) as loader:
            loader.load_state_dict(state)
            assert labels(loader) == [batch for batch, _ in steps[at + 1 : -1]]
            assert list(loader) == []
            loader.load_state_dict(saved(loader))
            assert list(loader) == []


def test_ranks_that_are_not_level_need_their_own_states(data):
    states, rests = [], []
    for rank in range(2):
        with labelled(data, batch_size=1, level=False, rank=rank, world_size=2) as loader:
            batches = iter(loader)
            for _ in range(rank + 1):
                next(batches)
            states.append(saved(loader))
            rests.append(labels(batches))
    with labelled(data, batch_size=1, level=False, epochs=1, rank=1, world_size=2) as loader:
        with pytest.raises(ValueError, match="goes at its own pace"):
            loader.load_state_dict(states[0])
        loader.load_state_dict(states)
        assert labels(loader) == rests[1]


@pytest.mark.parametrize("options", [{}, {"batches_per_epoch": 3}])
async def test_loops_after_the_last_epoch_give_nothing(data, options, caplog):
    with labelled(data, shuffle=True, **options) as loader:
        expected = [labels(loader) for _ in range(3)]
    with labelled(data, shuffle=True, epochs=3, **options) as loader:
        assert [labels(loader) for _ in range(5)] == [*expected, [], []]
        assert [batch async for batch in loader] == []
        loader.set_epoch(1)
        assert labels(loader) == expected[1]
    assert not caplog.records


def test_a_last_epoch_that_was_left_early_is_not_dropped_in_silence(tmp_path, caplog):
    with labelled(write_shards(tmp_path, SIZES), epochs=1) as loader:
        next(iter(loader))
        assert list(loader) == []
    assert "left after 1 batches" in caplog.text and "set_epoch(0)" in caplog.text


def test_the_arguments_are_checked_and_kept(tmp_path):
    paths = write_shards(tmp_path, SIZES)
    with pytest.raises(ValueError, match="Pass one of them"):
        labelled(paths, level=False, batches_per_epoch=3)
    with pytest.raises(ValueError, match="a mix repeats some"):
        sl.Loader(sl.mix({sl.shards(paths[0]): 2, sl.shards(paths[1]): 1}), level=False)
    with pytest.raises(ValueError, match="epochs"):
        labelled(paths, epochs=0)
    text = labelled(paths, level=False, epochs=1, stages=[]).to_json()
    with sl.Loader.from_json(text, rank=1, world_size=2) as loader:
        assert [len(list(loader)) for _ in range(2)] == [4, 0]
