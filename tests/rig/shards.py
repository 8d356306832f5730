"""Writes shards and pictures, with the standard library and Pillow alone."""

import io
import random
import tarfile

import numpy as np
import PIL.Image


def tar_bytes(members, format=tarfile.PAX_FORMAT):
    """An archive of (name, content) pairs."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=format) as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return out.getvalue()


def payload(number, size):
    return random.Random(number).randbytes(size)


def numbered(number, size=100):
    """The members of sample `number`: its number as `cls`, and `size` bytes of its own."""
    return [(f"{number:06d}.bin", payload(number, size)), (f"{number:06d}.cls", b"%d" % number)]


def write_shards(folder, counts, members=numbered, first=0):
    """One shard for each of `counts`. Samples are numbered through, from `first`."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for shard, count in enumerate(counts):
        path = folder / f"shard-{shard:04d}.tar"
        path.write_bytes(tar_bytes(m for n in range(first, first + count) for m in members(n)))
        paths.append(str(path))
        first += count
    return paths


def picture(seed, width, height):
    """Smooth colour with noise on it, so that a shifted or swapped pixel shows."""
    rng = np.random.default_rng(seed)
    coarse = PIL.Image.fromarray(rng.integers(0, 256, (5, 5, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), PIL.Image.Resampling.BICUBIC), np.int16)
    noisy = smooth + rng.integers(-25, 26, smooth.shape)
    return PIL.Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def encoded(image, format="JPEG", **options):
    out = io.BytesIO()
    image.save(out, format, **options)
    return out.getvalue()


def pictured(number):
    """The members of sample `number`: its number as `cls`, and a small JPEG."""
    image = picture(number, 40 + number * 7 % 50, 40 + number * 11 % 50)
    return [(f"{number:06d}.cls", b"%d" % number), (f"{number:06d}.jpg", encoded(image))]
