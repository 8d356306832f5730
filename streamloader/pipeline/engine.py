"""Owns everything that runs for one loader, and takes it down in order.

Nothing here refers to the `Loader`, so that dropping the loader stops the engine.
"""

import asyncio
import logging
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamloader.batching.epoch_reader import Drawer
from streamloader.batching.plan import Plan, Progress
from streamloader.devices.choice import make_backend
from streamloader.devices.device import Device
from streamloader.fields.field import Image
from streamloader.order.hashing import key
from streamloader.reading import memory
from streamloader.reading.buffers import BufferPool, FetchBuffers
from streamloader.runtime.errors import CLOSED
from streamloader.runtime.loop_thread import LoopThread
from streamloader.runtime.ranks import Ranks
from streamloader.runtime.tasks import gather_or_cancel
from streamloader.runtime.threads import Threads
from streamloader.samples.table import Samples
from streamloader.sources.source import Context, Dataset, Source
from streamloader.stages.sample_stages import SampleStages
from streamloader.storage.stores import Stores

from .batch_decoder import BatchDecoder
from .prefetcher import Lanes, Run
from .settings import Settings
from .stats import Meter

log = logging.getLogger("streamloader")

# While a link is the limit, a GPU's many small groups would take the GIL from its connections.
_PAUSE = 0.06


@dataclass(frozen=True)
class PipelineParts:
    """What batches are made with."""

    backend: Device
    allotment: memory.MemoryPlan
    drawer: Drawer
    lanes: Lanes


