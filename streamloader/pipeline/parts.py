"""Puts together what a loader makes its batches with, once its data and its device are open."""

from dataclasses import dataclass, replace

from streamloader.batching.epoch_reader import EpochReader
from streamloader.batching.plan import Plan
from streamloader.batching.pooled.pack import Pack
from streamloader.batching.pooled.plan import PooledPlan
from streamloader.batching.pooled.pools import POOLS_HELD, Options
from streamloader.batching.pooled.reader import PooledReader
from streamloader.devices.device import Device
from streamloader.reading.buffers import BufferPool, FetchBuffers
from streamloader.reading.memory import MemoryNeed, MemoryPlan, plan_memory
from streamloader.runtime.loop_thread import LoopThread
from streamloader.runtime.threads import Threads
from streamloader.samples.table import Samples
from streamloader.stages.sample_stages import SampleStages

from .decoding.batch_decoder import BatchDecoder
from .decoding.packed_decoder import PackedDecoder
from .prefetch.limits import PrefetchPolicy
from .prefetch.pacer import Pacer
from .prefetch.prefetcher import Decoders
from .settings import Settings
from .stats import Meter

# While a link is the limit, a GPU's many small groups would take the GIL from its connections.
_PAUSE = 0.06


@dataclass(frozen=True)
class PipelineParts:
    """What batches are made with. The engine closes the pool and the decoders' threads."""

    device: Device
    memory: MemoryPlan
    pool: BufferPool
    reader: EpochReader
    decoders: Decoders


def build_parts(
    plan: Plan,
    settings: Settings,
    device: Device,
    stages: SampleStages,
    thread: LoopThread,
    meter: Meter,
) -> PipelineParts:
    needs, size = [about.need for about in plan.descriptions], plan.rule.size
    if isinstance(plan, PooledPlan):
        needs = [_with_pools(need, plan) for need in needs]
    estimate = sum(need.batch_bytes(size) for need in needs)
    policy = PrefetchPolicy(settings, device, estimate, all(need.mapped for need in needs))
    try:
        memory = plan_memory(settings.memory, needs, size, policy.decoding_to_plan_for())
    except ValueError as error:
        if settings.pool_rule:
            error.add_note("That includes the batches' pools, which a lower pool= makes smaller.")
        raise
    pool = BufferPool(memory.total)
    buffers = [
        FetchBuffers(pool, *share)
        for share in zip(memory.budgets, memory.buffer_sizes, memory.open_reads, strict=True)
    ]
    skips = settings.on_error == "skip"
    reader: EpochReader
    if isinstance(plan, PooledPlan):
        seed = settings.seed if settings.shuffle else None
        has_stages = settings.filters or settings.maps
        options = Options(stages, has_stages, skips, seed, settings.memory)
        reader = PooledReader(plan, buffers, options, meter, settings.progress)
    else:
        filters = stages if settings.filters else None
        reader = EpochReader(plan, buffers, filters, meter, skips, settings.progress)
    decoder = PackedDecoder if isinstance(settings.batching, Pack) else BatchDecoder

    def fetch_spares(seed: int, count: int) -> Samples | None:
        return thread.call(lambda: reader.spares(seed, count)).result()

    meter.mark, meter.on_gpu, meter.device_counts = device.mark, device.is_gpu, device.counts
    decoders = Decoders(
        Threads(policy.limits(0).threads, "streamloader-decode"),
        decoder(plan, settings, device, stages, meter, fetch_spares).decode,
        policy.within(memory),
        Pacer(device),
        _PAUSE if device.is_gpu and all(need.remote for need in needs) else 0.0,
    )
    return PipelineParts(device, memory, pool, reader, decoders)


def _with_pools(need: MemoryNeed, plan: PooledPlan) -> MemoryNeed:
    """A source's need, with its share of the pools."""
    held = POOLS_HELD * plan.pool_rule.pool_bytes(0 if need.mapped else need.sample) * need.fraction
    if not plan.endless:
        held = min(held, need.whole)
    return replace(need, fixed=need.fixed + int(held))
