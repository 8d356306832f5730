import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings

import streamloader as sl
from rig import child
from rig.reading import epoch, labelled, saved
from rig.shards import encoded, picture
from rig.writers import mutated, put

FIELDS = {"data": sl.Text("jpg;jpeg;png;wav;bin"), "label": sl.Int("cls")}

# In ImageFolder's order: classes by code point, then each one's folders, then their files.
TREE = {
    "10/x.jpg": 0,
    "9/x.v2.JPEG": 1,
    "Zebra/x.png": 2,
    "cat/b.jpg": 3,
    "cat/z.jpg": 3,
    "cat/a/x.jpg": 3,
    "cat/a b/x.jpg": 3,
    "cat/a/deep/x.jpg": 3,
    "cat-2/[x]{1}.jpg": 4,
    "pipe:é/x.jpg": 5,
}
CLUTTER = ["top.jpg", "cat/notes.txt", "cat/._b.jpg", "cat/x.gif", ".old/x.jpg", ".git/HEAD"]
CLUTTER += ["__MACOSX/cat/._b.jpg", "cat/.ipynb_checkpoints/b.jpg", "9/@eaDir/x.jpg/small.jpg"]


def write(root, names):
    return [put(root / name, name.encode()) for name in names]


def pairs(data, **options):
    batches = epoch(data, fields=FIELDS, **options)
    return [p for b in batches for p in zip(b["data"], b["label"].tolist(), strict=True)]


@pytest.fixture(params=[4096, 1], ids=["few", "many"])
def either_way(request, monkeypatch):
    monkeypatch.setattr("streamloader.sources.files.file_table.MAX_KEPT_FILES", request.param)


def test_class_folders_are_labelled_as_image_folder_does(tmp_path, bucket, either_way):
    write(tmp_path, [*TREE, *CLUTTER])
    for name in [*TREE, *CLUTTER]:
        bucket.put(f"train/{name}", name.encode())
    bucket.put("train-2/other/x.jpg", b"")
    assert pairs(sl.files(tmp_path)) == pairs(sl.files(f"{bucket.url}/train")) == list(TREE.items())
    with labelled(sl.files(tmp_path)) as local, labelled(sl.files(f"{bucket.url}/train/")) as s3:
        assert saved(local) == saved(s3)


def test_without_fields_the_columns_are_the_extensions(tmp_path):
    paths = write(tmp_path, ["a/x.1.JPG", "b/y.png"])
    (batch,) = epoch(sl.files(tmp_path), fields=None)
    del batch["__valid__"]
    assert batch == {
        "cls": [b"0", b"1"],
        "jpg": [b"a/x.1.JPG", None],
        "png": [None, b"b/y.png"],
        "__key__": ["a/x.1", "b/y"],
        "__url__": paths,
    }


def test_pictures_are_decoded(tmp_path):
    put(tmp_path / "cat/1.png", encoded(picture(0, 9, 7), "PNG"))
    (batch,) = epoch(sl.files(tmp_path), fields={"x": sl.Image("png", layout="NHWC")})
    assert batch["x"][0].tolist() == np.asarray(picture(0, 9, 7)).tolist()
    with pytest.raises(sl.DataError, match=r"no 'jpg' for field 'x'\. It has 'cls', 'png'"):
        epoch(sl.files(tmp_path), fields={"x": sl.Image("jpg")})


def test_an_empty_class_keeps_its_label_unless_it_is_hidden(tmp_path, caplog):
    write(tmp_path, ["a/x.jpg", "b/x.txt", "c/x.jpg"])
    (tmp_path / ".ipynb_checkpoints").mkdir()
    assert pairs(sl.files(tmp_path)) == [("a/x.jpg", 0), ("c/x.jpg", 2)]
    assert "(b). They keep their labels" in caplog.text


