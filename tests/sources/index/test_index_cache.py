"""The index cache holds what loaders will ask for again, and a run does not depend on it."""

import os
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import child
from rig.reading import epoch, labelled, valid_labels
from rig.shards import write_shards
from streamloader.sources.index import cache_pruning, index_cache


def kept(cache_home, pattern="*.slidx"):
    return sorted((cache_home / "streamloader/index-v1").glob(pattern))


def age(paths, days):
    for path in paths:
        os.utime(path, ns=(time.time_ns() - days * 86_400 * 10**9, path.stat().st_mtime_ns))


@pytest.mark.parametrize("way", ["replaced", "deleted", "remote"])
def test_indexes_of_files_that_are_gone_do_not_pile_up(tmp_path, cache_home, bucket, way):
    epoch(write_shards(tmp_path / "stays", [3]))
    (staying,) = kept(cache_home)
    for run in range(4):
        paths = write_shards(folder := tmp_path / f"{run * (way == 'deleted')}", [3], first=run)
        epoch(bucket.upload(paths) if way == "remote" else paths)
        shutil.rmtree(folder)
    assert staying.exists() and len(kept(cache_home)) == 2 and len(kept(cache_home, "*")) == 4


def test_another_machines_files_are_not_taken_for_gone(tmp_path, cache_home, monkeypatch):
    epoch(write_shards(tmp_path / "theirs", [3]))
    shutil.rmtree(tmp_path / "theirs")
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    epoch(write_shards(tmp_path / "ours", [3]))
    assert len(kept(cache_home)) == 2


@pytest.mark.parametrize(
    ("days", "most", "left"), [(31, 2**32, 2), (2, 2**32, 3), (2, 0, 2), (0, 0, 3)]
)
def test_what_is_long_unused_goes_first(tmp_path, cache_home, monkeypatch, days, most, left):
    monkeypatch.setattr(cache_pruning, "MAX_BYTES", most)
    used, unused, new = write_shards(tmp_path, [3, 3, 3])
    epoch(used)
    (in_use,) = kept(cache_home)
    epoch(unused)
    age(kept(cache_home), days)
    epoch(used)
    epoch(new)
    assert in_use.exists() and len(kept(cache_home)) == left


@pytest.mark.parametrize("harm", ["deleted", "spoilt"])
def test_a_run_outlives_its_cached_index(tmp_path, cache_home, monkeypatch, harm):
    monkeypatch.setattr(index_cache, "_KEPT_BYTES", 0)
    with labelled(write_shards(tmp_path, [1500]), batch_size=500, shuffle=True) as loader:
        expected = valid_labels(loader)
    loader = labelled(tmp_path, batch_size=500, shuffle=True)
    assert len(loader) == 3
    (path,) = kept(cache_home)
    if harm == "deleted":
        shutil.rmtree(cache_home)
    else:
        path.write_bytes(path.read_bytes()[:-50] + bytes(50))
    with loader:
        assert valid_labels(loader) == expected


def test_an_index_that_is_pruned_at_once_is_no_cause_for_a_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(index_cache, "write_atomically", lambda path, content: None)
    assert valid_labels(epoch(write_shards(tmp_path, [3]))) == [0, 1, 2]
    assert not caplog.records


PRUNING = """
    import logging, pathlib, sys
    logging.disable()  # with no day of grace, even files that are being written are pruned
    from rig.reading import epoch, valid_labels
    from rig.shards import write_shards
    from streamloader.sources.index import cache_pruning, index_cache
    cache_pruning.MAX_BYTES = cache_pruning.DAY = index_cache._KEPT_BYTES = 0
    for run in range(12):
        own = write_shards(pathlib.Path(sys.argv[1]), [3 + run], first=20)
        assert valid_labels(epoch(sys.argv[2:] + own)) == list(range(23 + run))
"""


def test_processes_that_prune_each_others_indexes_all_read_right(tmp_path):
    shared = write_shards(tmp_path, [10, 10])
    with ThreadPoolExecutor() as threads:
        said = threads.map(lambda name: child.run(PRUNING, tmp_path / name, *shared), "abc")
        assert list(said) == [""] * 3
