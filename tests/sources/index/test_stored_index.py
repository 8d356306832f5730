import json
import shutil
from pathlib import Path

import pytest

import streamloader as sl
from rig.indexes import dali_index, store_index
from rig.proxy import Proxy
from rig.reading import epoch, labelled, labels, plain, saved, valid_labels
from rig.shards import numbered, write_shards
from streamloader.sources.index import index_writer, scan
from streamloader.sources.shards import modes


@pytest.fixture
def no_scans(monkeypatch):
    monkeypatch.setattr(modes, "MAX_SCANNED_BYTES", 0)


def test_start_up_takes_a_few_requests_however_many_shards(tmp_path, bucket, no_scans):
    paths = write_shards(tmp_path, [3] * 40 + [2500])
    bucket.upload(paths)
    store_index(bucket.url)
    with Proxy(bucket.endpoint) as proxy:
        urls = bucket.url + "/shard-{0000..0040}.tar"
        with labelled(
            urls, storage=sl.Storage(endpoint_url=proxy.url), shuffle=True, batch_size=99
        ) as loader:
            assert len(loader) == 27 and len(proxy.requests) <= 3
            assert labels(loader) == labels(epoch(paths, shuffle=True, batch_size=99))


@pytest.mark.parametrize("where", ["local", "s3"])
def test_an_index_elsewhere_serves_any_copy_or_subset(tmp_path, bucket, no_scans, where):
    paths = write_shards(tmp_path / "a", [3, 4]) + write_shards(tmp_path / "b", [5], first=7)
    place = str(tmp_path / "index") if where == "local" else bucket.url + "/index"
    store_index(paths, place)
    urls = bucket.upload(paths[1:2], "x/a/") + bucket.upload(paths[2:], "x/b/")
    assert valid_labels(epoch(sl.shards(urls, index=place))) == list(range(3, 12))
    with pytest.raises(sl.StorageError, match="index= holds no index for"):
        epoch(sl.shards(urls, index=place + "-misspelt"))


@pytest.mark.parametrize("change", ["size", "first", "last"])
@pytest.mark.parametrize("remote", [False, True])
def test_a_stale_index_is_never_trusted(tmp_path, bucket, change, remote):
    def write(renamed=None, count=30):
        paths = write_shards(tmp_path, [count], lambda n: numbered(n + 500 * (n == renamed)))
        return bucket.upload(paths) if remote else paths

    store_index(write())
    urls = write(count=40) if change == "size" else write(renamed=0 if change == "first" else 29)
    with pytest.raises(sl.DataError, match=r"is not the shard that .* describes"):
        epoch(urls, on_error="skip")
    assert store_index(urls).scanned == 1
    assert valid_labels(epoch(urls)) == valid_labels(epoch(sl.shards(urls, index=False)))


def test_indexing_is_incremental_and_survives_being_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(index_writer, "SAVE_EVERY_SECONDS", 0)
    paths = write_shards(tmp_path, [2] * 6)

    async def failing(shard, advance):
        if shard.url == paths[3]:
            raise sl.StorageError("gone")
        return await scan.scan(shard, advance)

    with pytest.raises(sl.StorageError):
        store_index(paths[:5], scanner=failing, at_once=1)
    assert [store_index(tmp_path).scanned for _ in range(2)] == [3, 0]
    assert valid_labels(epoch(tmp_path)) == list(range(12))


def test_a_damaged_index_is_an_error_that_names_it(tmp_path):
    paths = write_shards(tmp_path, [30])
    store_index(paths)
    (index,) = tmp_path.rglob("*.slidx")
    whole = index.read_bytes()
    for damaged in (whole[:-9], whole[:-9] + bytes(9), bytes(len(whole))):
        index.write_bytes(damaged)
        with pytest.raises(sl.DataError, match=r"\.slidx is"):
            epoch(paths)
    index.with_name("manifest.json").write_text('{"format": "streamloader-manifest", "version": 2}')
    with pytest.raises(sl.DataError, match="needs a newer streamloader"):
        epoch(paths)


def test_compressed_shards_cannot_be_given_an_index(corpus, tmp_path):
    with pytest.raises(sl.DataError, match="is compressed"):
        store_index(corpus / "webdataset/sample.tgz", str(tmp_path))


def test_dali_indexes_beside_remote_shards_stand_in_for_a_scan(tmp_path, bucket, no_scans):
    paths = write_shards(tmp_path, [30, 20], lambda n: numbered(n, 30_000))
    urls = bucket.upload(paths)
    for path in paths:
        bucket.put(Path(path).stem + ".idx", dali_index(path))
    with Proxy(bucket.endpoint) as proxy:
        storage = sl.Storage(endpoint_url=proxy.url)
        with labelled(urls, storage=storage, shuffle=True) as loader:
            assert len(loader) == 13 and proxy.sent(".tar") < 60_000
            state = saved(loader)
            batches = list(loader)
    with labelled(paths, shuffle=True) as loader:
        loader.load_state_dict(state)
        assert [(b["__key__"], b["label"].tolist()) for b in loader] == [
            (b["__key__"], b["label"].tolist()) for b in batches
        ]