def test_what_is_left_out_is_named(tmp_path, bucket, caplog):
    others = [f"a/{number}.xml" for number in range(9)]
    names = ["a/x.jpg", "top.jpg", *others, "a/y.gif", "a/.z.jpg", ".old/1/x.jpg", ".old/2/x.jpg"]
    write(tmp_path, names)
    for name in names:
        bucket.put(name, name.encode())
    for root in (tmp_path, bucket.url):
        caplog.clear()
        with caplog.at_level("DEBUG", "streamloader"):
            assert pairs(sl.files(root)) == [("a/x.jpg", 0)]
        (warning,) = (r.getMessage() for r in caplog.records if r.levelname == "WARNING")
        assert "in no class folder: 1 file (top.jpg)" in warning
        assert "does not name: 10 files (a/0.xml, a/y.gif, a/1.xml" in warning
        assert "hidden: 2 names (.old/, a/.z.jpg)" in warning
        assert all(f"{root}/{name} is left out" in caplog.text for name in others)


def test_a_file_manager_s_own_files_bring_no_warning(tmp_path, caplog):
    write(tmp_path, ["a/x.jpg", "a/._x.jpg", "a/.DS_Store", ".DS_Store"])
    assert pairs(sl.files(tmp_path)) == [("a/x.jpg", 0)] and not caplog.text


def test_hidden_folders_can_count_as_in_image_folder(tmp_path):
    write(tmp_path, [".old/x.jpg", "__MACOSX/._x.jpg", "a/x.jpg", "a/.b/x.jpg", ".git/HEAD"])
    expected = [(".old/x.jpg", 0), ("a/x.jpg", 2), ("a/.b/x.jpg", 2)]
    assert pairs(sl.files(tmp_path, hidden_folders=True)) == expected


def test_a_tree_that_is_too_deep_or_too_tangled_is_refused(tmp_path):
    write(tmp_path, ["deep/" + "a/" * 300 + "x.jpg", "links/30/x.jpg"])
    for level in range(30):
        (tmp_path / f"links/{level}").mkdir()
        for name in "ab":
            (tmp_path / f"links/{level}/{name}").symlink_to(f"../{level + 1}")
    for root, words in {"deep": "over 256 folders deep", "links/0": "over 4,096 ways"}.items():
        with pytest.raises(sl.StorageError, match=words):
            pairs(sl.files(tmp_path / root))


def test_links_are_followed_but_not_in_circles(tmp_path):
    write(tmp_path, ["root/a/x.jpg", "elsewhere/y.jpg"])
    os.symlink(tmp_path / "elsewhere", tmp_path / "root/b")
    os.symlink(tmp_path / "root/a", tmp_path / "root/a/again")
    assert pairs(sl.files(tmp_path / "root")) == [("root/a/x.jpg", 0), ("elsewhere/y.jpg", 1)]


def test_other_extensions(tmp_path):
    write(tmp_path, ["a/x.WAV", "a/y.jpg"])
    assert pairs(sl.files(tmp_path, extensions="wav;.flac")) == [("a/x.WAV", 0)]
    with pytest.raises(sl.DataError, match=r"no class folder with files of type \.ogg"):
        pairs(sl.files(tmp_path, extensions=["ogg"]))
    with pytest.raises(sl.StorageError, match="is not a folder"):
        pairs(sl.files(tmp_path / "nowhere"))


def test_a_list_mixes_relative_absolute_and_s3_names(tmp_path, bucket, either_way):
    _, absolute, _ = write(tmp_path, ["a b 1.jpg", "b.jpg", "bare"])
    lines = f"a b 1.jpg 7\n{absolute} -1\n{bucket.put('c.jpg', b'c')} 0\n./bare 7\n".encode()
    expected = [("a b 1.jpg", 7), ("b.jpg", -1), ("c", 0), ("bare", 7)]
    assert pairs(sl.files(file_list=put(tmp_path / "list.txt", lines))) == expected
    assert pairs(sl.files(tmp_path, file_list=bucket.put("list.txt", lines))) == expected
    assert pairs(sl.files(file_list=bucket.put("near.txt", b"c.jpg 4"))) == [("c", 4)]


