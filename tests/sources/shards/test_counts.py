"""img2dataset's counts, and how a count finds its shard."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamloader as sl
from rig.reading import epoch, labelled, labels, saved, valid_labels
from rig.shards import write_shards
from streamloader.formats.counts import ByName


def write_stats(paths, counts):
    for path, count in zip(paths, counts, strict=True):
        stats = {"count": count + 3, "successes": count, "status_dict": {"success": count}}
        Path(path.replace(".tar", "_stats.json")).write_text(json.dumps(stats, indent=4))


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("counts", [None, "*_stats.json", "shard-{0000..0002}_stats.json"])
def test_img2datasets_stats_are_counts(tmp_path, bucket, remote, counts):
    write_stats(write_shards(tmp_path, [5, 0, 11]), [5, 0, 11])
    if remote:
        bucket.upload(list(map(str, tmp_path.iterdir())))
    folder = bucket.url if remote else tmp_path
    data = sl.shards(folder, index=False, counts=counts and f"{folder}/{counts}")
    seen = []
    for rank in range(2):
        text = labelled(data, rank=rank, world_size=2).to_json()
        with sl.Loader.from_json(text, device="cpu", rank=rank, world_size=2) as loader:
            assert len(loader) == 2
            seen += valid_labels(loader)
    assert sorted(seen) == list(range(16))


def test_stats_are_used_only_if_every_shard_has_them(tmp_path, caplog):
    write_stats(write_shards(tmp_path, [5, 9]), [5, 8])
    with pytest.raises(sl.DataError, match="holds 9 samples, and its count is 8"):
        epoch(sl.shards(tmp_path, index=False))
    os.remove(tmp_path / "shard-0001_stats.json")
    assert valid_labels(epoch(sl.shards(tmp_path, index=False))) == list(range(14))
    assert "shard-0001_stats.json does not exist" in caplog.text


def test_a_run_that_began_without_stats_goes_on_without(tmp_path):
    paths, data = write_shards(tmp_path, [5, 19]), sl.shards(tmp_path, index=False)
    options = {"shuffle": True, "rank": 1, "world_size": 2, "batches_per_epoch": 6}
    with labelled(data, **options) as loader:
        next(batches := iter(loader))
        state, rest = saved(loader), labels(batches)
    write_stats(paths, [5, 19])
    with labelled(data, **options) as loader:
        loader.load_state_dict(state)
        assert labels(loader) == rest


PATHS = st.lists(st.sampled_from("abc"), min_size=1, max_size=4)


@given(st.lists(st.tuples(PATHS, st.integers(0, 2)), max_size=8), PATHS)
def test_the_name_whose_end_shares_most_wins(named, path):
    def score(name):
        shared = max(n for n in range(len(name) + 1) if name[::-1][:n] == path[::-1][:n])
        return shared, shared == len(name)

    best = max((score(name) for name, _ in named), default=(0, False))
    values = {value for name, value in named if best[0] and score(name) == best}
    found = ByName([("/".join(name), value) for name, value in named]).get("/".join(["", *path]))
    assert found == (values.pop() if len(values) == 1 else None)


def test_very_many_shards_may_have_one_name():
    by_name = ByName([(f"{n}/data.tar", n) for n in range(20_000)])
    assert all(by_name.get(f"s3://bucket/{n}/data.tar") == n for n in range(20_000))
