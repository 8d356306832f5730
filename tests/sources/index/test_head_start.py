"""A resumed run's first batches do not wait for the shuffle window to fill again."""

import itertools
import json

import pytest

import streamloader as sl
from rig.indexes import store_index
from rig.reading import labelled, labels, saved
from rig.shards import write_shards


@pytest.mark.parametrize("shards", [40, 400])
def test_the_first_batch_needs_only_its_own_shards(tmp_path, shards):
    store_index(write_shards(tmp_path, [5] * shards))
    with labelled(tmp_path, shuffle=True) as loader:
        batches = iter(loader)
        labels(itertools.islice(batches, len(loader) // 2))
        state, coming = saved(loader), labels(itertools.islice(batches, 2))
    folder = tmp_path / "streamloader-index"
    entries = json.loads((folder / "manifest.json").read_text())["shards"].values()
    for number, entry in enumerate(entries):
        if number not in {label // 5 for batch in coming for label in batch}:
            (folder / f"{entry[2]}.slidx").unlink()
    with labelled(tmp_path, shuffle=True) as loader:
        loader.load_state_dict(state)
        batches = iter(loader)
        assert labels(itertools.islice(batches, 2)) == coming
        with pytest.raises(sl.StorageError, match=r"slidx, which .* is missing"):
            next(batches)


@pytest.mark.parametrize("world_size", [1, 3])
@pytest.mark.parametrize(
    "options", [{}, {"on_error": "skip", "shuffle_window": 90}, {"batches_per_epoch": 200}]
)
def test_the_rest_follows_as_in_the_unbroken_run(tmp_path, world_size, options):
    paths = write_shards(tmp_path, [143] * 7)
    options = options | {"shuffle": True, "world_size": world_size, "rank": world_size - 1}
    with labelled(paths, **options) as loader:
        seen = [(batch["label"].tolist(), saved(loader)) for batch in loader]
    for stop in 20, 51, len(seen) - 18:
        with labelled(paths, **options) as loader:
            loader.load_state_dict(seen[stop][1])
            assert labels(loader) == [batch for batch, _ in seen[stop + 1 :]]
