import gc
import pickle
import weakref

import pytest

import streamloader as sl
from rig.reading import epoch, labelled, labels
from rig.shards import write_shards


@pytest.fixture
def data(tmp_path):
    return write_shards(tmp_path, [16, 17])


@pytest.mark.parametrize("attribute", ["sampler", "batch_sampler", "dataset"])
def test_each_way_of_setting_the_epoch_works(data, attribute):
    with labelled(data, shuffle=True) as loader, labelled(data, shuffle=True) as other:
        first, second = labels(loader), labels(loader)
        getattr(other, attribute).set_epoch(1)
        assert labels(other) == second != first


def test_a_loader_for_one_pass_is_not_emptied_by_the_models_epoch(data):
    with labelled(data, epochs=1) as loader:
        loader.sampler.set_epoch(90)
        assert labels(loader) == labels(epoch(data))


@pytest.mark.parametrize(
    ("options", "lengths"),
    [
        ({}, (33, 33, 9)),
        ({"last_batch": "drop"}, (33, 33, 8)),
        ({"rank": 1, "world_size": 2}, (33, 16, 5)),
        ({"rank": 1, "world_size": 2, "batches_per_epoch": 3}, (24, 12, 3)),
    ],
)
def test_lengths_count_what_a_dataloaders_do(data, options, lengths):
    with labelled(data, **options) as loader:
        assert tuple(map(len, (loader.dataset, loader.sampler, loader.batch_sampler))) == lengths
        assert loader.batch_size == loader.batch_sampler.batch_size == 4
        assert loader.batch_sampler.drop_last == ("last_batch" in options)


def test_what_cannot_be_known_or_given_is_a_type_error(data):
    with labelled(data, stages=[sl.Filter(bool)], batch_size=None) as loader:
        assert loader.batch_sampler is None and loader.dataset and loader.sampler
        with pytest.raises(TypeError, match="no length"):
            len(loader.dataset)
        with pytest.raises(TypeError, match="Loop over the loader itself"):
            iter(loader.sampler)


def test_the_attributes_do_not_keep_a_loader_alive(data):
    loader = labelled(data)
    assert len(loader.batch_sampler.sampler) == 33
    gc.disable()
    try:
        alive = weakref.ref(loader)
        del loader
        assert alive() is None
    finally:
        gc.enable()


async def test_tuples_hold_the_named_columns_also_after_json_and_pickle(data):
    expected = [(batch["__key__"], batch["label"].tolist()) for batch in epoch(data)]
    loader = labelled(data, to_tuple=["__key__", "label"])
    for twin in (sl.Loader.from_json(loader.to_json()), pickle.loads(pickle.dumps(loader))):
        with twin:
            assert [(keys, label.tolist()) for keys, label in twin] == expected
            assert [(keys, label.tolist()) async for keys, label in twin] == expected


def test_a_tuple_may_name_what_a_stage_adds(data):
    stages = [sl.MapBatch(lambda batch: batch | {"twice": batch["label"] * 2})]
    ((twice,), *_) = epoch(data, stages=stages, to_tuple=["twice"])
    assert twice.tolist() == [0, 2, 4, 6]
    with pytest.raises(ValueError, match=r"names 'thrice', but the columns are .*'twice'"):
        epoch(data, stages=stages, to_tuple=["thrice"])


@pytest.mark.parametrize("names", ["label", (), [0], ["cls"], ["__key__"]])
def test_wrong_names_fail_when_the_loader_is_made(data, names):
    with pytest.raises((TypeError, ValueError), match="to_tuple must be"):
        labelled(data, to_tuple=names, metadata=False)
