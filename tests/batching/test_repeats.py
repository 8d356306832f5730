"""`repeats=`, which is DeiT's repeated augmentation."""

import collections
import itertools

import pytest

import streamloader as sl
from rig.reading import labelled, labels, plain, saved, valid_labels
from rig.shards import pictured, write_shards

FIELDS = {"label": sl.Int("cls"), "image": sl.Image("jpg", size=8, crop="random_resized")}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("shards"), [30, 18, 24], pictured)


def test_an_epoch_keeps_its_length_and_a_pass_leaves_nothing_out(paths):
    seen = collections.Counter()
    for rank in range(2):
        options = {"batch_size": 6, "shuffle": True, "rank": rank, "world_size": 2}
        with labelled(paths, repeats=3, **options) as loader:
            batches = [batch for _ in range(3) for batch in labels(loader)]
            assert len(loader) == 6 and len(batches) == 18 and len(loader.sampler) == 36
        assert all(batch == batch[:2] * 3 for batch in batches)
        seen.update(itertools.chain(*batches))
    assert seen == dict.fromkeys(range(72), 3)


def test_a_batch_that_repeats_does_not_divide_is_full(paths):
    with labelled(paths, batch_size=7, repeats=3) as loader:
        assert labels(loader)[:2] == [[0, 1, 2, 0, 1, 2, 0], [3, 4, 5, 3, 4, 5, 3]]


def test_each_copy_has_its_own_draws(paths):
    fields = FIELDS | {"image": sl.Image("jpg", size=8, crop="random_resized", geometry=True)}
    stages = [sl.Map(lambda sample, seed: sample | {"seed": seed})]
    with labelled(paths, fields=fields, stages=stages, batch_size=24, repeats=3) as loader:
        batch = next(iter(loader))
    assert len(set(batch["seed"].tolist())) == 24
    boxes = batch["image_box"].reshape(3, 8, 4)
    assert (boxes[0] != boxes[1]).any(1).sum() > 5 and (boxes[1] != boxes[2]).any(1).sum() > 5


@pytest.mark.parametrize("kind", ["indexed", "streamed", "filtered"])
def test_it_resumes_from_another_ranks_state(paths, kind):
    options = {"fields": FIELDS, "batch_size": 8, "repeats": 3, "shuffle": True, "world_size": 2}
    options |= {} if kind == "indexed" else {"batches_per_epoch": 5}
    options |= {"stages": [sl.Filter(lambda s: s["label"] % 3 > 0)]} if kind == "filtered" else {}
    data, runs = sl.shards(paths, index=kind != "streamed"), []
    for rank in range(2):
        with labelled(data, rank=rank, **options) as loader:
            runs.append([(plain(batch), saved(loader)) for _ in range(3) for batch in loader])
    with labelled(data, rank=1, **options) as loader:
        loader.load_state_dict(runs[0][6][1])
        assert [plain(b) for _ in range(2) for b in loader] == [b for b, _ in runs[1][7:]]
        loader.set_epoch(1)
        assert plain(next(iter(loader))) == runs[1][5][0]


def test_every_copy_of_a_bad_sample_gets_a_stand_in(paths):
    def check(sample):
        if sample["label"] == 1:
            raise sl.DataError("It is bad.")
        return sample

    with labelled(
        paths, stages=[sl.Map(check)], batch_size=6, repeats=3, on_error="skip"
    ) as loader:
        batch = next(iter(loader))
    assert valid_labels([batch]) == [0, 0, 0] and 1 not in batch["label"]


def test_what_cannot_be_repeated_is_refused(paths):
    with pytest.raises(ValueError, match="needs a batch_size of at least"):
        labelled(paths, batch_size=2, repeats=3)
    with pytest.raises(ValueError, match="cannot go with repeats"):
        labelled(paths, repeats=2, level=False)
    with pytest.raises(ValueError, match=r"repeats needs to know .* batches_per_epoch"):
        list(labelled(sl.shards(paths, index=False), repeats=2))
