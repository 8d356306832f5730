"""Stops a run that would skip nearly all of its data as damaged shards."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from streamloader.runtime.errors import DataError

_MOST_BAD = 0.9


def is_nearly_all(bad: float, total: float) -> bool:
    """Whether so much of the data is bad that a run should stop, though it was told to skip."""
    return bad > _MOST_BAD * total


class ShardDamage(NamedTuple):
    """What could be read of one shard."""

    size: int
    samples: int
    stated: int | None = None  # its count
    fault: str = ""  # with the shard's name
    broken_at: int | None = None  # from where on it is unreadable
    left_out: int = 0  # samples before that


def require_enough(shards: Sequence[ShardDamage]) -> None:
    """A cut shard does not say how long it was, so its count or the unbroken shards must."""
    faults = [shard.fault for shard in shards if shard.fault]
    if not faults or (len(faults) == 1 and len(shards) > 1):
        return
    if all(shard.stated is not None for shard in shards):
        kept = float(sum(shard.samples for shard in shards))
        total = sum(max(s.stated or 0, s.samples) if s.fault else s.samples for s in shards)
    else:
        unbroken = [shard.size for shard in shards if shard.broken_at is None and shard.samples]
        if not unbroken and len(faults) > 1 and any(shard.samples for shard in shards):
            raise DataError(
                f"Every shard is damaged, and nearly all of the data may be lost: {faults[0]}. "
                "To go on with what is left, pass counts= to sl.shards, which tells how much."
            )
        usual = statistics.median_low(unbroken or [0])
        kept = sum(map(_readable_bytes, shards))
        total = sum(s.size if s.broken_at is None else max(s.size, usual) for s in shards)
    if not kept or is_nearly_all(total - kept, total):
        raise DataError(
            f"Nearly all of the data is unreadable, with damage in {len(faults):,} of "
            f"{len(shards):,} shards: {faults[0]}."
        )


def _readable_bytes(shard: ShardDamage) -> float:
    size = shard.size if shard.broken_at is None else shard.broken_at
    return size * shard.samples / max(shard.samples + shard.left_out, 1)
