import json
import os
from collections import Counter

import pytest

import streamloader as sl
from rig.proxy import Proxy
from rig.reading import epoch, labelled, labels, plain, saved, valid_labels
from rig.shards import numbered, write_shards
from streamloader.formats.archives import walk
from streamloader.samples import copies
from streamloader.sources.shards import modes
from streamloader.sources.shards.stream import shard_bytes


def test_a_large_remote_set_is_streamed_with_no_scan_and_one_log_line(
    tmp_path, bucket, monkeypatch, caplog
):
    monkeypatch.setattr(modes, "MAX_SCANNED_BYTES", 2**20)
    paths = write_shards(tmp_path, [100] * 4, lambda n: numbered(n, 100_000))
    bucket.upload(paths)
    with Proxy(bucket.endpoint) as proxy:
        storage = sl.Storage(endpoint_url=proxy.url)
        with labelled(bucket.url, storage=storage) as loader:
            assert proxy.sent(".tar") <= 2 * 2**20
            assert valid_labels(loader) == list(range(400))
            assert "Streamed" in loader.explain()
    assert len(caplog.records) == 1 and "streamloader index" in caplog.text
    with pytest.raises(sl.DataError, match='shuffle="full" cannot be had'):
        epoch(bucket.url, shuffle="full")
    assert len(labelled(sl.shards(bucket.url, index=True))) == 100
    # This node now has the indexes in its cache, and other nodes may not.
    assert "Streamed" in labelled(bucket.url).explain()


