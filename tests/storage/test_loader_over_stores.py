"""The loader over each kind of storage."""

import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

import streamloader as sl
from rig import child
from rig.indexes import store_index
from rig.proxy import Cut, Drop, Proxy, Refuse, Reset, Stall
from rig.reading import epoch, labelled, labels, plain, saved, valid_labels
from rig.shards import numbered, payload, write_shards
from streamloader.storage.local import maps

FIELDS = {"label": sl.Int("cls"), "blob": sl.Bytes("bin")}


def large(number):
    return numbered(number, 60_000)


def mapped_now(paths):
    table = Path("/proc/self/maps").read_text()
    return [path in table for path in paths]


@pytest.mark.parametrize("budget", ["free", "spent"])
@pytest.mark.parametrize("where", ["local", "s3", "mixed"])
@pytest.mark.parametrize("mmap", ["auto", True, False])
def test_the_batches_are_the_same_and_maps_are_really_made_or_not(
    tmp_path, bucket, monkeypatch, mmap, where, budget
):
    if budget == "spent":
        monkeypatch.setattr(maps, "budget", maps.MapBudget(0, 0))
    paths = write_shards(tmp_path, [5, 7, 3, 6])
    remote = {"local": (), "s3": (0, 1, 2, 3), "mixed": (1, 3)}[where]
    urls = [bucket.upload([p])[0] if n in remote else p for n, p in enumerate(paths)]
    expected = [mmap is not False and budget == "free" and n not in remote for n in range(4)]
    with labelled(urls, fields=FIELDS, storage=sl.Storage(mmap=mmap)) as loader:
        batches = list(loader)
        assert mapped_now(paths) == expected
        ways = re.findall(r"^  (map|read) +(\S+) \(.+\)$", loader.explain(), re.MULTILINE)
        assert ways == [
            ("map" if m else "read", url) for m, url in zip(expected, urls, strict=True)
        ]
    assert not any(mapped_now(paths))
    assert valid_labels(batches) == list(range(21))
    assert [b for batch in batches for b in batch["blob"]] == [payload(n, 100) for n in range(21)]


@pytest.mark.parametrize("first", ["a", "z"])
def test_samples_of_which_the_cache_has_some_members_are_whole(tmp_path, bucket, first):
    def far_apart(n):
        parts = {"a": payload(n, 2000), "m": bytes(600_000), "z": payload(-n - 1, 3000)}
        return [(f"{n}.{name}", part) for name, part in (parts | {"zz": parts["m"]}).items()]

    paths = write_shards(tmp_path / "data", [12], far_apart)
    bucket.upload(paths)
    store_index(paths, f"{bucket.url}/streamloader-index")
    storage = sl.Storage(cache_dir=tmp_path / "cache")
    for names in (first, "az", "az"):
        fields = {name: sl.Bytes(name) for name in names}
        (batch,) = epoch(bucket.url, fields=fields, batch_size=12, storage=storage)
        for name in names:
            assert batch[name] == [dict(far_apart(n))[f"{n}.{name}"] for n in range(12)]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_child_forked_after_remote_reads_exits_cleanly(tmp_path, bucket, host):
    bucket.upload(write_shards(tmp_path, [8]))
    code = """
        import os, sys, warnings
        from rig.reading import epoch, valid_labels
        warnings.simplefilter("ignore", DeprecationWarning)
        assert valid_labels(epoch(sys.argv[1])) == list(range(8))
        if os.fork():
            print(os.wait()[1])
    """
    endpoint = bucket.endpoint.replace("127.0.0.1", host)
    assert child.run(code, bucket.url, AWS_ENDPOINT_URL=endpoint) == "0\n"


