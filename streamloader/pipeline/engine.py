"""Owns everything that runs for one loader, and takes it down in order.

Nothing here refers to the `Loader`, so that dropping the loader stops the engine.
"""

import asyncio
import functools
import weakref
from collections.abc import Sequence
from concurrent.futures import Executor

from streamloader.batching.plan import Plan, Progress
from streamloader.batching.pooled.plan import PooledPlan
from streamloader.devices.choice import open_device
from streamloader.devices.device import Device
from streamloader.order.hashing import key
from streamloader.reading.buffers import BufferPool
from streamloader.runtime.errors import CLOSED
from streamloader.runtime.loop_thread import LoopThread
from streamloader.runtime.ranks import Ranks
from streamloader.runtime.tasks import gather_or_cancel, on_thread
from streamloader.sources.dataset import Dataset
from streamloader.sources.source import INDEXED, Context, Source
from streamloader.stages.sample_stages import SampleStages
from streamloader.storage.stores import Stores

from .parts import PipelineParts, build_parts
from .prefetch.prefetcher import Prefetcher
from .settings import Settings
from .stats import Meter


class Engine:
    """A loader's event loop, and all that it has opened. The `async` methods run on that loop."""

    def __init__(self, dataset: Dataset, settings: Settings, ranks: Ranks, meter: Meter) -> None:
        self._leaves, self._settings, self._ranks = dataset._parts(), settings, ranks
        self._meter = meter
        self.stores = Stores(settings.storage)
        self.plan: Plan | None = None
        self._parts: PipelineParts | None = None
        self._opening = asyncio.Lock()
        self._sources: list[Source] = []
        self._classes: dict[int, tuple[str, Sequence[str], bool]] = {}
        self._device: asyncio.Future[Device] | None = None
        self._pools: list[BufferPool] = []
        self._threads: list[Executor] = []
        self._prefetchers: weakref.WeakSet[Prefetcher] = weakref.WeakSet()
        self.thread = LoopThread(self._clean_up)
        skips = settings.on_error == "skip"
        if (rule := settings.pool_rule) and rule.size and not settings.filters:
            skips = False  # each bad sample keeps its slot, for a stand-in
        self._stages = SampleStages(
            settings.stages, settings.fields, skips, self.thread, meter, sifts_all=rule is not None
        )
        self.thread.start()

    async def open(self, saved: Sequence[tuple[str, object]] | None = None) -> Plan:
        """Opens the data. Given a state's modes and identities, the plan is not yet adopted."""
        async with self._opening:
            plan, settings = self.plan, self._settings
            if plan is None or (saved and not _is_as_saved(plan, saved)):
                count = len(self._leaves)
                wishes = saved if saved and len(saved) == count else [(None, None)] * count
                given = (
                    await gather_or_cancel(self._open(n, *wish) for n, wish in enumerate(wishes)),
                    [weight for _, weight in self._leaves],
                    settings.rule,
                    self._ranks,
                    settings.batches_per_epoch,
                    settings.filters,
                    settings.level,
                    settings.epochs,
                )
                rule = settings.pool_rule
                plan = Plan(*given) if rule is None else PooledPlan(*given, rule)
                if saved is None:
                    self.plan = plan
            return plan

    def adopt(self, plan: Plan) -> None:
        if plan is not self.plan:
            self.plan, self._parts = plan, None

    async def prepare(self, current_device: int) -> PipelineParts:
        """Opens the data and starts the device, side by side."""
        settings = self._settings
        if self._device is None:
            opening = on_thread(open_device, settings.device, settings.workload, current_device)
            self._device = asyncio.ensure_future(opening)
        plan = await self.open()
        device = await asyncio.shield(self._device)
        if self._parts is None:
            plan.check()
            self._parts = build_parts(
                plan, settings, device, self._stages, self.thread, self._meter
            )
            self._pools.append(self._parts.pool)
            self._threads.append(self._parts.decoders.threads)
        return self._parts

    def prefetcher(self, parts: PipelineParts, progress: Progress, onward: bool) -> Prefetcher:
        read = functools.partial(parts.reader.groups, progress, onward)
        self._prefetchers.add(prefetcher := Prefetcher(self.thread, parts.decoders, read))
        if self.thread.stopping:
            prefetcher.cancel(CLOSED)
        return prefetcher

    async def _open(self, number: int, mode: str | None, identity: object) -> Source:
        settings, (leaf, fraction) = self._settings, self._leaves[number]
        context = Context(
            stores=self.stores,
            thread=self.thread,
            ranks=self._ranks,
            projection=settings.projection,
            shuffle=settings.shuffle,
            shuffle_window=settings.shuffle_window,
            batch_size=settings.rule.size,
            skips_damage=settings.on_error == "skip",
            shows_progress=settings.progress,
            memory=settings.memory,
            seed=key(settings.seed, "source", number) if len(self._leaves) > 1 else settings.seed,
            fraction=fraction,
            classes=self._classes,
            mode=mode,
            identity=identity,
        )
        self._sources.append(source := await leaf._open(context))
        return source

    async def _clean_up(self) -> None:
        """Once the tasks have ended, stops threads and devices, and only then lets memory go."""
        for prefetcher in list(self._prefetchers):
            prefetcher.cancel(CLOSED)
        made = await asyncio.gather(*filter(None, [self._device]), return_exceptions=True)
        devices = [device for device in made if not isinstance(device, BaseException)]
        self._stages.close()
        for device in devices:
            device.abandon()
        for threads in self._threads:
            threads.shutdown(cancel_futures=True)
        for source in self._sources:
            await source.close()
        await self.stores.close()
        for device in devices:
            device.close()
        for pool in self._pools:
            pool.close()
        self._parts = self._device = None


def _is_as_saved(plan: Plan, saved: Sequence[tuple[str, object]]) -> bool:
    """Whether opening the data anew for a state would change nothing."""
    return len(saved) == len(plan.descriptions) and all(
        mode == about.mode
        and (mode != INDEXED or identity == about.identity)
        and _samples(identity) == _samples(about.identity)
        for (mode, identity), about in zip(saved, plan.descriptions, strict=True)
    )


def _samples(identity: object) -> object:
    return identity.get("samples") if isinstance(identity, dict) else None
