"""Runs `Filter` and `Map`, which see one sample at a time. Every method blocks."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..decode.values import sample_dicts
from ..errors import DataError
from ..fields import is_heavy
from ..order.hashing import hashed, key
from ..samples import Detail, Faults, Samples
from ..settings import Settings
from ..stages import Filter, Map, name_of, takes_seed
from ..stats import Meter
from .loop_thread import LoopThread
from .workers import Raised, Workers, make_workers


@dataclass(frozen=True)
class _Step:
    stage: Filter | Map
    workers: Workers
    seed: int | None  # if its function takes one


class SampleStages:
    """Steps up to the last `Filter` decide what is in a batch, so they run as it is drawn."""

    def __init__(self, settings: Settings, thread: LoopThread, meter: Meter) -> None:
        self._settings, self._meter = settings, meter
        steps, sifting = [], 0
        for number, stage in enumerate(settings.stages):
            if isinstance(stage, Filter | Map):
                count, processes = (
                    (stage.workers, stage.processes) if isinstance(stage, Map) else (1, False)
                )
                workers = make_workers(stage.fn, count, processes, thread)
                steps.append(
                    _Step(stage, workers, key("stage", number) if takes_seed(stage.fn) else None)
                )
                sifting = len(steps) if isinstance(stage, Filter) else sifting
        self._sifting, self._finishing = steps[:sifting], steps[sifting:]

    def sift(self, samples: Samples) -> tuple[Samples, list[Exception]]:
        """The samples that pass, and why others were skipped. Unskippable faults pass as such."""
        samples, rows, faults = self._run(self._sifting, samples)
        skipping = self._settings.on_error == "skip"
        skips = {r: f for r, f in faults.items() if skipping and isinstance(f, DataError)}
        kept = sorted(rows + list(faults.keys() - skips.keys()))
        return samples[np.array(kept, np.int64)], [skips[row] for row in sorted(skips)]

    def finish(self, samples: Samples) -> Samples:
        """The same rows, with what the remaining steps made of them in their details."""
        return self._run(self._finishing, samples)[0] if self._finishing else samples

    def close(self) -> None:
        for step in self._sifting + self._finishing:
            step.workers.close()

    def _run(self, steps: list[_Step], samples: Samples) -> tuple[Samples, list[int], Faults]:
        values, faults = sample_dicts(self._settings.fields, samples)
        rows = [row for row in range(len(samples)) if row not in faults]
        for step in steps:
            calls: list[Any] = [(values[row], {}) for row in rows]
            if step.seed is not None:
                # 32 bits, which every library's seeding takes.
                seeds = (hashed(step.seed, samples.seed[rows]) >> np.uint64(32)).tolist()
                calls = [(values[row], {"seed": s}) for row, s in zip(rows, seeds, strict=True)]
            with self._meter.busy(name_of(step.stage)):
                results = step.workers.map(calls)
            kept = []
            for row, result in zip(rows, results, strict=True):
                if (fault := self._fault(step.stage, result, samples, row)) is not None:
                    faults[row] = fault
                elif isinstance(step.stage, Map):
                    values[row] = result
                    kept.append(row)
                elif result:
                    kept.append(row)
            rows = kept
        detail = samples.detail.copy()
        if any(isinstance(step.stage, Map) for step in steps):
            detail[rows] = [Detail(values=values[row]) for row in rows]
        for row, fault in faults.items():
            detail[row] = Detail(fault=fault)
        return replace(samples, detail=detail), rows, faults

    def _fault(
        self, stage: Filter | Map, result: Any, samples: Samples, row: int
    ) -> Exception | None:
        if isinstance(result, Raised):
            error = result.error
            if isinstance(error, DataError):
                named = samples.error(row, str(error))
                named.__cause__ = error
                return named
            if isinstance(error, StopIteration | StopAsyncIteration):
                # Raised as it is, it would end the trainer's loop in silence.
                error = RuntimeError(f"{name_of(stage)} raised {type(error).__name__}.")
                error.__cause__ = result.error
            error.add_note(f"In {name_of(stage)}, on {samples.name(row)}.")
            return error
        if inspect.iscoroutine(result):
            result.close()
            return TypeError(
                f"{name_of(stage)} returned a coroutine ({samples.name(row)}). Pass the async "
                "function itself, or a functools.partial of it."
            )
        if isinstance(stage, Filter):
            try:
                bool(result)
            except Exception:
                return TypeError(
                    f"{name_of(stage)} must return True or False, not {type(result).__name__} "
                    f"({samples.name(row)})."
                )
            return None
        if not isinstance(result, dict):
            return TypeError(
                f"{name_of(stage)} must return the sample as a dict, not {type(result).__name__} "
                f"({samples.name(row)}). To drop samples, use a Filter."
            )
        for name, field in (self._settings.fields or {}).items():
            if is_heavy(field) and not isinstance(result.get(name, 0), bytes | None):
                return TypeError(
                    f"{name_of(stage)} must leave {name!r} in the sample as encoded bytes "
                    f"({samples.name(row)}). To decode it yourself, make the field sl.Bytes."
                )
        return None
