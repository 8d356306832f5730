"""Clips of 16 frames, 4 apart, from H.264 at 360p and 720p, beside PyAV, DALI and webdataset.

The videos are pans over photos, of 300 frames with a keyframe every 60. streamloader, DALI and
webdataset also take a random resized crop to 224 and flip it. The first two normalise to float16.
"""

import io
import os
import random
import threading
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import av
import data
import jobs
import numpy as np
import PIL.Image
from harness import Case, Figures, command_line, compare, cpu_by_thread, parser_for, timed
from host_images import random_box, shares

import streamloader as sl

SIZES = {"360p": (640, 360), "720p": (1280, 720)}
FRAMES, STRIDE, SIDE, BATCH = 16, 4, 224, 8
LENGTH, RATE, KEYFRAMES = 300, 30, 60
H264 = "libx264", {"preset": "veryfast", "x264-params": f"keyint={KEYFRAMES}:scenecut=0"}
STARTS = LENGTH - (FRAMES - 1) * STRIDE
DALI_SETTINGS = (8, True), (4, False), (16, False)  # threads, and `build_index`
WARM = 4  # seconds in which our decoders are made and our workers start
CORES = len(os.sched_getaffinity(0))


def pan(
    photo: bytes,
    size: tuple[int, int],
    length: int = LENGTH,
    encoder: tuple[str, dict[str, str]] = H264,
) -> bytes:
    (width, height), out = size, io.BytesIO()
    picture = PIL.Image.open(io.BytesIO(photo)).convert("RGB")
    scene = np.asarray(picture.resize((width + 2 * length, height + length)))
    with av.open(out, "w", format="mp4") as file:
        stream = file.add_stream(encoder[0], RATE, encoder[1])
        stream.width, stream.height, stream.thread_type = width, height, "FRAME"
        for at in range(length):
            window = scene[at : at + height, 2 * at : 2 * at + width]
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(window))))
        file.mux(stream.encode())
    return out.getvalue()


def videos(photos: Sequence[bytes], folder: Path, size: tuple[int, int]) -> list[Path]:
    def write(number: int) -> Path:
        if not (path := folder / f"{number}.mp4").exists():
            path.write_bytes(pan(photos[number], size))
        return path

    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as threads:
        return list(threads.map(write, range(min(len(photos), 8))))


def steady(counts: Iterator[int], warm: float, seconds: float) -> Figures:
    timed(counts, 0)
    timed(counts, warm)
    before = cpu_by_thread()
    figures = shares(counts, seconds)
    feeding = sum(spent for name, spent in (cpu_by_thread() - before).items() if "nvdec" in name)
    rate, cores = figures["samples/s"], figures["cores"]
    part = {"of them feeding NVDEC": feeding / seconds} if feeding else {}
    return {"samples/s": rate, "CPU ms/clip": 1000 * cores / rate, "cores": cores} | part


def ours(urls: Sequence[str], device: str, seconds: float) -> Figures:
    recipe = {"crop": "random_resized", "flip": 0.5, "mean": jobs.MEAN, "std": jobs.STD}
    clips = {"frames": FRAMES, "stride": STRIDE, "clip": "random"}
    video = sl.Video("mp4", size=SIDE, dtype="float16", **clips, **recipe)
    options = {"batch_size": BATCH, "shuffle": True, "batches_per_epoch": 10**6, "device": device}
    fields = {"video": video, "label": sl.Int("cls")}
    with sl.Loader(sl.shards(urls), fields=fields, **options) as loader:
        figures = steady((len(batch["label"]) for batch in loader), max(WARM, seconds), seconds)
        return figures | {"left to the CPU": loader.stats()["left_to_pyav"]}


def random_clip(content: bytes) -> Iterator[av.VideoFrame]:
    """It seeks, and relies on the constant rate."""
    start = random.randrange(STARTS)
    with av.open(io.BytesIO(content)) as file:
        stream = file.streams.video[0]
        stream.thread_count = 1
        file.seek(int(start / RATE / stream.time_base), stream=stream)
        for frame in file.decode(stream):
            at = round(frame.time * RATE) - start
            if at >= 0 and at % STRIDE == 0:
                yield frame
            if at == (FRAMES - 1) * STRIDE:
                return


