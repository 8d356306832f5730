"""The kernels and Pillow share one batch, and Pillow's verdict on an odd file stands."""

import contextlib

import numpy as np
import PIL.Image
import PIL.ImageFile
import pytest

from rig.images import damage, jpegs, reference
from rig.images.devices import Outputs, seeds, staged
from rig.images.jpegs import saved
from rig.images.reference import assert_same, expected
from rig.shards import encoded, picture
from streamloader.devices.host_pool import HostPool
from streamloader.fields.image import kernel_images, opening
from streamloader.fields.image.buckets import AspectBuckets
from streamloader.fields.image.field import Image
from streamloader.fields.image.pillow import EncodedImages
from streamloader.runtime.errors import DataError
from streamloader.samples.table import Buffer, Detail, Samples


def decode(device, files, field, head=None, buckets=None):
    """The images of one batch, and how many of them Pillow decoded."""
    memory, offsets, sizes = staged(files)
    samples = Samples.blank((field.selector,), len(files))
    samples.offset[:, 0], samples.size[:, 0] = offsets, sizes
    samples.buffer[:], samples.url[:] = Buffer(memory.data, memory.ctypes.data), "shard.tar"
    samples.key[:] = [b"key%d" % row for row in range(len(files))]
    samples.detail[0] = head and Detail(heads={field.selector: head})
    column, outputs = (
        EncodedImages((field,), samples, seeds(len(files))[None], buckets=buckets),
        Outputs(device.context, field),
    )

    is_fixed = isinstance(field.size, tuple)

    def make_room(sizes):
        return outputs.make_room(np.full_like(sizes, field.size[::-1]) if is_fixed else sizes)

    with contextlib.closing(HostPool(2)) as pool:
        outcome = kernel_images.decode(device.context, pool, column, [make_room])
    for fault in outcome.drawn.faults.values():
        raise fault
    return outputs.images(), outcome.by_pillow


def assert_decoded(device, files, field, by_pillow):
    images, count = decode(device, files, field)
    assert count == by_pillow
    for row, seed in enumerate(seeds(len(files))):
        assert_same(images[row], expected(files[row], field, seed), f"file {row}")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layout": "NHWC", "dtype": "float32"},
        {"mode": "L", "dtype": "bfloat16", "size": 9},
        {
            "size": (21, 30),
            "crop": "random_resized",
            "flip": 0.5,
            "mean": 0.5,
            "std": 0.2,
            "dtype": "float16",
        },
    ],
    ids=["full size", "full size, channels last", "grey", "cropped"],
)
def test_other_formats_take_their_slot(device, options):
    others = [
        saved(0, 50, 41, progressive=True, restart_marker_rows=1),
        encoded(picture(1, 33, 60).convert("CMYK")),
        encoded(picture(2, 47, 20), "BMP"),
        encoded(picture(3, 25, 52), "WEBP", lossless=True),
        saved(4, 64, 64)[:-200] + b"\xff\xd9",  # whose header gives no warning
    ]
    mixed = [file for n, other in enumerate(others) for file in (other, saved(n, 40 + n, 31))]
    assert_decoded(device, mixed, Image("jpg", **options), by_pillow=len(others))
    assert_decoded(device, others[:4], Image("jpg", **options), by_pillow=4)


@pytest.mark.parametrize(
    "options",
    [
        {"crop": "random", "flip": 0.5, "dtype": "float16"},
        {"crop": "pad", "fill": 9, "layout": "NHWC"},
        {"crop": None, "views": 2},
    ],
    ids=["random", "pad", "stretched"],
)
def test_one_launch_gives_each_image_the_size_of_its_bucket(device, options):
    sizes = [(16, 48), (40, 21), (32, 32), (16, 48), (40, 21)]
    files = [saved(n, 70 - 9 * n, 25 + 11 * n) for n in range(4)]
    files.insert(1, encoded(picture(2, 47, 20), "BMP"))
    files[3] = encoded(picture(3, 30, 50), "PNG")
    field = Image("jpg", size=AspectBuckets(sizes), **options)
    images, by_pillow = decode(device, files, field, buckets=np.array(sizes)[:, ::-1].copy())
    assert by_pillow == 1
    for image, file, size, seed in zip(images, files, sizes, seeds(5), strict=True):
        assert_same(image, expected(file, Image("jpg", size=size, **options), seed))