class Engine:
    """The `async` methods run on the engine's own loop."""

    def __init__(self, dataset: Dataset, settings: Settings, ranks: Ranks, meter: Meter) -> None:
        self._parts, self._settings, self._ranks = dataset._parts(), settings, ranks
        self._meter = meter
        self.stores = Stores(settings.storage)
        self.plan: Plan | None = None
        self.outfit: PipelineParts | None = None
        self._preparing = asyncio.Lock()
        self._sources: list[Source] = []
        self._backend: asyncio.Future[Device] | None = None
        self._pools: list[BufferPool] = []
        self._lanes: Threads | None = None
        self._runs: weakref.WeakSet[Run] = weakref.WeakSet()
        self.thread = LoopThread(self._clean_up)
        self._stages = SampleStages(settings, self.thread, meter)
        self.thread.start()

    async def open(self, modes: Sequence[str] | None = None) -> Plan:
        """`modes` are those of a saved state. The plan that they give is not yet the engine's."""
        async with self._preparing:
            plan = self.plan
            if plan is None or (
                modes and list(modes) != [source.description.mode for source in plan.sources]
            ):
                count = len(self._parts)
                wishes = modes if modes and len(modes) == count else [None] * count
                sources = await gather_or_cancel(
                    self._open(n, wish) for n, wish in enumerate(wishes)
                )
                weights = [weight for _, weight in self._parts]
                plan = Plan(sources, weights, self._settings, self._ranks)
                if modes is None:
                    self.plan = plan
            return plan

    def adopt(self, plan: Plan) -> None:
        if plan is not self.plan:
            self.plan, self.outfit = plan, None

    async def prepare(self, current_device: int) -> PipelineParts:
        """Opens the data and starts the device, side by side."""
        if self._backend is None:
            self._backend = asyncio.get_running_loop().run_in_executor(
                None, make_backend, self._settings, current_device
            )
        plan = await self.open()
        backend = await asyncio.shield(self._backend)
        if self.outfit is None:
            plan.check()
            self.outfit = self._equip(plan, backend)
        return self.outfit

    def start(self, outfit: PipelineParts, progress: Progress, onward: bool) -> Run:
        draws = outfit.drawer.draws(progress, onward, outfit.lanes.longest_run)
        run = Run(self.thread, outfit.lanes, draws)
        self._runs.add(run)
        if self.thread.stopping:
            run.cancel(CLOSED)
        return run

    async def _open(self, number: int, mode: str | None) -> Source:
        settings, (leaf, fraction) = self._settings, self._parts[number]
        seed = key(settings.seed, "source", number) if len(self._parts) > 1 else settings.seed
        context = Context(
            stores=self.stores,
            thread=self.thread,
            ranks=self._ranks,
            projection=settings.projection,
            shuffle=settings.shuffle,
            shuffle_window=settings.shuffle_window,
            batch_size=settings.rows,
            skips_damage=settings.on_error == "skip",
            shows_progress=settings.progress,
            memory=settings.memory,
            seed=seed,
            fraction=fraction,
            mode=mode,
        )
        self._sources.append(source := await leaf._open(context))
        return source

    def _equip(self, plan: Plan, backend: Device) -> PipelineParts:
        settings, thread = self._settings, self.thread
        # Light work holds the GIL, and malloc reuses freed memory only within one thread.
        count = backend.lanes if settings.stages or settings.has_heavy_fields else 1
        demands = [source.description.need for source in plan.sources]
        prefetch = settings.prefetch or _default_prefetch(settings, demands, backend, count)
        # One group more than there are lanes, so that a lane that ends need not wait for the loop.
        together = max(min(backend.samples_together // settings.rows, prefetch // (count + 1)), 1)
        decoding = (count + 1) * together if count > 1 else together + 1
        allotment = memory.plan_memory(
            settings.memory, demands, settings.rows, min(prefetch, decoding)
        )
        pool = BufferPool(allotment.total)
        self._pools.append(pool)
        self._meter.mark, self._meter.on_gpu = backend.mark, backend.name != "cpu"
        self._meter.device_counts = backend.counts
        supplies = [
            FetchBuffers(pool, budget, buffer_size)
            for budget, buffer_size in zip(allotment.budgets, allotment.buffer_sizes, strict=True)
        ]
        drawer = Drawer(plan, supplies, self._stages, self._meter)

        def fetch_spares(seed: int, count: int) -> Samples | None:
            return thread.call(lambda: drawer.spares(seed, count)).result()

        self._lanes = self._lanes or Threads(count, "streamloader-lane")
        maker = BatchDecoder(plan, backend, self._stages, self._meter, fetch_spares)
        lanes = Lanes(
            self._lanes,
            maker,
            prefetch,
            allotment.decoding,
            max(min(together, allotment.decoding // 2), 1),
            _PAUSE if backend.name != "cpu" and all(d.remote for d in demands) else 0.0,
        )
        return PipelineParts(backend, allotment, drawer, lanes)

    async def _clean_up(self) -> None:
        """The tasks have ended. Threads and devices stop next, and only then is memory let go."""
        for run in list(self._runs):
            run.cancel(CLOSED)
        made = await asyncio.gather(*filter(None, [self._backend]), return_exceptions=True)
        backends = [backend for backend in made if not isinstance(backend, BaseException)]
        self._stages.close()
        for backend in backends:
            backend.abandon()
        if self._lanes is not None:
            self._lanes.shutdown(cancel_futures=True)
        for source in self._sources:
            await source.close()
        await self.stores.close()
        for backend in backends:
            backend.close()
        for pool in self._pools:
            pool.close()
        self.outfit = self._backend = None


def _default_prefetch(
    settings: Settings, demands: Sequence[memory.MemoryNeed], backend: Device, lanes: int
) -> int:
    """Enough batches to keep every lane busy, unless they are large."""
    encoded, decoded = sum(demand.batch_bytes(settings.rows) for demand in demands), 0
    for field in (settings.fields or {}).values():
        if isinstance(field, Image):
            levels = (
                20 * encoded if field.size is None else settings.rows * 3 * int(np.prod(field.size))
            )
            decoded += levels * {"uint8": 1, "float32": 4}.get(field.dtype, 2)
    size = max(encoded, decoded)  # a batch is held in one form or the other
    useful = (lanes + 1) * max(backend.samples_together // settings.rows, 1)
    return max(min(useful, backend.prefetch_bytes // max(size, 1), 256), 2)
