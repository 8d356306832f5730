"""The damage that files come to on their way: cuts, and holes of zeros or of other bytes."""

import random
from typing import NamedTuple

SIZES = 16, 64, 188, 512, 1024, 4096, 16_384


class Damage(NamedTuple):
    kind: str  # "cut", "zeros" or "noise"
    start: int
    size: int

    def to(self, data):
        if self.kind == "cut":
            return data[: self.start]
        size = min(self.size, len(data) - self.start)
        hole = bytes(size) if self.kind == "zeros" else random.Random(self.start).randbytes(size)
        return data[: self.start] + hole + data[self.start + size :]


def sweep(data, count, seams=(), seed=0):
    """So many kinds of damage. Half begin at or near `seams`, where the file's parts begin."""
    rng, seams = random.Random(seed), [0, len(data), *seams]
    for _ in range(count):
        kind, size = rng.choice(["cut", "zeros", "zeros", "noise", "noise"]), rng.choice(SIZES)
        start = rng.randrange(len(data))
        if rng.random() < 0.5:
            seam = rng.choice(seams[:4] if rng.random() < 0.5 else seams)
            start = seam + rng.choice([0, rng.randrange(-16, 48), rng.randrange(-size, size)])
        yield Damage(kind, min(max(start, 0), len(data) - 1), size)
