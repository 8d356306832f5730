"""What Parquet costs in requests and bytes, from S3 and the hub."""

import asyncio
import threading

import numpy as np
import pyarrow.parquet as pq
import pytest

import streamloader as sl
from rig import s3
from rig.hub import TOKEN, Hub
from rig.proxy import Cut, Stall
from rig.reading import epoch, labelled, labels, plain
from rig.tables import LAYOUTS, media, take_turns, write

FIELDS = {"label": sl.Int("label"), "image": sl.Bytes("image")}


def files(folder, layout):
    noise = np.random.default_rng(0)
    return [
        write(
            folder / f"train-{n}.parquet",
            media(range(100 * n, 100 * n + 100))
            | {"unread": [noise.bytes(300) for _ in range(100)]},
            row_group_size=50,
            **LAYOUTS[layout],
        )
        for n in range(3)
    ]


def wanted_bytes(paths, columns):
    groups = [f.row_group(n) for f in map(pq.read_metadata, paths) for n in range(2)]
    chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
    return sum(chunk.total_compressed_size for chunk in chunks if chunk.path_in_schema in columns)


def data_requests(proxy):
    requests, proxy.requests[:] = [r for r in proxy.requests if r.is_data], ()
    return requests


def without_urls(batches):
    return [plain(batch) | {"__url__": None} for batch in batches]


@pytest.mark.parametrize("layout", ["in place", "snappy"])
@pytest.mark.parametrize("options", [{}, {"shuffle_window": 60}, {"memory": 400_000}])
def test_each_wanted_byte_is_fetched_once(tmp_path, bucket, proxy, monkeypatch, layout, options):
    monkeypatch.setattr("streamloader.sources.parquet.footers.BLOCK_BYTES", 2**13)
    monkeypatch.setattr("streamloader.sources.parquet.layout.LEAST_SPARE_BYTES", 250_000)
    bucket.upload(paths := files(tmp_path, layout))
    options = options | {"fields": FIELDS, "shuffle": True}
    with labelled(sl.parquet(bucket.url), **options) as loader:
        assert len(loader) == 75 and len(data_requests(proxy)) == 3
    with labelled(sl.parquet(bucket.url), rank=1, world_size=2, **options) as loader:
        assert len(loader) == 38 and not data_requests(proxy)

    remote = epoch(sl.parquet(bucket.url), **options)
    requests = data_requests(proxy)
    assert sum(r.sent for r in requests) == wanted_bytes(paths, {"image.bytes", "label"})
    if layout == "in place" and "shuffle_window" in options:
        assert max(r.sent for r in requests) < 20_000
    assert without_urls(remote) == without_urls(epoch(sl.parquet(paths), **options))


@pytest.mark.parametrize("memory", [None, 200_000])
def test_row_groups_in_turns_are_fetched_once_and_in_parts(
    tmp_path, bucket, proxy, monkeypatch, memory
):
    take_turns(monkeypatch)
    bucket.upload(paths := files(tmp_path, "no page index"))
    monkeypatch.setattr("streamloader.sources.parquet.holding._USABLE", 0.25)
    options = {"fields": FIELDS, "shuffle": True, "shuffle_window": 60, "memory": memory}
    with labelled(sl.parquet(bucket.url), **options) as loader:
        assert "6 of 6 row groups mixed at a time, each read in parts" in loader.explain()
        assert ("temporary files" in loader.explain()) == bool(memory)
        data_requests(proxy)
        remote = without_urls(loader)
    requests = data_requests(proxy)
    assert sum(r.sent for r in requests) == wanted_bytes(paths, {"image.bytes", "label"})
    assert memory or max(r.sent for r in requests) <= 3000
    assert remote == without_urls(epoch(sl.parquet(paths), **options))


async def test_closing_wakes_threads_that_wait_for_a_fetch(tmp_path, bucket, proxy, monkeypatch):
    take_turns(monkeypatch)
    bucket.upload(files(tmp_path, "no page index"))
    options = {"fields": FIELDS, "shuffle": True, "shuffle_window": 60}
    async with labelled(sl.parquet(bucket.url), **options) as loader:
        data_requests(proxy)
        proxy.inject(Stall(), times=None)
        waiting = asyncio.ensure_future(anext(aiter(loader)))
        while not proxy.data_requests():
            await asyncio.sleep(0.01)
        waiting.cancel()
    assert "streamloader-parquet" not in {thread.name for thread in threading.enumerate()}


def test_a_failed_fetch_within_a_row_group_is_no_damage(tmp_path, bucket, monkeypatch):
    take_turns(monkeypatch)
    bucket.upload(paths := files(tmp_path, "no page index"))
    options = {"fields": FIELDS, "shuffle": True, "shuffle_window": 60, "on_error": "skip"}
    with labelled(sl.parquet(bucket.url), **options) as loader:
        assert len(loader) == 75
        bucket.upload([write(paths[1], media(range(100), 2000), **LAYOUTS["no page index"])])
        with pytest.raises(sl.StorageError, match="changed while it was being read"):
            list(loader)
        assert not loader.stats()["skipped"]


@pytest.mark.parametrize("layout", ["in place", "snappy"])
def test_the_hub_with_retries_and_the_disk_cache(
    tmp_path, bucket, proxy, monkeypatch, hurry, layout
):
    monkeypatch.setattr("streamloader.sources.parquet.footers._TAIL_BYTES", 64)
    paths = files(tmp_path / "data", layout)
    with Hub(bucket, s3.client(proxy.url)) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        hub.push({f"data/{path.name}": path.read_bytes() for path in paths})
        data = sl.parquet("hf://datasets/owner/name/data/train-*.parquet")
        options = {"fields": FIELDS, "shuffle": True, "shuffle_window": 60}
        expected = without_urls(epoch(sl.parquet(paths), **options))
        options["storage"] = sl.Storage(cache_dir=tmp_path / "cache")
        proxy.inject(Cut(), times=5, when=lambda request: request.is_data)
        assert without_urls(epoch(data, **options)) == expected
        assert data_requests(proxy)
        assert without_urls(epoch(data, **options)) == expected
        assert not data_requests(proxy)


def test_a_changed_file_is_noticed_and_read_anew(tmp_path, bucket):
    (url,) = bucket.upload([write(tmp_path / "a.parquet", {"label": [1, 2]})])
    options = {"fields": {"label": sl.Int("label")}}
    with labelled(sl.parquet(url), **options) as loader:
        state = loader.state_dict()
        bucket.upload([write(tmp_path / "a.parquet", {"label": [3, 4]})])
        with pytest.raises(sl.StorageError, match="changed while it was being read"):
            list(loader)
    with labelled(sl.parquet(url), **options) as loader:
        assert labels(loader) == [[3, 4]]
        with pytest.raises(ValueError, match="content"):
            loader.load_state_dict(state)


def test_a_footer_too_long_to_keep_is_fetched_with_its_rows(tmp_path, bucket, proxy, monkeypatch):
    monkeypatch.setattr("streamloader.sources.parquet.footers._KEPT_BYTES", 100)
    monkeypatch.setattr("streamloader.sources.parquet.footers._TAIL_BYTES", 64)
    bucket.upload(files(tmp_path, "snappy"))
    for tails in (6, 0):
        with labelled(sl.parquet(bucket.url), fields={"label": sl.Int("label")}) as loader:
            assert len(loader) == 75 and len(data_requests(proxy)) == tails
            assert np.ravel(labels(loader)).tolist() == list(range(300))
            assert len(data_requests(proxy)) == 3 + 6
