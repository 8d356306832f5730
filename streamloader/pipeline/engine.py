"""Owns everything that runs for one loader, and takes it down in order.

Nothing here refers to the `Loader`, so that dropping the loader stops the engine.
"""

import asyncio
import functools
import itertools
import math
import operator
import weakref
from collections.abc import Sequence
from concurrent.futures import Executor

from streamloader.batching.plan import Plan, Progress
from streamloader.batching.pooled.by_length import USUAL_BATCH
from streamloader.batching.pooled.plan import PooledPlan
from streamloader.batching.stretch import Mixture
from streamloader.devices.choice import open_device
from streamloader.devices.device import Device
from streamloader.order.hashing import key
from streamloader.reading.buffers import BufferPool
from streamloader.runtime.errors import CLOSED
from streamloader.runtime.loop_thread import LoopThread
from streamloader.runtime.ranks import Ranks
from streamloader.runtime.tasks import gather_or_cancel, on_thread
from streamloader.sources.dataset import Dataset
from streamloader.sources.mix import Recipe
from streamloader.sources.source import ALONE, Context, Opening, Source
from streamloader.stages.sample_stages import SampleStages
from streamloader.storage.stores import Stores

from . import openings
from .mix_state import Found
from .parts import PipelineParts, build_parts
from .prefetch.prefetcher import Prefetcher
from .settings import Settings
from .stats import Meter


class Engine:
    """A loader's event loop, and all that it has opened. The `async` methods run on that loop."""

    def __init__(self, dataset: Dataset, settings: Settings, ranks: Ranks, meter: Meter) -> None:
        self._recipe, self._settings, self._ranks = Recipe.of(dataset), settings, ranks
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

    async def open(self) -> Plan:
        """Opens the data."""
        async with self._opening:
            if self.plan is None:
                self.plan = await self._planned(openings.fresh(self._recipe))
            return self.plan

    async def open_for(self, saved: Sequence[Opening]) -> tuple[Plan, Found]:
        """The plan for a state's datasets, not yet adopted, and which of them each source is."""
        recipe = self._recipe
        found: Found = range(len(saved))
        if recipe.allows_changes:
            sources = (await self.open()).sources
            found = await openings.matched(saved, sources, recipe.names, self._open)
        elif len(saved) != len(recipe.leaves):
            return await self.open(), found
        new = openings.fresh(recipe, max(was.number for was in saved) + 1)
        wishes = [own if n is None else saved[n] for own, n in zip(new, found, strict=True)]
        async with self._opening:
            return await self._planned(wishes), found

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

    async def _planned(self, wishes: Sequence[Opening]) -> Plan:
        """A plan over sources that are opened so, which keeps what it can of the present one."""
        plan, settings = self.plan, self._settings

        async def source(place: int, wish: Opening) -> Source:
            if plan and openings.is_served(wish, plan.mixture.openings[place], plan.sources[place]):
                return plan.sources[place]
            return await self._open(place, wish, math.fsum(one.fraction for one in wishes))

        sources = await gather_or_cancel(itertools.starmap(source, enumerate(wishes)))
        if plan and all(map(operator.is_, sources, plan.sources)):
            return plan
        step = settings.rule.samples_in(1) if settings.is_batched else USUAL_BATCH
        given = (
            sources,
            Mixture(self._recipe, wishes, step),
            settings.rule,
            self._ranks,
            settings.batches_per_epoch,
            settings.filters,
            settings.level,
            settings.epochs,
        )
        rule = settings.pool_rule
        return Plan(*given) if rule is None else PooledPlan(*given, rule)

    async def _open(self, place: int, wish: Opening, windows: float = 1.0) -> Source:
        """`windows` is the sum of all datasets' fractions, which those that join a run add to."""
        settings, leaf = self._settings, self._recipe.leaves[place]
        fraction = self._recipe.fractions[place]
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
            seed=settings.seed
            if wish.number == ALONE
            else key(settings.seed, "source", wish.number),
            fraction=fraction,
            window_fraction=wish.fraction,
            memory_fraction=(fraction + wish.fraction / windows) / 2,
            classes=self._classes,
            timer=self._meter,
            mode=wish.mode,
            identity=wish.identity,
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