def test_dali_indexes_can_be_named_and_may_lack_names(tmp_path):
    (path,) = write_shards(tmp_path, [3])
    (tmp_path / "idx").mkdir()
    (tmp_path / "idx/shard-0000.idx").write_bytes(dali_index(path, "v1.1").replace(b"\n", b"\r\n"))
    for index in (tmp_path / "idx", [tmp_path / "idx/shard-0000.idx"]):
        (batch,) = epoch(sl.shards(path, index=index))
        assert labels([batch]) == [[0, 1, 2]] and batch["__key__"][2] == "shard-0000/2"


@pytest.mark.parametrize(("count", "first"), [(9, 0), (11, 0), (10, 1)])
def test_a_stale_dali_index_is_never_trusted(tmp_path, bucket, caplog, count, first):
    idx = bucket.put("shard-0000.idx", dali_index(write_shards(tmp_path, [10])[0]))
    urls = bucket.upload(write_shards(tmp_path, [count], first=first))
    with pytest.raises(sl.DataError, match="does not describe"):
        epoch(sl.shards(urls, index=idx))
    assert valid_labels(epoch(urls)) == list(range(first, first + count))
    assert "does not describe" in caplog.text


SAMPLES = Path(__file__).parents[2] / "stored"


@pytest.mark.parametrize("name", ["indexed", "streamed", "mix"])
def test_what_version_1_stored_still_means_the_same(tmp_path, name, cache_home):
    folder = shutil.copytree(SAMPLES / "v1", tmp_path / "v1")
    stored = json.loads((folder / f"{name}.json").read_text())
    data = {
        "indexed": sl.shards(folder),
        "streamed": sl.shards(folder, index=False),
        "mix": sl.mix({sl.shards(folder / "shard-0000.tar"): 2, sl.shards(folder): 1}),
    }[name]
    fields = {
        "label": sl.Int("cls"),
        "x": sl.Image("png", size=1, crop="random_resized", flip=0.5, geometry=True),
    }
    with labelled(data, fields=fields, **stored["options"]) as loader:
        loader.load_state_dict(stored["state"])
        batches = [plain(batch) for _ in range(2) for batch in loader]
    assert [[b["label"], b["x_box"], b["x_flip"]] for b in batches] == stored["batches"]
    assert not list(cache_home.rglob("*.slidx"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"cls"', '"CLS"'),
        ('"bin",', ""),
        (",30,", ",29,"),
        (",30,", ",0,"),
        (",0]", ',0,["x"],""]'),
    ],
)
def test_an_edited_manifest_is_caught_and_mended(tmp_path, old, new):
    store_index(write_shards(tmp_path, [30]))
    manifest = tmp_path / "streamloader-index/manifest.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(sl.DataError, match=r"manifest\.json has been edited"):
        epoch(tmp_path, fields=None, on_error="skip")
    assert store_index(tmp_path).scanned == 1
    assert valid_labels(epoch(tmp_path)) == list(range(30))


def test_indexing_renews_a_damaged_page_and_trusts_no_copied_record(tmp_path):
    store_index(write_shards(tmp_path / "a", [30]))
    (index,) = tmp_path.rglob("*.slidx")
    index.write_bytes(index.read_bytes()[:-9] + bytes(9))
    assert [store_index(tmp_path / "a").scanned for _ in range(2)] == [1, 0]
    copy = shutil.copytree(SAMPLES / "indirect", tmp_path / "b")
    assert [store_index(copy).scanned for _ in range(2)] == [2, 0]


@pytest.mark.parametrize("old", ["}}", ",30,", '"version":1'])
def test_indexing_renews_a_manifest_that_cannot_be_read(tmp_path, old):
    store_index(write_shards(tmp_path, [30]))
    manifest = tmp_path / "streamloader-index/manifest.json"
    new = {"}}": "", ",30,": f",{10**12},", '"version":1': '"version":"1"'}[old]
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(sl.DataError, match=r"manifest\.json .* Run streamloader index again"):
        epoch(tmp_path)
    assert store_index(tmp_path).scanned == 1
    assert valid_labels(epoch(tmp_path)) == list(range(30))


@pytest.mark.parametrize("text", ['{"app": 1}', '{"format":"streamloader-manifest","version":2}'])
def test_indexing_leaves_a_foreign_or_newer_manifest_alone(tmp_path, text):
    (manifest := tmp_path / "manifest.json").write_text(text)
    with pytest.raises(sl.DataError, match="Delete it"):
        store_index(write_shards(tmp_path, [3]), str(tmp_path))
    assert manifest.read_text() == text


@pytest.mark.parametrize("folder", ["", "long/" * 30])
@pytest.mark.parametrize("rows", [range(1, 9), [0, 1, 2, 4, 5, 6, 7, 8], [*range(9), 8], range(9)])
def test_a_dali_index_must_list_each_sample_once(tmp_path, folder, rows):
    (path,) = write_shards(tmp_path, [9], lambda n: [(f"{folder}{n}.cls", b"%d" % n)])
    lines = dali_index(path).splitlines()[1:]
    (idx := tmp_path / "a.idx").write_bytes(
        b"\n".join([b"v1.2 %d" % len(rows), *(lines[row] for row in rows)])
    )
    if rows == range(9):
        assert valid_labels(epoch(sl.shards(path, index=[idx]))) == list(rows)
    else:
        with pytest.raises(sl.DataError, match=r"a\.idx does not describe"):
            epoch(sl.shards(path, index=[idx]), on_error="skip")