def test_five_thousand_shards_need_few_descriptors(tmp_path):
    write_shards(tmp_path, [1] * 5000, lambda n: [(f"{n}.cls", b"%d" % n)])
    child.run(
        """
        import resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        import streamloader as sl
        from rig.reading import epoch, valid_labels
        for mmap, index in (("auto", True), (False, True), ("auto", False)):
            data, storage = sl.shards(sys.argv[1], index=index), sl.Storage(mmap=mmap)
            batches = epoch(data, batch_size=500, shuffle=True, storage=storage)
            assert sorted(valid_labels(batches)) == list(range(5000))
        """,
        tmp_path,
    )


def test_an_index_is_built_once_kept_in_the_cache_and_rebuilt_for_new_data(
    tmp_path, bucket, cache_home
):
    paths = write_shards(tmp_path / "data", [30], large)
    (url,) = bucket.upload(paths)
    with Proxy(bucket.endpoint) as proxy:
        storage = sl.Storage(endpoint_url=proxy.url)
        for scans in (1, 1):
            with labelled([url, *paths], storage=storage) as loader:
                assert len(loader) == 15
            assert round(proxy.sent(".tar") / os.path.getsize(paths[0])) == scans
        assert len(list(cache_home.rglob("*.slidx"))) == 2
        assert os.listdir(tmp_path / "data") == ["shard-0000.tar"]
        bucket.upload(write_shards(tmp_path / "data", [30], large, first=30))
        assert valid_labels(epoch([url, *paths], storage=storage)) == [*range(30, 60)] * 2


def test_of_several_processes_one_builds_the_index(tmp_path, bucket):
    paths = write_shards(tmp_path, [40, 40], large)
    bucket.upload(paths)
    code = "import sys; from rig.reading import labelled; print(len(labelled(sys.argv[1])))"
    with Proxy(bucket.endpoint) as proxy:
        variables = child.environment(AWS_ENDPOINT_URL=proxy.url)
        command = child.command(code, bucket.url)
        children = [
            subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) for _ in range(3)
        ]
        assert [process.communicate()[0] for process in children] == [b"20\n"] * 3
        assert proxy.sent(".tar") < 1.05 * sum(map(os.path.getsize, paths))


def test_indexing_shows_progress_on_a_terminal(tmp_path):
    write_shards(tmp_path, [3, 3])
    code = "import sys; from rig.reading import labelled; len(labelled(sys.argv[1]))"
    ours, theirs = pty.openpty()
    subprocess.run(
        child.command(code, tmp_path), env=child.environment(), stderr=theirs, check=True
    )
    shown = os.read(ours, 2**16)
    os.close(ours), os.close(theirs)
    assert b"Indexing 2 shards" in shown


def test_a_cache_folder_that_cannot_be_written_only_costs_time(tmp_path, monkeypatch, caplog):
    paths = write_shards(tmp_path, [5])
    monkeypatch.setenv("XDG_CACHE_HOME", paths[0])
    assert valid_labels(epoch(paths)) == list(range(5))
    assert "Indexes cannot be kept" in caplog.text


@pytest.mark.parametrize("mmap", [True, False])
def test_a_file_that_shrinks_is_an_error_and_no_crash(tmp_path, mmap):
    paths = write_shards(tmp_path, [50], large)
    with labelled(paths, storage=sl.Storage(mmap=mmap)) as loader:
        list(loader)
        os.truncate(paths[0], 4096)
        with pytest.raises(sl.StorageError, match="changed while it was being read"):
            list(loader)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_missing_shard_is_a_storage_error_and_never_skipped(tmp_path, bucket, on_error):
    paths = write_shards(tmp_path, [3])
    for missing in (f"{tmp_path}/gone.tar", f"{bucket.url}/gone.tar"):
        with pytest.raises(sl.StorageError, match=r"gone\.tar does not exist"):
            epoch([*paths, missing], on_error=on_error)


