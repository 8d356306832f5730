"""Seeded ways to damage a JPEG, and what must hold afterwards."""

import functools
import random
import warnings

import PIL.Image

from streamloader.fields.image.field import Image

from . import jpegs
from .devices import by_kernels, seeds
from .reference import assert_same, by_pillow

FIELDS = (
    Image("jpg", layout="NHWC"),
    Image("jpg", size=(12, 20), crop="random_resized", flip=0.5, interpolation="bicubic"),
    Image("jpg", size=16, crop="random", resize=40, exif=False),
)


@functools.cache
def sound_files():
    exif = PIL.Image.Exif()
    exif.update({0x0112: 6, 0x010F: "A camera", 0x011A: 72.0, 0x0128: 2})
    xmp = b'<x tiff:Orientation="3"/>'
    plain = jpegs.saved(6, 24, 24, icc_profile=b"profile", comment=b"comment", exif=exif, xmp=xmp)
    adobe = jpegs.with_segment(plain, 0xEE, b"Adobe\0d\0\0\0\0\1")
    return [
        jpegs.saved(0, 61, 45),
        jpegs.saved(1, 33, 50, "422", optimize=True, quality=95),
        jpegs.saved(2, 40, 40, "grey", quality=20),
        jpegs.saved(3, 64, 48, "444", restart_marker_blocks=3),
        jpegs.saved(4, 96, 40, restart_marker_rows=1),
        jpegs.synthetic(5, 30, 44, jpegs.SAMPLINGS["440"], wide=True),
        jpegs.saved(7, 45, 38, progressive=True, quality=90),
        jpegs.saved(8, 20, 33, "grey", progressive=True),
        jpegs.with_segment(adobe, 0xED, b"Photoshop 3.0\08BIM\4\4\0\0\0\0\0\2ab"),
    ]


def _scan(file):
    return range(jpegs.segments(file)[-1][2], len(file))


def _flipped(rng, file, places):
    for at in rng.choices(places, k=rng.choice((1, 1, 1, 2, 5))):
        file = jpegs.patched(file, at, bytes([file[at] ^ 1 << rng.randrange(8)]))
    return file


def flipped_bits(rng, file):
    return _flipped(rng, file, _scan(file))


def cut(rng, file):
    start = rng.randrange(len(file))
    middle = file[start + rng.choice((1, 2, 50)) :]
    return file[:start] + rng.choice((b"", b"\xff\xd9", middle, middle))


def inserted_bytes(rng, file):
    at = rng.choice((rng.choice(_scan(file)), len(file) - 2, len(file)))
    marker = bytes([0xFF, rng.choice((0, 0xFF, 0xD0, 0xD3, 0xD8, 0xD9, 0xDA, rng.randrange(256)))])
    extra = rng.choice((marker, marker, rng.randbytes(rng.randrange(40)), b"\xff\0" * 9, bytes(99)))
    return file[:at] + extra + file[at:]


def changed_header(rng, file):
    tables = jpegs.HUFFMAN, jpegs.QUANT
    _, start, end = rng.choice([s for s in jpegs.segments(file) if s[0] not in tables])
    if rng.random() < 0.5:
        return _flipped(rng, file, range(start, end))
    value = rng.choice((0, 1, 2, 3, 4, 0x11, 0x12, 0x21, 0x22, 0x7F, 0xFF))
    return jpegs.patched(file, rng.randrange(start, end), bytes([value]))


def changed_table(rng, file):
    tables = jpegs.HUFFMAN, jpegs.QUANT
    _, start, end = rng.choice([s for s in jpegs.segments(file) if s[0] in tables])
    return _flipped(rng, file, range(start, rng.choice((start + 21, end, end))))


def changed_exif(rng, _):
    file = sound_files()[-1]
    start = jpegs.body_of(file, jpegs.EXIF)
    for at in rng.sample(range(start, start + 84), rng.randint(1, 3)):
        file = jpegs.patched(file, at, bytes([rng.randrange(rng.choice((14, 256)))]))
    return file


def rearranged_segments(rng, file):
    parts = [(marker, file[start + 4 : end]) for marker, start, end in jpegs.segments(file)]
    marker, body = parts.pop(rng.randrange(len(parts)))
    shorter, longer = body[: rng.randrange(len(body))], body + rng.randbytes(rng.randint(1, 20))
    for changed in rng.choice(([], [body], [body, body], [shorter], [shorter], [longer])):
        at = len(parts) if marker == jpegs.SCAN else rng.randrange(len(parts))
        parts.insert(at, (marker, changed))
    return file[:2] + b"".join(jpegs.segment(*part) for part in parts) + file[_scan(file).start :]


KINDS = (
    flipped_bits,
    cut,
    inserted_bytes,
    changed_header,
    changed_table,
    changed_exif,
    rearranged_segments,
)


def damaged(kind, seed, count):
    rng = random.Random(f"{kind.__name__} {seed}")
    return [kind(rng, rng.choice(sound_files())) for _ in range(count)]


def check_damaged(device, files, field, seed):
    """Whatever the kernels accept, the CPU accepts, with the same pixels. Returns how many."""
    images = by_kernels(device, files, field, seed)
    with warnings.catch_warnings(action="ignore"):
        for row, own_seed in enumerate(seeds(len(files), seed)):
            if images[row] is not None:
                wanted = by_pillow(files[row], field, own_seed)
                assert_same(images[row], wanted, f"file {row} of seed {seed}")
    return sum(image is not None for image in images)
