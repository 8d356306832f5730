"""How many batches are drawn, decoded and held at once, given their size in bytes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from streamloader.devices.device import Device
from streamloader.pipeline.settings import Settings
from streamloader.reading.memory import MemoryPlan

_MOST_PREFETCHED, _MOST_PREFETCHED_ON_GPU = 256, 1024
_FEWEST_GROUPS = 3
_USUAL_LEVEL = 3  # the pace that keeps up with any link
# Where decoding costs next to nothing, the steps between threads are most of the work. So groups
# are longer there: up to so many samples and bytes.
_LIGHT_SAMPLES, _LIGHT_BYTES, _LIGHT_GROUPS = 4096, 2**21, 4
# A long batch would leave few in such a group, so the limits grow with it, up to so many times.
_LONG_BATCH, _MOST_STRETCH = 250, 4
_LIGHT_MAPPED_BYTES = 2**26  # these take no memory of ours


class Limits(NamedTuple):
    """Counts of batches."""

    prefetch: int  # drawn and not yet delivered
    decoding: int  # those of them that still hold fetched bytes
    group: int  # the most that one thread makes in one go
    threads: int


@dataclass(frozen=True)
class PrefetchPolicy:
    """Works out the limits, at first from estimates and then from the batches themselves."""

    settings: Settings
    device: Device
    estimate: int  # of a batch's encoded bytes; 0 if nothing is known
    is_mapped: bool
    memory: MemoryPlan | None = None  # until it has been planned from these limits

    def decoding_to_plan_for(self) -> int:
        """The batches that host memory is to hold. Only mapped ones are worth a deeper queue."""
        highest = len(self.device.paces) - 1
        return self.limits(highest if self.is_mapped else min(_USUAL_LEVEL, highest)).decoding

    def within(self, memory: MemoryPlan) -> "PrefetchPolicy":
        return replace(self, memory=memory)

    def limits(self, level: int = -1, encoded: int = 0, decoded: int = 0) -> Limits:
        """The limits at one of the device's paces, for batches that have so many bytes."""
        settings, device, size = self.settings, self.device, self.settings.rule.size
        encoded = max(encoded, self.estimate, 1)
        fields = settings.fields or {}
        decoded = max(decoded, sum(f.decoded_bytes(encoded, size, fields) for f in fields.values()))
        pace = device.paces[level]
        # Light work holds the GIL, and malloc reuses memory within a thread.
        threads = 1 if settings.is_light else pace.decode_threads
        # One group more than there are threads, so that a thread need not wait for the loop.
        groups = threads + 1
        effort = max((field.effort for field in fields.values()), default=1)
        group = max(pace.group_samples // (size * effort), 1)
        most = _MOST_PREFETCHED_ON_GPU if device.is_gpu else _MOST_PREFETCHED
        useful = min(max(groups, _FEWEST_GROUPS) * group, most)
        # Single raw samples are copied only as they are delivered.
        keeps_buffers = settings.is_light and not settings.is_batched and not settings.fields
        if settings.is_light:
            room = _LIGHT_MAPPED_BYTES if keeps_buffers and self.is_mapped else _LIGHT_BYTES
            stretch = min(max(size // _LONG_BATCH, 1), _MOST_STRETCH)
            light = min(stretch * _LIGHT_SAMPLES // size, stretch * room // max(encoded, decoded))
            group, useful = max(group, light), max(useful, _LIGHT_GROUPS * light)
        budget = device.prefetch_bytes
        if settings.memory and not device.is_gpu:
            budget = min(budget, settings.memory)
        # A batch is held in one form or the other.
        prefetch = settings.prefetch or max(min(useful, budget // max(encoded, decoded)), 2)
        group = max(min(group, prefetch // groups), 1)
        decoding = prefetch if keeps_buffers else min(prefetch, groups * group)
        if self.memory is not None:
            # Batches that turn out larger than the estimate get a share of the read-ahead.
            allowed = max(2 * self.memory.decoding * self.estimate, self.memory.total // 4)
            decoding = min(decoding, self.memory.decoding, max(allowed // encoded, 2))
            group = max(min(group, decoding // 2), 1)
        return Limits(decoding if keeps_buffers else prefetch, decoding, group, threads)