@pytest.mark.parametrize(
    "content",
    [
        "d/é 1.jpg 0\r\nb.jpg 12\r\n".encode("utf-8-sig"),
        "d/é 1.jpg\t0\r\nb.jpg\t12\r\n\t\r\n".encode("utf-16"),
        "# version 2\n#name label\n\n  d\\é 1.jpg   0 \rb.jpg +12".encode(),
        '"d/é 1.jpg","0"\nb.jpg, 12.0,\n'.encode(),
        "d/é 1.jpg;0\nb.jpg;012\n".encode(),
        "label;size;file\r\n0;9;d/é 1.jpg\r\n12;9;b.jpg\r\n".encode("cp1252"),
        "d/e\u0301 1.jpg,0\nb.jpg,12\n".encode(),
    ],
    ids=range(7),
)
def test_lists_as_people_save_them(tmp_path, content):
    write(tmp_path, ["d/é 1.jpg", "b.jpg"])
    listed = put(tmp_path / "list.txt", content)
    assert pairs(sl.files(file_list=listed)) == [("d/é 1.jpg", 0), ("b.jpg", 12)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("b.jpg", "line 2: 'b.jpg' is not a name and then a whole number"),
        ("b.jpg cat", "line 2"),
        ("b.jpg 0.5", "line 2"),
        ("b.jpg 1.000", "line 2"),
        ("pipe:touch {ran} 1", "line 2: a pipe: runs a command"),
        ('"pipe:touch {ran}" 1', "line 2: a pipe: runs a command"),
        ("PIPE://; touch {ran} 1", "line 2: a pipe: runs a command"),
        ("s3:// 1", "line 2: .* names no bucket"),
    ],
)
def test_bad_lines_are_named_and_never_run(tmp_path, line, message):
    content = f"a.jpg 0\n{line.format(ran=tmp_path / 'ran')}\n".encode()
    with pytest.raises(sl.DataError, match=rf"list\.txt, {message}"):
        pairs(sl.files(file_list=put(tmp_path / "list.txt", content)))
    assert not (tmp_path / "ran").exists()


def test_a_listed_file_that_is_missing_is_named(tmp_path, either_way):
    write(tmp_path, ["a.jpg"])
    with pytest.raises(sl.StorageError, match=r"gone\.jpg does not exist.* from .*list\.txt"):
        pairs(sl.files(file_list=put(tmp_path / "list.txt", b"a.jpg 0\ngone.jpg 1")))


def test_a_missing_file_s_line_is_named_with_what_may_explain_it(tmp_path, either_way):
    write(tmp_path, ["a.jpg"])
    for content, message in {
        b"file,label\n\na.jpg,0\nb.jpg,0\nc.jpg,0": r"b\.jpg does not exist.*list\.txt, line 4\.$",
        b"0,a.jpg,1": "line 1. If the line has further columns, begin the list with a heading",
        "я.jpg 0".encode("cp1251"): "line 1. If the name is garbled, save the list as UTF-8",
    }.items():
        with pytest.raises(sl.StorageError, match=message):
            pairs(sl.files(file_list=put(tmp_path / "list.txt", content)))


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"\x81.jpg 0", " is not text in UTF-8"), (b"\na.jpg", ", line 2: 'a.jpg' has no label")],
)
def test_a_list_that_cannot_be_used_is_named(tmp_path, content, message):
    with pytest.raises(sl.DataError, match=rf"list\.txt{message}"):
        pairs(sl.files(file_list=put(tmp_path / "list.txt", content)))


def test_accents_are_found_composed_or_decomposed(tmp_path, bucket, either_way):
    stored = ["é/1.jpg", "o\u0308/2.jpg"]
    write(tmp_path, stored)
    for name in stored:
        bucket.put(name, name.encode())
    listed = put(tmp_path / "list.txt", "e\u0301/1.jpg cat\nö/2.jpg ant".encode())
    for root in (tmp_path, bucket.url):
        (batch,) = epoch(sl.files(root, file_list=listed), fields=FIELDS)
        assert (batch["data"], batch["label"].tolist()) == (stored, [1, 0])
        assert batch["__key__"] == ["é/1", "o\u0308/2"]


