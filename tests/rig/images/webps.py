"""Lossy WebP files, also with settings that Pillow cannot be asked for, and seeded damage."""

import functools
import random
import struct

import PIL.Image

from rig.shards import encoded, picture

from .jpegs import patched

FRAME = 20  # where it starts, in a file with no other chunk
MODES = FRAME + 10


def saved(seed, width, height, **options):
    return encoded(picture(seed, width, height), "WEBP", **options)


def exif(orientation):
    tags = PIL.Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


def chunks(file):
    found, at = [], 12
    while at < len(file):
        name, size = struct.unpack_from("<4sI", file, at)
        found.append((name, file[at + 8 : at + 8 + size]))
        at += 8 + size + size % 2
    return found


def riff(parts):
    whole = b"".join(
        struct.pack("<4sI", name, len(body)) + body + bytes(len(body) % 2) for name, body in parts
    )
    return b"RIFF" + struct.pack("<I", 4 + len(whole)) + b"WEBP" + whole


def _coded(bits):
    """A partition that starts with `bits`, each at an even chance."""
    low, width, shifts = 0, 255, 0
    for bit in bits:
        split = 1 + (width - 1) // 2
        low, width = (low + split, width - split) if bit == "1" else (low, split)
        shift = 8 - width.bit_length()
        low, width, shifts = low << shift, width << shift, shifts + shift
    return (low << -shifts % 8).to_bytes(1 + -(-shifts // 8))


def invented(seed, width, height):
    """A frame with any settings. Its chances, modes and tokens are what noise decodes to."""
    rng = random.Random(seed)

    def number(bits, below=None):
        return f"{rng.randrange(below or 2**bits):0{bits}b}"

    def optional(count, bits, below=None, sign=True):
        return "".join(
            rng.choice(["0", "1" + number(bits, below) + sign * number(1)]) for _ in range(count)
        )

    has_map, has_values, halvings = rng.randrange(2), rng.randrange(2), rng.randrange(4)
    segments = f"1{has_map}{has_values}"
    segments += has_values * (number(1) + optional(4, 7, 8) + optional(4, 6))
    segments += has_map * optional(3, 8, sign=False)
    bits = "0" + number(1) + rng.choice(["0", segments, segments])
    bits += number(1) + number(6) + number(3) + rng.choice(["0", "10", "11" + optional(8, 6, 16)])
    bits += f"{halvings:02b}" + number(7, 8) + optional(5, 4) + "0"
    count = -(-width // 16) * -(-height // 16)
    modes = _coded(bits) + rng.randbytes(400 + 20 * count)
    tokens = [b"\x80" + rng.randbytes(600 * count) for _ in range(2**halvings)]
    head = (len(modes) << 5 | 0x10 | rng.randrange(4) << 1).to_bytes(3, "little")
    head += b"\x9d\x01\x2a" + struct.pack("<HH", width, height)
    sizes = b"".join(len(partition).to_bytes(3, "little") for partition in tokens[:-1])
    return riff([(b"VP8 ", head + modes + sizes + b"".join(tokens))])


@functools.cache
def sound_files():
    sizes = (1, 1), (3, 17), (16, 16), (33, 2), (70, 41), (31, 50)
    files = [saved(n, *size, quality=20 * n) for n, size in enumerate(sizes)]
    return [*files, saved(0, 20, 35, icc_profile=b"odd", exif=exif(6), xmp=b"<x/>")]


def _flipped(rng, file, start, end):
    at = rng.randrange(start, min(end, len(file)))
    return patched(file, at, bytes([file[at] ^ 1 << rng.randrange(8)]))


def flipped_bits(rng, file):
    return _flipped(rng, file, MODES, len(file))


def changed_head(rng, file):
    return _flipped(rng, file, 0, MODES + 12)


def shortened_frame(rng, file):
    cut = rng.choice([1, 2, 3, rng.randrange(1, len(file))])
    return riff([(name, body[:-cut] if name == b"VP8 " else body) for name, body in chunks(file)])


def changed_metadata(rng, _):
    file = sound_files()[-1]
    return _flipped(rng, file, *rng.choice([(12, 42), (file.rindex(b"EXIF"), len(file))]))


def rearranged_chunks(rng, _):
    parts = chunks(sound_files()[-1])
    name, body = parts.pop(rng.randrange(len(parts)))
    for changed in rng.choice([[], [body], [body, body], [body[: rng.randrange(len(body))]]]):
        parts.insert(rng.randint(0, len(parts)), (name, changed))
    return riff(parts)


KINDS = flipped_bits, changed_head, shortened_frame, changed_metadata, rearranged_chunks


def damaged(kind, seed, count):
    rng = random.Random(f"{kind.__name__} {seed}")
    return [kind(rng, rng.choice(sound_files())) for _ in range(count)]
