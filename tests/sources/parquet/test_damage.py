"""Damaged files, pages and schemas are named, and can be skipped."""

import contextlib
import itertools
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamloader as sl
from rig.reading import epoch, labelled, valid_labels
from rig.tables import LAYOUTS, blob, media, with_classes, write, write_media
from streamloader.formats.parquet import footer, pages, thrift, vetting
from streamloader.formats.parquet.thrift import BadParquet
from streamloader.samples.addresses import address_of

FIELDS = {"label": sl.Int("label"), "image": sl.Bytes("image")}


def skipping(folder, **options):
    with labelled(sl.parquet(folder), fields=FIELDS, on_error="skip", **options) as loader:
        return set(valid_labels(loader)), loader.stats()


@pytest.mark.parametrize(
    "spoil, problem",
    [
        (lambda content: content[:-100], "does not end in a Parquet footer: it is cut short"),
        (lambda content: b"", "does not end in a Parquet footer"),
        (lambda content: content[:-400] + bytes(392) + content[-8:], "has a damaged footer"),
        (lambda content: content[:-4] + b"PARE", "is encrypted"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
    ],
)
def test_a_file_without_a_sound_footer(tmp_path, spoil, problem):
    paths = write_media(tmp_path, [8, 8, 8], 4)
    paths[1].write_bytes(spoil(paths[1].read_bytes()))
    with pytest.raises(sl.DataError, match=rf'part-1.parquet {problem}.*on_error="skip"'):
        epoch(sl.parquet(tmp_path), fields=FIELDS)
    found, stats = skipping(tmp_path)
    assert found == {*range(8), *range(16, 24)} and stats["skipped"] == 1


@pytest.mark.parametrize("is_compiled", [True, False])
def test_no_changed_byte_of_a_footer_makes_pyarrow_abort(tmp_path, monkeypatch, is_compiled):
    monkeypatch.setattr(vetting, "IS_COMPILED", is_compiled and vetting.IS_COMPILED)
    content = write(
        tmp_path / "a", {"n": [1, None], "s": [["a"], []]}, store_schema=False
    ).read_bytes()
    good, refused = content[-footer.footer_size(content, len(content)) :], 0
    for at, change in itertools.product(range(len(good) - 8), (2, 16, 255)):
        bad = bytearray(good)
        bad[at] ^= change
        try:
            metadata, _ = footer.summarise(bytes(bad), footer.Schemas())
        except BadParquet:
            refused += 1
            continue
        with contextlib.suppress(*footer.ARROW_ERRORS, IndexError):
            metadata.to_dict()
    assert len(good) < refused < 2.5 * len(good)


def test_an_encrypted_column_under_a_plain_footer(tmp_path):
    encryption = pytest.importorskip("pyarrow.parquet.encryption")

    class Keys(encryption.KmsClient):
        def wrap_key(self, key, name):
            return key.hex().encode()

    settings = encryption.EncryptionConfiguration(
        "footer", column_keys={"secret": ["label"]}, plaintext_footer=True
    )
    factory = encryption.CryptoFactory(lambda _: Keys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    write(tmp_path / "a.parquet", media([1]), encryption_properties=properties)
    with pytest.raises(sl.DataError, match=r"a\.parquet is encrypted"):
        epoch(sl.parquet(tmp_path), fields=FIELDS)


@pytest.mark.parametrize(
    "label, problem",
    [
        ({"label": ["a"]}, "string"),
        ({"label": pa.array([1], pa.int32())}, "int32"),
        ({"Label": [1]}, "nothing"),
    ],
)
def test_a_schema_that_differs_matters_only_in_what_is_read(tmp_path, label, problem):
    write_media(tmp_path, [4, 4], 4)
    write(tmp_path / "odd.parquet", {"image": media([99])["image"]} | label)
    message = rf"odd.parquet has {problem} for column 'label', where .*part-0.parquet has int64"
    with pytest.raises(sl.DataError, match=message):
        epoch(sl.parquet(tmp_path), fields=FIELDS)
    assert skipping(tmp_path)[0] == set(range(8))
    (batch,) = epoch(sl.parquet(tmp_path), fields={"image": sl.Bytes("image")}, batch_size=9)
    assert batch["image"] == [blob(n, 1000) for n in (99, *range(8))]


def test_files_that_differ_only_in_the_name_of_a_struct(tmp_path):
    for n, name in enumerate("aab"):
        write(tmp_path / f"{n}.parquet", {name: [{"x": n}]}, store_schema=False)
    with pytest.raises(sl.DataError, match=r"2.parquet has nothing for column 'a.x'"):
        epoch(sl.parquet(tmp_path), fields={"x": sl.Int("a.x")})


def test_other_ways_to_store_one_type_do_not_differ(tmp_path):
    kinds = [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())]
    for n, kind in enumerate(kinds):
        write(tmp_path / f"{n}.parquet", {f"before{n}": [0], "text": pa.array([f"t{n}"], kind)})
    write(tmp_path / "3.parquet", {"text": [None]})
    (batch,) = epoch(sl.parquet(tmp_path), fields={"text": sl.Text("text", default="")})
    assert batch["text"] == ["t0", "t1", "t2", ""]


def test_files_must_agree_on_their_class_names_and_a_mix_should(tmp_path, caplog):
    paths = [
        write(tmp_path / f"{n}.parquet", with_classes([{"label": 0}], list(names)))
        for n, names in enumerate(["ab", "ab", "ba"])
    ]
    with pytest.raises(sl.DataError, match=r"2.parquet has other class names for column 'label'"):
        epoch(sl.parquet(tmp_path), fields={"label": sl.Int("label")})
    epoch(sl.mix({sl.parquet(path): 1 for path in paths[1:]}), fields={"label": sl.Int("label")})
    assert "The label 0 is " in caplog.text


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_damaged_page_costs_no_other_row_group(tmp_path, layout):
    (path,) = write_media(tmp_path, [60], 20, layout)
    content = bytearray(path.read_bytes())
    at = pq.read_metadata(path).row_group(1).column(0).data_page_offset
    content[at : at + 12] = b"\xff" * 12
    path.write_bytes(content)
    message = (
        r"part-0.parquet, sample 'part-0/20': it is row 20 of the file, and its column 'image'"
    )
    with pytest.raises(sl.DataError, match=message):
        epoch(sl.parquet(path), fields=FIELDS)
    found, stats = skipping(path, shuffle=True)
    assert found == {*range(20), *range(40, 60)} and stats["skipped"] == 20
    assert len(valid_labels(epoch(sl.parquet(path), fields={"label": sl.Int("label")}))) == 60


@pytest.mark.parametrize("layout", ["in place", "no page index"])
def test_checksums_are_verified(tmp_path, layout):
    options = LAYOUTS[layout] | {"write_page_checksum": True, "write_statistics": False}
    path = write(tmp_path / "a.parquet", media(range(9)), **options)
    path.write_bytes(path.read_bytes().replace(b"0000005 ", b"000000X ", 1))
    with pytest.raises(sl.DataError, match=r"column 'image'.*checksum"):
        epoch(sl.parquet(path), fields=FIELDS)


@pytest.mark.parametrize("layout", ["in place", "in place, version 2"])
@pytest.mark.parametrize("is_whole", [True, False])
def test_no_spoilt_page_gives_bytes_from_outside_it(tmp_path, layout, is_whole):
    table = media(range(12), 3)
    table["image"][4] = table["image"][4] if is_whole else None
    path = write(tmp_path / "a.parquet", table, **LAYOUTS[layout] | {"write_page_checksum": False})
    good = path.read_bytes()[4:][
        : pq.read_metadata(path).row_group(0).column(0).total_compressed_size
    ]
    chance, refused, passed = random.Random(0), 0, 0
    for _ in range(1000):
        bad = bytearray(good)
        bad[chance.randrange(len(bad))] = chance.randrange(256)
        address = address_of(bad)
        quick, (is_doubted,) = pages.plain_values(np.array([[address, len(bad), 12, 2]]))
        try:
            spans = list(zip(*pages.values(bad, 12, 2), strict=True))
        except BadParquet:
            refused += 1
            assert is_doubted
            continue
        assert all(size == -1 or 0 <= at <= at + size <= len(bad) for at, size in spans)
        assert is_doubted or spans == [(at - address, size) for at, size in quick.tolist()]
        passed += not is_doubted
    assert refused > 250 and (passed > 100) == (is_whole and pages.IS_COMPILED)


def test_spoilt_metadata_is_read_alike_in_c_and_in_python(tmp_path, monkeypatch):
    pytest.importorskip("streamloader.formats.parquet._thrift")
    content = write_media(tmp_path, [4], 2)[0].read_bytes()
    good = content[-8 - int.from_bytes(content[-8:-4], "little") :]
    wanted, chance = {3: {}, 4: {1: {2: {}, 3: {2: {}, 13: {3: {}}}, 5: {}}}}, random.Random(0)

    def read(footer, is_compiled):
        monkeypatch.setattr(thrift, "IS_COMPILED", is_compiled)
        with contextlib.suppress(BadParquet):
            return thrift.read_struct(footer, 0, wanted)

    assert read(good, True)[0][3] == 4
    for _ in range(500):
        bad = bytearray(good)
        bad[chance.randrange(700)] = chance.randrange(256)
        assert read(bad, True) == read(bad, False)
    assert read(b"\x1c" * 10**5, True) is None