@pytest.mark.parametrize("index", [True, False])
def test_an_epoch_is_the_same_with_a_fifth_of_the_requests_spoilt(tmp_path, bucket, timing, index):
    timing["first_delay"] = 0.002
    urls = bucket.upload(write_shards(tmp_path, [11] * 40, large))
    options = {"fields": FIELDS, "shuffle": True, "shuffle_window": 50}
    with Proxy(bucket.endpoint) as proxy:
        storage = sl.Storage(endpoint_url=proxy.url, timeout=0.5)
        with labelled(sl.shards(urls, index=index), storage=storage, **options) as loader:
            proxy.inject_at_random(0.2, [Cut(), Reset(), Stall(), Refuse(), Refuse(500), Drop()])
            spoilt = list(map(plain, loader))
            assert loader.stats()["storage"]["retries"] > 0
    assert spoilt == list(map(plain, epoch(sl.shards(urls, index=index), **options)))


@pytest.mark.parametrize("index", [True, False])
def test_a_second_epoch_comes_from_the_disk_cache(tmp_path, bucket, index):
    urls = bucket.upload(write_shards(tmp_path, [40] * 3, large))
    data, options = sl.shards(urls, index=index), {"fields": FIELDS, "shuffle": True}
    with Proxy(bucket.endpoint) as proxy:
        storage = sl.Storage(endpoint_url=proxy.url, cache_dir=tmp_path / "cache")
        with labelled(data, storage=storage, **options) as loader:
            list(loader)
            proxy.requests.clear()
            second = list(map(plain, loader))
            assert not proxy.data_requests()
            assert loader.stats()["storage"]["cache_hit_bytes"] >= 120 * 60_000
    with labelled(data, **options) as loader:
        loader.set_epoch(1)
        assert list(map(plain, loader)) == second


def test_a_signed_link_shows_nowhere(tmp_path, bucket, cache_home, caplog):
    caplog.set_level("DEBUG", "streamloader")
    bucket.upload(write_shards(tmp_path, [5]))
    link = bucket.client.generate_presigned_url(
        "get_object", {"Bucket": bucket.name, "Key": "shard-0000.tar"}
    )
    signature = link.rpartition("=")[2]
    for url in (link, f"pipe:cat {tmp_path}/shard-0000.tar # {link}"):
        data = sl.shards(url)
        with labelled(data) as loader:
            batches = list(loader)
            shown = [batches, saved(loader), loader.explain(), loader.stats(), data, caplog.text]
        assert valid_labels(batches) == list(range(5))
        kept = [(path, path.read_bytes()) for path in cache_home.rglob("*") if path.is_file()]
        assert signature not in repr([shown, kept])


def test_a_failing_pipe_is_an_error_though_its_tar_is_whole(tmp_path):
    (path,) = write_shards(tmp_path, [5])
    assert valid_labels(epoch(f"pipe:cat {path}")) == list(range(5))
    with pytest.raises(sl.StorageError, match="3"):
        epoch(f"pipe:cat {path}; exit 3", on_error="skip")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_typed_list_of_shards(tmp_path, bucket, encoding, end):
    _first, second, third = write_shards(tmp_path / "my data", [2, 2, 2])
    lines = [
        "my data/shard-0000.tar",
        "",
        "# the rest",
        f"  {second} ",
        *bucket.upload([third]),
        "",
    ]
    (tmp_path / "list.txt").write_bytes(end.join(lines).encode(encoding))
    assert labels(epoch(tmp_path / "list.txt")) == [[0, 1, 2, 3], [4, 5]]


@pytest.mark.parametrize(
    "line",
    ["pipe:touch {}", "PIPE://x; touch {}", "/a.tar::pipe:touch {}", "{{pipe:,pipe:}}touch {}"],
)
def test_a_list_cannot_run_a_command(tmp_path, line):
    (tmp_path / "list.txt").write_text(line.format(tmp_path / "ran"))
    with pytest.raises((sl.DataError, sl.StorageError)):
        epoch(tmp_path / "list.txt")
    assert not (tmp_path / "ran").exists()