def pyav(paths: Sequence[Path], seconds: float) -> Figures:
    """Decoding alone, from memory, with a thread on each core."""
    contents, done, stop = [path.read_bytes() for path in paths], SimpleQueue(), threading.Event()

    def work() -> None:
        while not stop.is_set():
            done.put(len(list(random_clip(random.choice(contents)))) // FRAMES)

    with ThreadPoolExecutor(CORES) as threads:
        for _ in range(CORES):
            threads.submit(work)
        figures = steady(iter(done.get, None), seconds / 4, seconds)
        stop.set()
    return figures


def webdataset(urls: Sequence[str], seconds: float) -> Figures:
    """A worker on each core, which gives single clips of uint8."""
    import torch
    import webdataset as wds

    warnings.simplefilter("ignore")

    def decode(sample: dict[str, bytes]) -> tuple[Any, int]:
        frames, box, flips = [], None, random.random() < 0.5
        for frame in random_clip(sample["mp4"]):
            box = box or random_box(frame.width, frame.height)
            picture = PIL.Image.fromarray(frame.to_ndarray(format="rgb24", threads=1))
            pixels = np.asarray(picture.resize((SIDE, SIDE), PIL.Image.Resampling.BILINEAR, box))
            frames.append(pixels[:, ::-1] if flips else pixels)
        return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2), int(sample["cls"])

    shards = wds.WebDataset(list(urls), resampled=True, shardshuffle=False).map(decode)
    workers = torch.utils.data.DataLoader(
        shards, None, num_workers=CORES, prefetch_factor=8, multiprocessing_context="fork"
    )
    return steady((1 for _ in workers), seconds / 2, seconds)


def dali(urls: Sequence[str], threads: int, indexes_frames: bool, seconds: float) -> Figures:
    from nvidia.dali import Pipeline, fn, types

    with Pipeline(2 * BATCH, threads, device_id=0) as pipeline:
        indexes = [url.removesuffix(".tar") + ".idx" for url in urls]
        content, label = fn.readers.webdataset(paths=urls, index_paths=indexes, ext=["mp4", "cls"])
        start = fn.random.uniform(values=list(range(STARTS)), dtype=types.INT32)
        clip = fn.decoders.video(
            content,
            device="mixed",
            build_index=indexes_frames,
            start_frame=start,
            sequence_length=FRAMES,
            stride=STRIDE,
        )
        clip = fn.crop_mirror_normalize(
            fn.random_resized_crop(clip, size=(SIDE, SIDE)),
            dtype=types.FLOAT16,
            output_layout="FCHW",
            mean=[255 * value for value in jobs.MEAN],
            std=[255 * value for value in jobs.STD],
            mirror=fn.random.coin_flip(),
        )
        pipeline.set_outputs(clip, label.gpu())
    pipeline.build()
    return steady((len(outputs[0]) for outputs in iter(pipeline.run, None)), 0, seconds)


def main() -> None:
    parser = parser_for(__doc__, ("gpu", "cpu"))
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--no-dali", action="store_true")
    with command_line(parser, ("gpu", "cpu")) as given:
        for name in given.sizes:
            folder, seconds = given.scratch / f"video-{name}", given.seconds
            paths = videos(data.photos(given.photos), folder, SIZES[name])
            contents = [path.read_bytes() for path in paths]

            def members(n: int, contents: list[bytes] = contents) -> list[tuple[str, bytes]]:
                return [("cls", b"%d" % (n % 10)), ("mp4", contents[n % len(contents)])]

            urls = data.shards(folder, 8, 32, members)
            cases: dict[str, Case]
            if "gpu" in given.names:
                cases = {"PyAV, decoding only": partial(pyav, paths, seconds)}
                cases["streamloader"] = partial(ours, urls, "cuda", seconds)
                for setting in () if given.no_dali else DALI_SETTINGS:
                    data.dali_indexes(urls)
                    cases[f"DALI {setting}"] = partial(dali, urls, *setting, seconds)
                compare(f"Clips of {name} to the GPU", cases, given.rounds)
            if "cpu" in given.names:
                cases = {"webdataset with PyAV": partial(webdataset, urls, seconds)}
                cases["streamloader"] = partial(ours, urls, "cpu", seconds)
                compare(f"Clips of {name} on the CPU", cases, given.rounds)


if __name__ == "__main__":
    main()
