"""What test_sanitizers.py runs in a process that has the sanitizers' runtime preloaded.

Each file is a batch of its own, so that every one of its regions is a separate allocation.
"""

import itertools
import tempfile
from pathlib import Path

import pytest

from rig.host import build, card
from rig.reading import epoch
from rig.shards import write_shards
from streamloader.fields.image.field import Image
from streamloader.fields.image.mask import Mask
from streamloader.gpu.device import kernels

from . import augmenting, damage, jpegs, png_damage, pngs
from . import webps as webp_files
from .devices import host_device
from .reference import check

FIELDS = (
    *damage.FIELDS,
    Image("jpg", size=(9, 30), resize=11, interpolation="bicubic", mode="L", dtype="float16"),
    Image("jpg", size=(3, 1), crop=None, interpolation="bicubic", dtype="float32"),
    Image("jpg", size=(7, 5), crop="random_resized", scale=(0.01, 0.2), views=3, flip=0.5),
    Image("jpg", size=(12, 9), crop="pad", resize=(2, 20), views=2, interpolation="lanczos"),
    Image("jpg", resize=(3, 9), max_size=20, multiple=2),
)


def sound_files():
    sizes = (1, 1), (3, 17), (16, 16), (33, 2), (70, 41)
    cases = list(itertools.product(jpegs.SAMPLINGS.values(), sizes))
    files = [jpegs.synthetic(n, *size, kind, n % 3) for n, (kind, size) in enumerate(cases)]
    files = [jpegs.oriented(file, 1 + n % 8) for n, file in enumerate(files)]
    files += [jpegs.saved(0, 400, 300, quality=98), jpegs.saved(0, 1, 3000)]
    files += [jpegs.saved(0, *size, progressive=True, quality=98) for size in sizes[::2]]
    with host_device(flags=build.SANITIZED) as device:
        for seed, (file, field) in enumerate(itertools.product(files, FIELDS)):
            check(device, [file], field, seed=seed)
        check(device, [jpegs.large()], FIELDS[1])


def damaged_files(count=100, first_seed=0):
    files = [file for kind in damage.KINDS for file in damage.damaged(kind, first_seed, count)]
    # Every way for the segments that the kernels look inside to end the file.
    described = damage.sound_files()[-1]
    for marker, start, end in jpegs.segments(described):
        body = described[start + 4 : end]
        files += [b"\xff\xd8" + jpegs.segment(marker, body[:n]) for n in range(len(body))[:70]]
    with host_device(flags=build.SANITIZED) as device:
        for seed, file in enumerate(files, first_seed):
            damage.check_damaged(device, [file], damage.FIELDS[seed % len(damage.FIELDS)], seed)


def sound_pngs():
    sizes, fields = itertools.cycle([(1, 1), (3, 17), (33, 2), (21, 14)]), itertools.cycle(FIELDS)
    cases = itertools.product(pngs.FORMS, (False, True))
    files = [pngs.made(0, *next(sizes), *form, is_interlaced=flag) for form, flag in cases]
    files += [pngs.made(0, 150, 100), pngs.made(0, 1, 600), *png_damage.sound_files()]
    with host_device(flags=build.SANITIZED) as device:
        for seed, file in enumerate(2 * files):
            assert damage.check_damaged(device, [file], next(fields), seed)


def damaged_pngs(count=25, first_seed=0):
    with host_device(flags=build.SANITIZED) as device:
        for kind in png_damage.KINDS:
            for seed, file in enumerate(png_damage.damaged(kind, first_seed, count)):
                damage.check_damaged(device, [file], png_damage.FIELDS[seed % 3], seed)


def webps(count=15, first_seed=0):
    files = [
        file for kind in webp_files.KINDS for file in webp_files.damaged(kind, first_seed, count)
    ]
    with host_device(flags=build.SANITIZED) as device:
        for seed, file in enumerate(webp_files.sound_files()):
            check(device, [file], FIELDS[seed % len(FIELDS)], seed=seed)
        for seed, file in enumerate(files):
            damage.check_damaged(device, [file], FIELDS[seed % len(FIELDS)], seed)


def masks():
    forms = [form for form in pngs.FORMS if pngs.SAMPLES[form[0]] == 1]

    def members(n):
        mask = pngs.made(n, 1 + 5 * n, 17, *forms[n], is_interlaced=n % 2)
        return [(f"{n}.jpg", jpegs.saved(n, 1 + 5 * n, 17)), (f"{n}.png", mask)]

    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        paths = write_shards(Path(folder), [len(forms)], members)
        card.pretend(patch, flags=build.SANITIZED)
        for field in FIELDS:
            fields = {"image": field, "mask": Mask("png", fill=7)}
            assert epoch(paths, fields=fields, batch_size=1, device="cpu")


def augmented_images():
    forms = itertools.cycle([{}, {"mode": "L", "dtype": "float16"}, {"dtype": "float32"}])
    with host_device(flags=build.SANITIZED) as device:
        for operation, form in zip(augmenting.OPERATIONS, forms, strict=False):
            for seed, image in enumerate(augmenting.awkward_images(1 if "mode" in form else 3)):
                augmenting.check(device.context, [operation], [image], seed, **form)


def _spoil(right, wrong):
    source = kernels.source()
    assert right in source
    kernels.source = lambda: source.replace(right, wrong)


def with_a_region_too_small():
    _spoil("header.blocks_per_mcu * BLOCK_BYTES);", "header.blocks_per_mcu * (BLOCK_BYTES - 16));")
    sound_files()


def with_misaligned_regions():
    _spoil("REGION_ALIGNMENT = sizeof(Bytes16)", "REGION_ALIGNMENT = 17")
    with host_device(flags=build.SANITIZED) as device:
        check(device, [jpegs.saved(0, 8, 8)] * 2, Image("jpg"))
