"""Pictures come out upright on both paths, and their masks stay on them."""

import itertools
import struct
import zlib

import numpy as np
import PIL.Image
import pytest

import streamloader as sl
from rig.images import damage, jpegs
from rig.images.devices import by_kernels
from rig.images.jpegs import ORIENTATION, SAMPLINGS, exif, oriented, saved, synthetic
from rig.images.reference import assert_same, by_pillow, check, expected
from rig.reading import epoch
from rig.shards import encoded, picture, write_shards

from .test_rendering import CROPS

WHOLE = sl.Image("jpg")
XMP = b"http://ns.adobe.com/xap/1.0/\0"
SIDEWAYS = exif((ORIENTATION, "H", 6))

on_both = pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def with_app1(*bodies):
    file = encoded(picture(0, 40, 24))
    for body in reversed(bodies):
        file = jpegs.with_segment(file, jpegs.EXIF, body)
    return file


@pytest.mark.parametrize("options", [{}, *CROPS.values()], ids=["whole", *CROPS])
def test_the_kernels_turn_every_orientation(device, options):
    files = [synthetic(0, 53, 38, SAMPLINGS[kind]) for kind in ("grey", "420", "422", "440")]
    files += [saved(0, 45, 70, progressive=True), saved(0, 1, 9)]
    files = [oriented(file, n) for file in files for n in range(1, 9)]
    check(device, files, sl.Image("jpg", flip=0.5, **options))


@pytest.mark.parametrize(("order", "form"), list(itertools.product("<>", "HI")))
def test_the_tag_in_either_byte_order_and_width(device, order, form):
    blocks = [exif((0x100, "H", 6), (ORIENTATION, form, n), order=order) for n in range(10)]
    files = [with_app1(block) for block in (*blocks, exif(order=order), b"Exif\0\0", b"other")]
    check(device, files, WHOLE)
    check(device, files, sl.Image("jpg", exif=False))
    assert by_pillow(files[6], WHOLE, 0).shape == (3, 40, 24)
    assert by_pillow(files[6], sl.Image("jpg", exif=False), 0).shape == (3, 24, 40)


def test_xmp_counts_where_exif_is_silent(device):
    texts = (
        b'<a tiff:Orientation="6"/>',
        b"<tiff:Orientation>8",
        b"tiff:Orientation>tiff:Orientation>5",
    )
    turned = [with_app1(XMP + b"n" * gap + text) for text in texts for gap in range(17)]
    turned.append(with_app1(exif((0x100, "H", 1)), XMP + texts[0]))
    upright = [with_app1(XMP + text) for text in (b'tiff:Orientation="1"', b"tiff:Orientation>")]
    upright.append(with_app1(XMP + texts[0], exif((ORIENTATION, "H", 1))))
    for file, image in zip(
        turned + upright, by_kernels(device, turned + upright, WHOLE), strict=True
    ):
        assert_same(image, by_pillow(file, WHOLE, 0))
    assert {by_pillow(file, WHOLE, 0).shape for file in turned} == {(3, 40, 24)}
    assert {by_pillow(file, WHOLE, 0).shape for file in upright} == {(3, 24, 40)}


def test_orientation_in_other_places(device):
    png, chunk = encoded(picture(0, 40, 24), "PNG"), b"eXIf" + SIDEWAYS[6:]
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    files = [
        *(with_app1(exif((ORIENTATION, form, 6))) for form in "fh"),
        with_app1(SIDEWAYS[:14], b"Exif\0\0" + SIDEWAYS[14:]),
        with_app1(b"Exif\0\0" + SIDEWAYS),
        encoded(picture(0, 40, 24), "TIFF", exif=SIDEWAYS),
        png[:-12] + chunk + png[-12:],  # after the pixels
        *(encoded(picture(0, 40, 24), kind, exif=SIDEWAYS) for kind in ("PNG", "WEBP")),
    ]
    check(device, files, WHOLE, left_to_pillow=range(len(files) - 2))
    assert {by_pillow(file, WHOLE, 0).shape for file in files} == {(3, 40, 24)}


def test_orientation_in_the_corpus(device, corpus):
    paths = [corpus / "jpeg" / "hopper.jpg", *(corpus / "jpeg").glob("*orientation*")]
    check(device, [path.read_bytes() for path in paths], WHOLE)