def test_the_order_is_free_of_memory_and_store_and_mixes_shards(tmp_path, bucket):
    paths = write_shards(tmp_path, [60] * 5, lambda n: numbered(n, 50_000))
    options = {"shuffle": True, "shuffle_window": 100, "batch_size": 30, "metadata": False}
    options["fields"] = {"label": sl.Int("cls"), "blob": sl.Bytes("bin")}
    batches = epoch(sl.shards(paths, index=False), **options)
    again = epoch(
        sl.shards(bucket.upload(paths), index=False), memory="32MB", prefetch=1, **options
    )
    assert list(map(plain, batches)) == list(map(plain, again))
    assert Counter(n for some in labels(batches) for n in some) == Counter(range(300))
    assert len({n // 60 for n in labels(batches)[4]}) == 5


@pytest.mark.parametrize("fields", [None, {"x": sl.Bytes("png;bin", default=b"")}])
@pytest.mark.parametrize("name", ["{}", "pipe:cat {}"])
def test_samples_that_are_read_in_bulk_give_the_same_batches_and_states(
    tmp_path, monkeypatch, fields, name
):
    def members(n):
        return numbered(n, n % 9 * 500)[n % 11 == 0 :] + [(f"{n:06d}.png", b"p")] * (n % 7 == 0)

    def run():
        with labelled(data, fields=fields, metadata=True, **options) as loader:
            return [(plain(batch), saved(loader)) for batch in loader]

    monkeypatch.setattr(shard_bytes, "BLOCK_BYTES", 2**16)
    data = sl.shards(
        [name.format(p) for p in write_shards(tmp_path, [200] * 3, members)], index=False
    )
    options = {"shuffle": True, "shuffle_window": 50, "batch_size": 40, "memory": "2MB"}
    in_bulk = run()
    monkeypatch.setattr(walk, "IS_COMPILED", False)
    monkeypatch.setattr(copies, "IS_COMPILED", False)
    assert len(in_bulk) == 15 and in_bulk == run()


def test_without_counts_there_is_no_length_and_ranks_need_batches_per_epoch(tmp_path):
    data = sl.shards(write_shards(tmp_path, [5, 9]), index=False)
    with (
        labelled(data) as loader,
        pytest.raises(TypeError, match=r"Pass batches_per_epoch=.*counts="),
    ):
        len(loader)
    for rank in range(2):
        with pytest.raises(ValueError, match="2 ranks must take equally many batches"):
            next(iter(labelled(data, rank=rank, world_size=2)))


def test_ranks_that_share_a_shard_take_every_nth_sample(tmp_path):
    data = sl.shards(write_shards(tmp_path, [12, 12]), index=False)
    firsts = [labels(epoch(data, rank=r, world_size=5, batches_per_epoch=1))[0] for r in range(5)]
    assert firsts == [
        [0, 3, 6, 9],
        [12, 14, 16, 18],
        [1, 4, 7, 10],
        [13, 15, 17, 19],
        [2, 5, 8, 11],
    ]


@pytest.mark.parametrize("index", [True, False])
def test_epochs_go_on_where_the_last_ended_and_wraps_are_counted(tmp_path, index):
    with labelled(
        sl.shards(write_shards(tmp_path, [7, 4]), index=index), batches_per_epoch=2
    ) as loader:
        assert len(loader) == 2
        assert valid_labels(loader) == list(range(8))
        assert loader.stats()["wraps"] == 0
        assert valid_labels(loader) + valid_labels(loader) == [n % 11 for n in range(8, 24)]
        assert loader.stats()["wraps"] == 2


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_rank_whose_shards_are_empty_still_gives_its_batches(tmp_path, shuffle):
    data = sl.shards(write_shards(tmp_path, [0, 1, 0]), index=False)
    for rank in range(4):
        batches = epoch(data, rank=rank, world_size=4, batches_per_epoch=2, shuffle=shuffle)
        assert labels(batches) == [[0] * 4] * 2


@pytest.mark.parametrize("index", [True, False])
def test_shards_with_no_sample_at_all_are_an_error(tmp_path, index):
    with pytest.raises(sl.DataError, match="No shard holds a sample"):
        epoch(sl.shards(write_shards(tmp_path, [0, 0]), index=index), batches_per_epoch=1)


NAMES = ["shard-0000.tar", "shard-0001.tar"]
COUNT_FILES = {
    "openclip": {NAMES[0]: 5, NAMES[1]: "9", "other.tar": 1},
    "wids": {
        "wids_version": 1,
        "shardlist": [{"url": f"gs://old/{NAMES[0]}", "nsamples": 5}],
        "datasets": [{"shardlist": [{"url": NAMES[1], "nsamples": 9, "filesize": 1}]}],
    },
    "timm": {"splits": {"train": {"num_samples": 14, "filenames": NAMES, "shard_lengths": [5, 9]}}},
}


@pytest.mark.parametrize("kind", COUNT_FILES)
def test_counts_from_other_tools_files(tmp_path, bucket, kind):
    paths = write_shards(tmp_path, [5, 9])
    url = bucket.put("counts.json", json.dumps(COUNT_FILES[kind]).encode())
    with labelled(sl.shards(paths, index=False, counts=url)) as loader:
        assert len(loader) == 4 and valid_labels(loader) == list(range(14))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_sizes_beside_the_shards_are_found(tmp_path, encoding):
    _first, second = write_shards(tmp_path, [5, 9])
    os.rename(second, tmp_path / "with space.tar")
    text = '\r\n{\r\n "shard-0000.tar": 5,\r\n\r\n "with space.tar": 9\r\n}\r\n\r\n'
    (tmp_path / "sizes.json").write_bytes(text.encode(encoding))
    assert len(labelled(sl.shards(tmp_path, index=False))) == 4


def test_shards_of_one_name_in_two_folders_have_their_own_counts(tmp_path):
    paths = write_shards(tmp_path / "a", [5]) + write_shards(tmp_path / "b", [9], first=5)
    counts = {"b/shard-0000.tar": 9, "a/shard-0000.tar": 5}
    assert valid_labels(epoch(sl.shards(paths, index=False, counts=counts))) == list(range(14))


def test_counts_that_cannot_be_used_say_why(tmp_path, caplog):
    paths = write_shards(tmp_path, [5, 9])
    with pytest.raises(ValueError, match=r"no single entry for \S+shard-0001.tar"):
        epoch(sl.shards(paths, index=False, counts={NAMES[0]: 5}))
    (tmp_path / "sizes.json").write_text('{"shard-0000.tar": 5}')
    assert len(epoch(sl.shards(paths, index=False))) == 4
    assert "No sizes.json counts" in caplog.text
    for text, message in [
        ("{5,", "is not JSON"),
        ("14", "is neither"),
        ('{"a": 1.5}', "'1.5' as the count"),
    ]:
        (tmp_path / "sizes.json").write_text(text)
        with pytest.raises(sl.DataError, match=f"sizes.json .*{message}"):
            epoch(sl.shards(paths, index=False))


@pytest.mark.parametrize("stated", [(5, 8), (5, 10), (0, 9), (4, 9), (5, 0)])
@pytest.mark.parametrize("last_batch", ["partial", "drop"])
@pytest.mark.parametrize("index", [True, False])
def test_a_shard_that_contradicts_its_count_is_an_error(tmp_path, stated, last_batch, index):
    data = sl.shards(
        write_shards(tmp_path, [5, 9]), index=index, counts=dict(zip(NAMES, stated, strict=True))
    )
    with pytest.raises(sl.DataError, match=r"\.tar holds [59] samples, and its count is"):
        for rank in range(2):
            epoch(data, last_batch=last_batch, rank=rank, world_size=2)
