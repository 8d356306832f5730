"""Small members that state huge sizes, or nest deep, are refused quickly and in little memory."""

import io
import json
import struct
import zipfile

import numpy as np
import PIL.Image
import pytest

import streamloader as sl
from rig import child
from rig.images import jpegs
from rig.reading import epoch
from rig.shards import encoded, tar_bytes
from rig.writers import npy, put
from streamloader.formats import nesting, stated_sizes

# Each pipeline is run under a cap on memory, and its error is printed.
CAPPED = """
    import json, resource, sys
    import streamloader as sl, webdataset, PIL.Image
    size = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (size + 400 * 2**20,) * 2)
    for text in sys.argv[1:]:
        try:
            with sl.Loader.from_json(text, device="cpu", batch_size=2) as loader:
                print(len(list(loader)), "batches")
        except sl.DataError as error:
            print(error)
"""


def claiming(shape, descr="<f8"):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(out := io.BytesIO(), header)
    return out.getvalue()


def zipped(content, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(out := io.BytesIO(), "w", method) as archive:
        archive.writestr("a.npy", content)
    return out.getvalue()


def chunk(size):
    return b"~TenBin~" + struct.pack("=q", size)


def blank(width, height):
    return encoded(PIL.Image.new("L", (width, height)), "PNG")


def test_stated_sizes_take_no_memory(tmp_path):
    crossed = [npy(np.ones(shape, bool)) for shape in ((1, 10**5), (10**5, 1))]
    padded, auto, cut = {"type": "Array", "pad": True}, {"type": "Auto"}, "more than it holds"
    stretched = {"type": "Image", "size": 224, "crop": None}
    cases = [
        ("npy", [claiming((0, 10**11)), npy([[1.0]])], padded, "(0, 100000000000) in"),
        ("npy", [claiming((0, 10**11))], padded | {"pad": 5}, "over 1,000 times"),
        ("npy", crossed, padded, "(1, 100000) in"),
        ("npy", [claiming((0, 10**11))] * 2, padded, "1 batches"),
        ("npy", [claiming((10**11,))], {"type": "Array"}, "cut short"),
        ("npy", [claiming((1,) * 40)], {"type": "Array"}, "40 axes, and 31 is the limit"),
        ("npy", [claiming((0, 10**9, 10**9))], padded, "is the limit"),
        ("npy", [b"\x93NUMPY\2\0" + b"\xff" * 4], {"type": "Array"}, "header of 4,294,967,307"),
        ("npy", [claiming((10**11,))], auto, cut),
        ("npy", [claiming((10**9,), "<U9")], auto, cut),
        ("npz", [zipped(claiming((10**11,)))], auto, cut),
        ("npz", [zipped(npy([1]), zipfile.ZIP_BZIP2)], auto, "not compressed as numpy"),
        ("ten", [chunk(0) * 3 + chunk(-64)], auto, cut),
        ("ten", [chunk(0)], auto, cut),
        ("cbor", [b"\x81" * 10**6], auto, "more than 200 deep"),
        ("mp", [b"\x91" * 900 + b"\1"], auto, "more than 200 deep"),
        ("json", [b"[" * 900 + b"]" * 900], auto, "more than 200 deep"),
        ("json", [b'{"a":' * 10**6], {"type": "Json"}, "more than 200 deep"),
        ("cls", [b"9" * 10**6], {"type": "Int"}, "not an integer"),
        ("jpg", [jpegs.claiming(jpegs.saved(0, 8, 8), 65500, 65500)], {"type": "Image"}, "pixels"),
        ("png", [blank(1, 2**18 + 1)], stretched, "4,194,304 x 262,144 is the limit"),
        ("png", [blank(2**22 + 1, 1)], stretched, "4,194,304 x 262,144 is the limit"),
        ("png", [blank(1, 2**18), blank(2**22, 1)], stretched, "1 batches"),
    ]
    pipelines = []
    for number, (extension, contents, field, _) in enumerate(cases):
        members = [(f"{n}.{extension}", content) for n, content in enumerate(contents)]
        path = put(tmp_path / f"{number}.tar", tar_bytes(members))
        fields = {"x": field | {"extension": extension}}
        pipelines.append(json.dumps({"version": 2, "dataset": path, "fields": fields}))
    said = child.run(CAPPED, *pipelines).splitlines()
    for line, (*_, wanted) in zip(said, cases, strict=True):
        assert wanted in line


def test_one_long_array_among_very_many_short_ones_is_padded(tmp_path):
    members = [(f"{n}.npy", npy(np.ones(0 if n else 2**18, bool))) for n in range(1025)]
    path = put(tmp_path / "s.tar", tar_bytes(members))
    (batch,) = epoch(path, fields={"x": sl.Array(pad=True)}, batch_size=1025)
    assert batch["x"].shape == (1025, 2**18)


def test_the_deepest_json_reaches_a_worker_process_and_deeper_is_skipped(tmp_path):
    texts = [b'{"a":' * depth + b"1" + b"}" * depth for depth in (200, 201, 900)]
    path = put(tmp_path / "s.tar", tar_bytes((f"{n}.json", text) for n, text in enumerate(texts)))
    stages = [sl.Map(dict, processes=True, workers=1)]
    (batch,) = epoch(
        path, fields={"x": sl.Json("json")}, stages=stages, on_error="skip", last_batch="pad"
    )
    assert batch["__valid__"].tolist() == [True, False, False, False]
    assert batch["x"] == [json.loads(texts[0])] * 4


# From RFC 8949, appendix A.
SOUND_CBOR = """
    00 1b000000e8d4a51000 f93c00 fb3ff199999999999a f6 80 a0 40 4401020304 c11a514b67b0
    8301820203820405 a26161016162820203 5f42010243030405ff 9fff 9f018202039f0405ffff
    83019f0203ff820405 bf61610161629f0203ffff
    98190102030405060708090a0b0c0d0e0f101112131415161718181819
"""


@pytest.mark.parametrize("digits", SOUND_CBOR.split())
def test_sound_cbor_passes_and_no_part_of_it_does(digits):
    content = bytes.fromhex(digits)
    stated_sizes.check_cbor(content)
    stated_sizes.check_cbor(b"\x81" * (nesting.MAX_DEPTH - 3) + content)
    for length in range(len(content)):
        with pytest.raises(ValueError, match="cut short"):
            stated_sizes.check_cbor(content[:length])


def test_arrays_that_only_numpy_reads_still_come(tmp_path):
    words = np.array(["é", "bc"])
    members = [("a.npy", npy(words, (3, 0))), ("a.npz", zipped(npy(words)))]
    fields = {"one": sl.Auto("npy"), "many": sl.Auto("npz")}
    (batch,) = epoch(put(tmp_path / "s.tar", tar_bytes(members)), fields=fields)
    assert batch["one"][0].tolist() == batch["many"][0]["a"].tolist() == ["é", "bc"]
