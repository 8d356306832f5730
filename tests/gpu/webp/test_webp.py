"""The kernels give Pillow's pixels for a lossy WebP, or leave it to Pillow."""

import numpy as np
import PIL.Image
import pytest

from rig.images import jpegs, webps
from rig.images.damage import check_damaged
from rig.images.devices import by_kernels
from rig.images.reference import check, check_against_cpu
from rig.shards import encoded, picture
from streamloader.fields.image.field import Image
from streamloader.gpu.webp.decode import MAX_WEBP_BYTES

WHOLE = Image("webp")
CROPPED = Image("webp", size=(13, 22), crop="random_resized", flip=0.5, dtype="float16")


@pytest.mark.parametrize("field", [WHOLE, CROPPED, Image("webp", mode="L")])
def test_any_size_and_quality(device, field):
    check(device, [*webps.sound_files(), webps.saved(0, 290, 150)], field)


def test_the_starkest_pictures_stay_in_range(device):
    dots = np.random.default_rng(0).integers(0, 2, (48, 48, 3), np.uint8) * 255
    pictures = [PIL.Image.fromarray(dots.repeat(n, 0).repeat(n, 1)[:48, :48]) for n in (1, 4, 16)]
    check(
        device, [encoded(one, "WEBP", quality=q) for one in pictures for q in (0, 50, 100)], WHOLE
    )


def test_real_photos(device, photos):
    files = [encoded(PIL.Image.open(path).convert("RGB"), "WEBP", method=2) for path in photos[:4]]
    check(device, files, WHOLE)


def test_any_settings_of_a_frame(device):
    files = [
        webps.invented(seed, 20 + seed % 30, 140 if seed % 8 == 0 else 24) for seed in range(120)
    ]
    check(device, files, WHOLE)


@pytest.mark.parametrize("exif", [None, False])
def test_orientations(device, exif):
    files = [webps.saved(n, 37, 22, exif=webps.exif(n)) for n in range(1, 9)]
    files.append(webps.saved(0, 37, 22, xmp=b'<x tiff:Orientation="6"/>'))
    named = [
        (n, b"Exif\0\0" + body if n == b"EXIF" else body) for n, body in webps.chunks(files[5])
    ]
    field = Image("webp", size=9, crop="random_resized", exif=exif)
    check_against_cpu(device, [*files, webps.riff(named)], field)


def test_other_webps_are_left_to_pillow(device):
    one = picture(0, 40, 30)
    files = [
        encoded(one, "WEBP", lossless=True),
        encoded(one.convert("RGBA").rotate(9), "WEBP"),
        encoded(one, "WEBP", save_all=True, append_images=[one.rotate(9)]),
        encoded(one, "WEBP", icc_profile=bytes(MAX_WEBP_BYTES)),
        encoded(one, "WEBP") + bytes(2),
        encoded(one, "WEBP"),
    ]
    check_against_cpu(device, files, CROPPED, range(5))


def test_rare_webps_are_left_to_pillow(device):
    webp, jpeg, png = webps.saved(0, 20, 9), jpegs.saved(0, 9, 9), encoded(picture(0, 9, 9), "PNG")
    check(device, [jpeg, webp, *[png, jpeg] * 9], CROPPED)
    check(device, [jpeg, webp, *[png, jpeg] * 10], CROPPED, [1])


def test_damage_below_the_crop_is_noticed(device):
    ((name, frame),) = webps.chunks(webps.saved(0, 16, 400))
    files = [webps.riff([(name, body)]) for body in (frame, frame[:-20])]
    whole, cut = by_kernels(device, files, Image("webp", size=16))
    assert whole is not None and cut is None


@pytest.mark.parametrize("kind", webps.KINDS, ids=lambda kind: kind.__name__)
def test_random_damage(device, kind):
    assert 0 < check_damaged(device, webps.damaged(kind, 0, 80), WHOLE, 0) < 80
