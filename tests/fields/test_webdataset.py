"""`Auto` and single samples, against webdataset itself."""

import gzip
import io
import pickle
import sys

import numpy as np
import pytest
import webdataset as wds
from hypothesis import HealthCheck, given, settings

import streamloader as sl
from rig.reading import epoch, labelled
from rig.shards import tar_bytes
from rig.writers import mutated, npy, put

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


def npz(**arrays):
    np.savez_compressed(out := io.BytesIO(), **arrays)
    return out.getvalue()


MEMBERS = {
    "txt": "é".encode(),
    "cls": b"7",
    "meta.json": b'{"a": [1, null]}',
    "npy": npy(np.arange(3)),
    "npz": npz(a=np.ones(2), b=np.arange(2)),
    "ten": bytes(wds.tenbin.encode_buffer([np.ones((2, 2)), np.arange(3)])),
    "json.gz": gzip.compress(b"[1]"),
    "other.gz": gzip.compress(b"raw"),
    "jpg": b"stays as it is",
}


def theirs(path):
    return wds.WebDataset(str(path), shardshuffle=False)


def singly(data, fields=None):
    return epoch(data, fields=fields, batch_size=None)


def one(tmp_path, extension, content, **options):
    path = put(tmp_path / "s.tar", tar_bytes([(f"a.{extension}", content)]))
    return singly(path, {"x": sl.Auto(extension, **options)})[0]["x"]


@pytest.fixture
def written(tmp_path):
    """By webdataset's own writer, with keys and members of many shapes."""
    with wds.TarWriter(str(tmp_path / "s.tar"), encoder=False) as writer:
        for number, key in enumerate(["a", "b/c", "d.e/f", "./g", "é" * 120, "UPPER"]):
            members = dict(list(MEMBERS.items())[number:])
            writer.write({"__key__": key, "seg.PNG": b"", **members})
    return tmp_path / "s.tar"


@pytest.mark.parametrize("index", [True, False])
def test_samples_equal_webdatasets(written, index):
    expected = list(theirs(written))
    assert len(expected) == 6 and singly(sl.shards(written, index=index)) == expected


@pytest.mark.parametrize("name", ["sample.tgz", "compressed.tar", "mpdata.tar", "tendata.tar"])
def test_the_corpus_equals_webdatasets_raw_and_decoded(corpus, name):
    if name == "mpdata.tar":
        pytest.importorskip("msgpack")
    path = corpus / "webdataset" / name
    assert singly(path) == list(theirs(path))
    expected = list(theirs(path).decode())
    fields = {key: sl.Auto(key) for key in expected[0] if not key.startswith("__")}
    np.testing.assert_equal(singly(path, fields), expected)


def test_auto_decodes_as_webdataset_does(written):
    found = singly(written, {extension: sl.Auto(extension, default=None) for extension in MEMBERS})
    for ours, expected in zip(found, theirs(written).decode(), strict=True):
        for extension in MEMBERS:
            assert type(ours[extension]) is type(expected.get(extension))
            np.testing.assert_equal(ours[extension], expected.get(extension))


@pytest.mark.parametrize("index", [True, False])
def test_each_alternative_has_its_own_decoder(tmp_path, index):
    members = [("a.txt", b"1"), ("b.json", b"1"), ("b.txt", b"2")]
    data = sl.shards(put(tmp_path / "s.tar", tar_bytes(members)), index=index)
    assert epoch(data, fields={"x": sl.Auto("json;txt")})[0]["x"] == ["1", 1]


def test_a_loader_is_the_first_stage_of_a_pipeline(written):
    stages = [wds.decode(), wds.to_tuple("__key__", "json.gz"), wds.batched(4)]
    expected = list(wds.DataPipeline(theirs(written), *stages))
    with sl.Loader(sl.shards(written), device="cpu") as loader:
        pipeline = wds.DataPipeline(loader, *stages)
        assert len(expected) == 2 and list(pipeline) == list(pipeline) == expected


@pytest.mark.parametrize("extension", ["pkl", "pickle", "pyd", "pth", "txt;x.PKL.gz"])
def test_pickle_is_refused_unless_asked_for(extension):
    with pytest.raises(ValueError, match="pass pickle=True"):
        sl.Auto(extension)


def test_pickle_when_asked_for(tmp_path):
    assert one(tmp_path, "pyd", pickle.dumps({1, 2}), pickle=True) == {1, 2}
    torch = pytest.importorskip("torch")
    torch.save(torch.arange(3), out := io.BytesIO())
    assert one(tmp_path, "pth", out.getvalue(), pickle=True).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("extension", "content", "message"),
    [
        ("npy", npy(np.array([{}], object)), "allow_pickle"),
        ("npz", npz(a=np.array([{}], object)), "allow_pickle"),
        ("npz", pickle.dumps(1), "BadZipFile"),
        ("npz", npz(a=np.zeros(2000, np.uint8)), "unpacks to over 1.0 KiB"),
        ("txt.gz", gzip.compress(bytes(1025)), "unpacks to over 1.0 KiB"),
        ("txt.gz", gzip.compress(b"text")[:-5], "EOFError"),
        ("json", b"{", "JSONDecodeError"),
    ],
    ids=range(7),
)
def test_failures_are_data_errors(tmp_path, extension, content, message):
    with pytest.raises(sl.DataError, match=rf"s\.tar, sample 'a': its '{extension}'.*{message}"):
        one(tmp_path, extension, content, limit="1KiB")


def test_the_limit_itself_is_allowed(tmp_path):
    assert one(tmp_path, "gz", gzip.compress(bytes(1024)), limit=1024) == bytes(1024)


def test_a_missing_decoder_is_not_bad_data(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "msgpack", None)
    path = put(tmp_path / "s.tar", tar_bytes([("a.mp", b"\x01")]))
    with pytest.raises(ImportError, match="pip install msgpack"):
        epoch(path, fields={"x": sl.Auto("mp")}, on_error="skip")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("extension", ["npz", "ten", "json.gz", "npy"])
def test_spoilt_members_are_delivered_or_counted(tmp_path, extension):
    @settings(suppress_health_check=list(HealthCheck), max_examples=15)
    @given(mutated(MEMBERS[extension]))
    def check(content):
        members = [(f"a.{extension}", content), (f"b.{extension}", MEMBERS[extension])]
        path = put(tmp_path / "s.tar", tar_bytes(members))
        with labelled(path, fields={"x": sl.Auto(extension)}, on_error="skip") as loader:
            (batch,) = loader
            assert batch["__valid__"].sum() + loader.stats()["skipped"] == 2

    check()