def test_a_no_break_space_may_stand_for_a_space(tmp_path, either_way):
    write(tmp_path, ["a b.jpg", "c\xa0d.jpg"])
    listed = put(tmp_path / "list.txt", "a\xa0b.jpg 0\nc\xa0d.jpg 1".encode())
    assert pairs(sl.files(file_list=listed)) == [("a b.jpg", 0), ("c\xa0d.jpg", 1)]


def test_a_list_that_is_too_large_is_refused_in_little_memory(tmp_path):
    put(tmp_path / "0", b"")
    os.truncate(tmp_path / "0", 2**31 + 1)
    put(tmp_path / "1", b"\n" * 50_000_001)
    put(tmp_path / "2", b"a.jpg 0\n" + b"," * 2**21)
    put(tmp_path / "3", b"a" * 20_000 + b".jpg 0")
    said = child.run(
        """
        import resource, sys, streamloader as sl
        resource.setrlimit(resource.RLIMIT_DATA, (700 * 2**20,) * 2)
        for name in "0123":
            try:
                len(sl.Loader(sl.files(file_list=f"{sys.argv[1]}/{name}"), device="cpu"))
            except sl.DataError as error:
                print(error)
        """,
        tmp_path,
    ).splitlines()
    words = ["over 2.0 GiB", "over 50,000,000 lines", "in line 2", "line 1: the name has over"]
    assert all(word in line for word, line in zip(words, said, strict=True))


def test_other_labels_are_other_data(tmp_path):
    write(tmp_path, ["a.jpg"])
    one, other = (sl.files(file_list=put(tmp_path / f"{n}", b"a.jpg %d" % n)) for n in (1, 2))
    refusal = pytest.raises(ValueError, match="is not the same")
    with labelled(one) as first, labelled(other) as second, refusal:
        second.load_state_dict(saved(first))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(mutated(b'a.jpg 0\n"a.jpg",1\n', "a.jpg 0\r\n".encode("utf-16")))
def test_a_spoilt_list_gives_a_result_or_an_error_of_ours(tmp_path, content):
    write(tmp_path, ["a.jpg"])
    try:
        assert pairs(sl.files(file_list=put(tmp_path / "list.txt", content)))
    except (sl.DataError, sl.StorageError) as error:
        assert str(error).startswith("/")


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    root = tmp_path_factory.mktemp("many")
    write(root, [f"{label:03d}/{number}.jpg" for label in range(100) for number in range(50)])
    return root


@pytest.mark.parametrize("world_size", [1, 8])
def test_a_shuffle_mixes_sorted_classes_as_well_as_chance(many, world_size):
    """Whatever the window: 100 uniform draws from 100 classes show 63 of them."""
    options = {"shuffle": True, "shuffle_window": 10, "rank": 0, "world_size": world_size}
    batches = epoch(sl.files(many), batch_size=100, last_batch="drop", **options)
    assert np.mean([len(set(batch["label"].tolist())) for batch in batches]) > 60


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs /proc")
def test_many_files_take_no_maps_and_few_descriptors(many):
    said = child.run(
        """
        import resource, sys, streamloader as sl
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        with sl.Loader(sl.files(sys.argv[1]), batch_size=500, shuffle=True, device="cpu") as loader:
            print(sum(len(batch["jpg"]) for batch in loader))
            print(open("/proc/self/maps").read().count(sys.argv[1]))
            print(loader.explain().count("it is one of over"))
        """,
        many,
    )
    assert said.split() == ["5000", "0", "5000"]


def test_bad_arguments():
    for make, message in [
        (sl.files, "needs a root"),
        (lambda: sl.files(["a", "b"]), "one path or URL"),
        (lambda: sl.files(file_list="pipe:ls"), "not a pipe"),
        (lambda: sl.files("a", extensions=""), "must be like"),
        (lambda: sl.files(file_list="a", extensions="jpg"), "read whole"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            make()