@pytest.mark.parametrize("size", [None, 16])
def test_a_turned_picture_takes_its_slot(device, size):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    files = [saved(0, 40, 24), saved(1, 40, 24, exif=exif), saved(2, 40, 24)]
    assert_decoded(
        device,
        files,
        Image(
            "jpg",
            size=size,
        ),
        by_pillow=0,
    )


@pytest.mark.parametrize(
    "content",
    [b"", b"\xff", b"not a picture", saved(0, 64, 64)[:-200], saved(0, 8, 8)[:100]],
    ids=["empty", "one byte", "text", "cut scan", "cut header"],
)
def test_what_neither_can_read_names_its_shard_and_key(device, content):
    with pytest.raises(DataError, match=r"shard\.tar, sample 'key1': .*cannot be read as an image"):
        decode(device, [saved(0, 8, 8), content, saved(1, 8, 8)], Image("jpg", size=8))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "kind",
    [kind for kind in damage.KINDS if kind is not damage.changed_exif],
    ids=lambda kind: kind.__name__,
)
def test_a_damaged_file_gives_pillows_pixels_or_fails_as_pillow_does(device, kind):
    field = Image("jpg", size=16, crop="random_resized", exif=False)
    for file in damage.damaged(kind, "fallback", 40):
        try:
            wanted = expected(file, field, seeds(1)[0])
        except (OSError, PIL.Image.DecompressionBombError):
            with pytest.raises(DataError, match="key0"):
                decode(device, [file], field)
        else:
            assert_same(decode(device, [file], field)[0][0], wanted)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [None, 8])
@pytest.mark.parametrize(
    "file",
    [
        encoded(PIL.Image.new("L", (1001, 1000))),
        encoded(PIL.Image.new("L", (1001, 1000)), "PNG"),
        encoded(PIL.Image.new("L", (2000, 2000))),
        jpegs.claiming(saved(0, 8, 8), 65500, 65500),
    ],
    ids=["just over", "png", "far over", "claimed"],
)
def test_an_image_over_the_limit_is_refused_before_it_gets_memory(device, monkeypatch, file, size):
    asked, loaded, scratch = [], [], device.context.scratch
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 10**6 // 2)
    monkeypatch.setattr(PIL.ImageFile.ImageFile, "load_prepare", loaded.append)
    monkeypatch.setattr(
        device.context, "scratch", lambda name, n: asked.append(n) or scratch(name, n)
    )
    with pytest.raises(DataError, match=r"key0.*MAX_IMAGE_PIXELS"):
        decode(device, [file], Image("jpg", size=size))
    assert max(asked) < len(file) + 4000
    assert not loaded


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_image_at_the_limit_is_decoded(device, monkeypatch):
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 40 * 30 // 2)
    assert_decoded(device, [saved(0, 40, 30)], Image("jpg"), by_pillow=0)


def test_an_arrays_row_is_no_image_whatever_its_bytes(device):
    with pytest.raises(DataError, match=r"key0.*start with b'\\x93NUMPY"):
        decode(device, [saved(0, 40, 31), saved(1, 40, 31)], Image("npy"), head=b"\x93NUMPY")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_photo_of_108_megapixels_is_read(device):
    file = encoded(PIL.Image.new("L", (12_000, 9_000), 90))
    field = Image("jpg", size=8, crop="random_resized", scale=(0.001, 0.001))
    images, by_pillow = decode(device, [file], field)
    assert by_pillow == 0 and (images[0] == 90).all()
    assert (reference.by_pillow(file, field, 0) == 90).all()


def test_only_a_few_huge_pictures_are_decoded_at_once(monkeypatch):
    monkeypatch.setattr(opening, "HUGE_PIXELS", 100)
    huge, small = (saved(0, side, side) for side in (11, 10))
    with contextlib.ExitStack() as held:
        for file in [huge] * 4 + [small] * 9:
            held.enter_context(opening.open_image(file).decoding())
        assert not opening._huge_at_once.acquire(blocking=False)
    with opening.open_image(huge).decoding():
        pass
