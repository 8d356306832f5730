"""The policy on damage: when it is an error, when a counted skip, and when too much to skip.

A "shard" here is any file of many samples: a tar, a TFRecord file or an array.
"""

import statistics
from collections.abc import Collection, Sequence
from typing import NamedTuple

from streamloader.runtime.errors import Damage, DataError

from .source import Context

_MOST_BAD = 0.9
_FEWEST_TO_JUDGE = 10  # shards; fewer say too little of those that other ranks read


class ShardDamage(NamedTuple):
    """What could be read of one shard, and what is wrong with it."""

    url: str
    size: int
    samples: int
    faults: Sequence[str] = ()  # each follows the URL. All but a break cost one sample
    broken_at: int | None = None  # from where on it is unreadable
    stated: int | None = None  # its count

    @classmethod
    def of_file(cls, url: str, size: int, samples: int, faults: Sequence[str]) -> "ShardDamage":
        """For a format that does not say where it broke: it is lost only if it has no sample."""
        return cls(url, size, samples, faults, 0 if faults and not samples else None)


def is_nearly_all(bad: float, total: float) -> bool:
    """Whether so much of the data is bad that a run should stop, though it was told to skip."""
    return bad > _MOST_BAD * total


def not_skipped(url: str, fault: str, more: int = 0) -> DataError:
    """The error for a fault that `on_error="skip"` would pass over."""
    others = f" There are {more:,} more faults." if more else ""
    return DataError(f'{url} {fault}, or pass on_error="skip".{others}')


def judge(
    context: Context, shards: Sequence[ShardDamage], noun: str = "file", if_empty: str = ""
) -> list[Exception]:
    """Raises for what is wrong with a dataset's shards, or gives this rank's share of it to count.

    Args:
        noun: What errors call a shard.
        if_empty: Ends the error for a dataset with no sample.
    """
    faults = [(shard.url, fault) for shard in shards for fault in shard.faults]
    faults += [
        (s.url, f"holds {s.samples:,} samples, and its count is {s.stated:,}. Correct counts=")
        for s in shards
        if s.stated not in (None, s.samples) and not s.faults
    ]
    if faults and not context.skips_damage:
        raise not_skipped(*faults[0], more=len(faults) - 1)
    require_enough(shards, len(shards), noun)
    if not any(shard.samples for shard in shards):
        raise DataError(f"No {noun} holds a sample, {shards[0].url} included.{if_empty}")
    mine = faults[context.ranks.rank :: context.ranks.world_size]
    return [Damage(f"{url} {fault}.") for url, fault in mine]


def require_enough(shards: Collection[ShardDamage], out_of: int, noun: str = "shard") -> None:
    """Raises if damage has cost nearly all of `shards`, which are those read of a dataset's.

    A cut shard does not say how long it was, so its count or the unbroken shards must.
    """
    faults = [f"{shard.url} {shard.faults[-1]}" for shard in shards if shard.faults]
    if not faults or len(faults) == 1 < len(shards) or len(shards) < min(out_of, _FEWEST_TO_JUDGE):
        return
    if all(shard.stated is not None for shard in shards):
        kept = float(sum(shard.samples for shard in shards))
        total = sum(max(s.stated or 0, s.samples) if s.faults else s.samples for s in shards)
    else:
        unbroken = [shard.size for shard in shards if shard.broken_at is None and shard.samples]
        if not unbroken and len(faults) > 1 and any(shard.samples for shard in shards):
            raise DataError(
                f"Every shard is damaged, and nearly all of the data may be lost: {faults[0]}. "
                "To go on with what is left, pass counts= to sl.shards, which tells how much."
            )
        usual = statistics.median_low(unbroken or [0])
        kept = sum(map(_readable_bytes, shards))
        total = sum(
            shard.size if shard.broken_at is None else max(shard.size, usual)
            for shard in shards
            if shard.samples or shard.faults  # a sound one with no sample has lost nothing
        )
    if not kept or is_nearly_all(total - kept, total):
        raise DataError(
            f"Nearly all of the data is unreadable, with damage in {len(faults):,} of "
            f"{len(shards):,} {noun}s: {faults[0]}."
        )


def _readable_bytes(shard: ShardDamage) -> float:
    size = shard.size if shard.broken_at is None else shard.broken_at
    left_out = len(shard.faults) - (shard.broken_at is not None)
    return size * shard.samples / max(shard.samples + left_out, 1)