BROKEN = {
    "resolution as text": (exif((ORIENTATION, "H", 6), (0x11A, "c", b"7"), (0x128, "H", 2)), 6),
    "a value outside it": (
        exif((0x10F, "I", 9999), (ORIENTATION, "H", 6)).replace(b"\4\0\1\0", b"\4\0\x40\0"),
        6,
    ),
    "cut after the tag": (exif((ORIENTATION, "H", 6), (0x128, "H", 2))[:-9], 6),
    "cut in the tag": (SIDEWAYS[:-9], 1),
    "directory outside it": (SIDEWAYS.replace(b"\x08\0\0\0", b"\xff" * 4), 1),
    "no directory": (b"Exif\0\0no directory here", 1),
    "orientation as text": (exif((ORIENTATION, "c", b"6")), 1),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", BROKEN)
def test_broken_exif_leaves_a_picture_readable(device, name):
    block, orientation = BROKEN[name]
    for field in (WHOLE, sl.Image("jpg", exif=False)):
        wanted = expected(oriented(with_app1(), orientation), field, 0)
        assert_same(by_pillow(with_app1(block), field, 0), wanted)
        if (found := by_kernels(device, [with_app1(block)], field)[0]) is not None:
            assert_same(found, wanted)
    for kind in ("PNG", "WEBP"):
        file = encoded(picture(0, 40, 24), kind, exif=block)
        assert by_pillow(file, WHOLE, 0).shape == ((3, 40, 24) if orientation == 6 else (3, 24, 40))


@pytest.mark.filterwarnings("error")
def test_no_damage_to_exif_makes_a_picture_unreadable():
    for file in damage.damaged(damage.changed_exif, "readable", 150):
        assert by_pillow(file, WHOLE, 0).shape == (3, 24, 24)


def pair(folder, orientation, mask, size=(32, 16), where="cpu", kind="JPEG", **options):
    """Whether a mask lies on its picture. It is `tagged`, `upright` or `stored` with no tag."""
    corner = np.zeros(size[::-1], np.uint8)
    corner[:8, :8] = 1
    tag, labels = exif((ORIENTATION, "H", orientation)), PIL.Image.fromarray(corner)
    if mask.startswith("upright"):
        tagged = encoded(labels, "PNG", exif=tag)
        labels = PIL.Image.fromarray(expected(tagged, sl.Image("png", mode="L"), 0)[0])
    tags = {"tagged": tag, "upright, tagged so": exif((ORIENTATION, "H", 1))}
    members = [
        ("0.img", encoded(PIL.Image.fromarray(corner * 255), kind, exif=tag)),
        ("0.seg.png", encoded(labels, "PNG", exif=tags.get(mask, b""))),
    ]
    fields = {"image": sl.Image("img", flip=1, **options), "mask": sl.Mask("seg.png")}
    paths = write_shards(folder / f"{mask} {len(options)}", [1], lambda _: members)
    (batch,) = epoch(paths, fields=fields, device=where, output="numpy")
    return ((batch["image"][0][0] > 127) == (batch["mask"][0] == 1)).all()


@on_both
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_mask_obeys_its_own_tag(tmp_path, orientation, where):
    assert pair(tmp_path, orientation, "tagged", (16, 16), where)
    assert pair(tmp_path, orientation, "upright, tagged so", (16, 16), where)
    assert pair(tmp_path, orientation, "tagged", where=where, exif=False)


@on_both
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", [1, 5, 6, 7, 8])
def test_a_mask_with_no_tag_goes_by_the_sizes(tmp_path, orientation, kind, where):
    for mask in ("upright", "stored"):
        assert pair(tmp_path, orientation, mask, where=where, kind=kind)


@on_both
@pytest.mark.parametrize(("orientation", "size"), [(2, (32, 16)), (3, (32, 16)), (6, (16, 16))])
def test_where_sizes_cannot_tell_the_error_names_both_cures(tmp_path, orientation, size, where):
    with pytest.raises(sl.DataError, match=r"sample '0'.*pass exif=True.*pass exif=False"):
        pair(tmp_path, orientation, "stored", size, where)
    assert pair(tmp_path, orientation, "upright", size, where, exif=True)
    assert pair(tmp_path, orientation, "stored", size, where, exif=False)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_tiff_is_kept_as_stored_though_pillow_turns_it(tmp_path, orientation, dtype):
    deep = PIL.Image.fromarray(np.arange(0, 60_000, 1000, np.uint16).reshape(6, 10))
    tag = exif((ORIENTATION, "H", orientation))
    for source in (picture(0, 10, 6), deep):
        tiff, png = (encoded(source, kind, exif=tag) for kind in ("TIFF", "PNG"))
        stored, upright, by_format = (
            sl.Image("x", dtype=dtype, exif=choice) for choice in (False, None, "tiff")
        )
        assert_same(by_pillow(tiff, stored, 0), by_pillow(encoded(source, "PNG"), upright, 0))
        assert_same(by_pillow(tiff, by_format, 0), by_pillow(png, upright, 0))
        assert_same(by_pillow(png, by_format, 0), by_pillow(png, stored, 0))
    assert pair(tmp_path, orientation, "stored", kind="TIFF", exif=False)
    assert pair(tmp_path, orientation, "tagged", kind="TIFF")
