import itertools
from collections import Counter

import pytest

import streamloader as sl
from rig.reading import epoch, labelled, labels, saved, valid_labels
from rig.shards import write_shards


@pytest.fixture
def sets(tmp_path, bucket):
    """Samples 0 to 199 on disk, and 1000 to 1009 in S3."""
    small = write_shards(tmp_path / "small", [10], first=1000)
    return sl.shards(write_shards(tmp_path / "large", [120, 80])), sl.shards(bucket.upload(small))


def test_weights_hold_in_every_batch_and_an_epoch_is_the_sum_of_the_lengths(sets):
    with labelled(sl.mix({sets[0]: 7, sets[1]: 3}), batch_size=10, shuffle=True) as loader:
        batches = labels(loader)
        assert len(loader) == len(batches) == 21
        later = valid_labels(loader)
    assert {sum(n >= 1000 for n in batch) for batch in batches} == {3}
    order = [*itertools.chain(*batches), *later]
    assert sorted([n for n in order if n < 1000][:200]) == list(range(200))
    small = [n for n in order if n >= 1000]
    passes = [tuple(small[at : at + 10]) for at in range(0, 60, 10)]
    assert len(set(passes)) == 6 and {frozenset(p) for p in passes} == {
        frozenset(range(1000, 1010))
    }


def test_ranks_of_a_mix_are_level_and_disjoint_also_after_an_elastic_resume(sets):
    data, seen, state = sl.mix({sets[0]: 0.9, sets[1]: 0.1}), [], None
    for world_size, batches in ((4, 5), (3, None)):
        lengths = set()
        for rank in range(world_size):
            with labelled(data, rank=rank, world_size=world_size, shuffle=True) as loader:
                if state:
                    loader.load_state_dict(state)
                some = list(itertools.islice(loader, batches))
                after = saved(loader)
            lengths.add(len(some))
            seen += valid_labels(some)
        assert len(lengths) == 1
        state = after
    assert 210 <= len(seen) < 213
    counts = Counter(seen)
    assert {counts[n] for n in range(200)} == {0, 1}
    assert {counts[n] for n in range(1000, 1010)} <= {2, 3}


def test_mixes_nest_and_a_weight_of_zero_leaves_a_set_out(sets):
    inner = sl.mix({sets[0]: 1, sets[1]: 1, sl.shards("nowhere.tar"): 0})
    (batch,) = labels(epoch(sl.mix({inner: 1, sets[1]: 1}), batch_size=40, batches_per_epoch=1))
    assert sum(n < 1000 for n in batch) == 10


def test_sets_with_other_extensions_share_a_batch(tmp_path):
    first = write_shards(tmp_path / "a", [2], lambda n: [(f"{n}.x", b"x")])
    second = write_shards(tmp_path / "b", [2], lambda n: [(f"{n}.y", b"y")])
    (batch,) = epoch(
        sl.mix({sl.shards(first): 1, sl.shards(second): 1}), fields=None, metadata=False
    )
    assert batch == {"x": [b"x", None] * 2, "y": [None, b"y"] * 2}


def test_a_mix_with_no_length_needs_batches_per_epoch(sets, tmp_path):
    data = sl.mix({sets[1]: 1, sl.shards(tmp_path / "large", index=False): 1})
    with pytest.raises(ValueError, match="A mix needs to know where its epoch ends"):
        epoch(data)
    assert labels(epoch(data, batches_per_epoch=1)) == [[1000, 0, 1001, 1]]


def test_a_state_with_other_weights_is_refused(sets):
    with labelled(sl.mix({sets[0]: 1, sets[1]: 1})) as loader:
        state = saved(loader)
    with pytest.raises(ValueError, match=r"dataset 1 had weight 0\.5, and has 0\.75"):
        labelled(sl.mix({sets[0]: 3, sets[1]: 1})).load_state_dict(state)
