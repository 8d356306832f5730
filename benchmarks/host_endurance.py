"""Whether memory stays flat, and how long stopping takes. Each call is for a fresh process."""

import multiprocessing
import os
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import jobs
from harness import Figures, private_megabytes, timed
from host_readers import Reading

import streamloader as sl

_left_open: list[object] = []  # until the interpreter exits


def _loader(reading: Reading, **options: object) -> sl.Loader:
    usual = {"batch_size": jobs.BATCH, "shuffle": True, "device": "cpu", "output": "numpy"}
    return sl.Loader(sl.shards(reading.urls), **usual | options)


def whole_pass(reading: Reading) -> Figures:
    peak = 0.0

    def counts(loader: sl.Loader) -> Iterator[int]:
        nonlocal peak
        for number, batch in enumerate(loader):
            if number % 16 == 0:
                peak = max(peak, _anonymous_megabytes())
            yield len(batch["__key__"])

    with _loader(reading) as loader:
        return timed(counts(loader)) | {"peak MB": peak}


def _anonymous_megabytes() -> float:
    """`private_megabytes` walks every mapped page, which would slow a larger set the more."""
    lines = (line.split() for line in Path("/proc/self/status").read_text().splitlines())
    return next(int(line[1]) for line in lines if line[0] == "RssAnon:") / 1024


def cycles(reading: Reading, count: int) -> Figures:
    """Opens a loader, takes one batch and closes it. The first tenth warms up."""
    reading.set_up()
    marks = []
    for cycle in range(count):
        with _loader(reading, batch_size=16, shuffle_window=64) as loader:
            next(iter(loader))
        if cycle in (count // 10, count - 1):
            time.sleep(0.5)  # obstore closes its connections on threads of its own
            held = len(os.listdir("/proc/self/fd")), threading.active_count()
            marks.append((private_megabytes(), *held))
    before, after = marks
    names = ("MB gained", "descriptors gained", "threads gained")
    return {"MB": after[0]} | {n: b - a for n, a, b in zip(names, before, after, strict=True)}


def slow_trainer(reading: Reading, step: float) -> Figures:
    """Gives the most memory held in each quarter of the run, over as many epochs as fit."""
    reading.set_up()
    peaks, batches = [0.0] * 4, 0
    with _loader(reading, batches_per_epoch=2**40, batch_size=32, shuffle_window=512) as loader:
        began = time.monotonic()
        for _ in loader:
            time.sleep(step)
            batches += 1
            quarter = int(4 * (time.monotonic() - began) / reading.seconds)
            if quarter >= len(peaks):
                break
            peaks[quarter] = max(peaks[quarter], private_megabytes())
    return {"batches": batches} | {f"MB in quarter {n + 1}": mb for n, mb in enumerate(peaks)}


def stopping(reading: Reading, pause: float) -> Figures:
    """The queues are given `pause` seconds to fill, and then a take sets decoding going."""
    figures = {}
    context = multiprocessing.get_context("spawn")
    for name, closes in (("close s", True), ("exit without close s", False)):
        ours, theirs = context.Pipe()
        process = context.Process(target=_stop, args=(reading, pause, closes, theirs))
        process.start()
        theirs.close()
        began = ours.recv()
        if closes:
            figures[name] = ours.recv() - began
        process.join()
        figures.setdefault(name, time.monotonic() - began)
    return figures


def _stop(reading: Reading, pause: float, closes: bool, parent: Connection) -> None:
    reading.set_up()
    loader = jobs.loader(reading.urls, device="cpu", output="numpy")
    batches = iter(loader)
    next(batches)
    time.sleep(pause)
    next(batches, None)
    parent.send(time.monotonic())
    if closes:
        loader.close()
        parent.send(time.monotonic())
    _left_open.append(batches)
