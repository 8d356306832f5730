"""Every kind of dataset, on every kind of store."""

import contextlib
import functools
import http.server
import shlex
from pathlib import Path

import fsspec
import pytest

import streamloader as sl
from rig import s3
from rig.hub import TOKEN, Hub
from rig.indexes import store_index
from rig.kinds import COUNT, KINDS, Kind, row
from rig.proxy import Server

ARRAYS = list(map(row, range(COUNT)))
WITH_INDEX = Kind("shards with a stored index", KINDS[0].write, KINDS[0].open)
SHARDS = [*KINDS[:2], WITH_INDEX]
STORED = [*(kind for kind in KINDS if kind.stored), WITH_INDEX]


class _PythonsOwn(http.server.SimpleHTTPRequestHandler):
    """What `python -m http.server` runs. It ignores `Range`."""

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()


@pytest.fixture
def folder(kind, tmp_path):
    paths = kind.files(tmp_path / "data", ARRAYS)
    if kind is WITH_INDEX:
        store_index(paths, str(tmp_path / "data/streamloader-index"))
    return tmp_path / "data"


@pytest.fixture
def url_of(store, folder, bucket, site, proxy, monkeypatch):
    """Puts the folder in a store, and gives the URL for a name in it."""
    files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    with contextlib.ExitStack() as stack:
        if store == "hub":
            hub = stack.enter_context(Hub(bucket, s3.client(proxy.url)))
            monkeypatch.setenv("HF_ENDPOINT", hub.url)
            monkeypatch.setenv("HF_TOKEN", TOKEN)
            hub.push(files)
            root = "hf://datasets/owner/name"
        elif store == "fsspec":
            root = f"memory://{bucket.name}"
            fsspec.filesystem("memory").pipe({f"{root}/{name}": files[name] for name in files})
            stack.callback(fsspec.filesystem("memory").rm, root, recursive=True)
        elif store == "pipe":
            root = f"pipe:cat {shlex.quote(str(folder))}"
        elif store == "http.server":
            handler = functools.partial(_PythonsOwn, directory=folder)
            root = stack.enter_context(Server(handler)).url
        else:
            for name, content in files.items():
                bucket.put(name, content)
            root = site if store == "web" else bucket.url
        yield lambda name: f"{root}/{name}"


def loader(kind, url_of, tmp_path, **options):
    data = kind.open(list(map(url_of, kind.write(ARRAYS))), tmp_path, ARRAYS)
    return sl.Loader(data, fields={"x": sl.Array("npy")}, shuffle=True, device="cpu", **options)


def rows(samples):
    return [sample["x"].tolist() for sample in samples]


@pytest.mark.parametrize("store", ["s3", "web", "hub", "fsspec"])
@pytest.mark.parametrize("kind", STORED, ids=repr)
def test_an_epoch_is_that_of_local_files(kind, folder, url_of, tmp_path):
    with loader(kind, lambda name: str(Path(folder, name)), tmp_path) as local:
        expected = rows(local)
    with loader(kind, url_of, tmp_path) as remote:
        assert rows(remote) == expected and len(expected) == COUNT
        assert remote.stats()["storage"]["retries"] == 0


@pytest.mark.parametrize("store", ["http.server", "pipe", "gateway"])
@pytest.mark.parametrize("kind", STORED, ids=repr)
def test_without_ranges_shards_are_streamed_and_the_rest_refused(
    kind, store, url_of, proxy, tmp_path
):
    proxy.hidden = {"range"}
    # A listing describes many objects at once, and says nothing of ranges.
    is_listed = store == "gateway" and len(kind.write(ARRAYS)) == COUNT
    options = {"storage": sl.Storage(anonymous=True)}  # or the signature would cover the range
    if kind in SHARDS or is_listed:
        with loader(kind, url_of, tmp_path, **options) as samples:
            assert sorted(rows(samples)) == [array.tolist() for array in ARRAYS]
            assert ("Streamed" in samples.explain()) != is_listed
    else:
        with pytest.raises((sl.StorageError, sl.DataError), match=r"from its start|a list may not"):
            list(loader(kind, url_of, tmp_path, **options))


@pytest.mark.parametrize("store", ["web"])
@pytest.mark.parametrize("kind", STORED, ids=repr)
def test_a_server_that_begins_to_ignore_ranges_changes_nothing(kind, url_of, proxy, tmp_path):
    with loader(kind, url_of, tmp_path) as samples:
        first = rows(samples)
        samples.set_epoch(0)
        proxy.hidden = {"range"}
        assert rows(samples) == first
