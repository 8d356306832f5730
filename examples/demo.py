"""Reads generated shards, half from disk and half from S3, and saves a batch as a contact sheet.

make demo      # or, with the extra "demo" installed: python examples/demo.py
"""

import argparse
import asyncio
import contextlib
import logging
import os
import random
import tarfile
import tempfile
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

import boto3
import numpy as np
import PIL.Image
import PIL.ImageDraw
from moto.server import ThreadedMotoServer

import streamloader as sl

# One class for each shard, so that the contact sheet shows how well they are mixed.
SHAPES = {"triangle": 3, "square": 4, "pentagon": 5, "circle": 90}  # and their corners
TILE, ACROSS, DOWN = 160, 8, 4


def picture(shape: str, rng: random.Random) -> bytes:
    width, height = rng.randrange(320, 500), rng.randrange(280, 400)
    corners = bytes(rng.randrange(150, 256) for _ in range(2 * 2 * 3))
    image = PIL.Image.frombytes("RGB", (2, 2), corners).resize((width, height))
    circle = width // 2, height // 2, min(width, height) // 3
    colour = tuple(rng.randrange(150) for _ in range(3))
    PIL.ImageDraw.Draw(image).regular_polygon(circle, SHAPES[shape], rng.randrange(360), colour)
    image.save(jpeg := BytesIO(), "JPEG", quality=90)
    return jpeg.getvalue()


def write_shard(path: Path, shape: str, samples: int) -> None:
    rng = random.Random(shape)
    with tarfile.open(path, "w") as archive:
        for number in range(samples):
            for extension, content in (("jpg", picture(shape, rng)), ("txt", shape.encode())):
                member = tarfile.TarInfo(f"{shape}/{number:04d}.{extension}")
                member.size = len(content)
                archive.addfile(member, BytesIO(content))


@contextlib.contextmanager
def bucket_of(shards: list[Path]) -> Iterator[sl.Storage]:
    """Serves the shards as s3://demo, from this process."""
    os.environ.update(
        AWS_ACCESS_KEY_ID="demo",
        AWS_SECRET_ACCESS_KEY="demo",
        AWS_EC2_METADATA_DISABLED="true",
        no_proxy="127.0.0.1",
        NO_PROXY="127.0.0.1",
    )
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = "http://{}:{}".format(*server.get_host_and_port())
        client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1")
        client.create_bucket(Bucket="demo")
        for shard in shards:
            client.put_object(Bucket="demo", Key=shard.name, Body=shard.read_bytes())
        yield sl.Storage(endpoint_url=endpoint, region="us-east-1")
    finally:
        server.stop()


def contact_sheet(images: np.ndarray, captions: list[str]) -> PIL.Image.Image:
    width, height = TILE + 4, TILE + 24
    sheet = PIL.Image.new("RGB", (ACROSS * width, DOWN * height), "white")
    for place, (image, caption) in enumerate(zip(images[: ACROSS * DOWN], captions, strict=False)):
        left, top = place % ACROSS * width + 2, place // ACROSS * height + 2
        sheet.paste(PIL.Image.fromarray(image), (left, top))
        PIL.ImageDraw.Draw(sheet).text((left, top + TILE + 2), caption, "black", font_size=13)
    return sheet


async def read(data: sl.Dataset, storage: sl.Storage, output: Path) -> None:
    image = sl.Image(
        "jpg", size=TILE, crop="random_resized", scale=(0.5, 1), flip=0.5, layout="NHWC"
    )
    loader = sl.Loader(
        data,
        fields={"image": image, "shape": sl.Text("txt")},
        batch_size=64,
        shuffle=True,
        storage=storage,
    )
    async with loader:
        print(f"\n{loader.explain()}\n")
        batches = [batch async for batch in loader]
    stats = loader.stats()
    print(
        f"Read {stats['samples']:,} images at {stats['samples_per_second']:,.0f} images/s, "
        "start-up and this slow S3 server included."
    )

    batch = batches[0]
    images = np.empty(batch["image"].shape, np.uint8)
    sl.copy_to(batch["image"], images)  # from the GPU, if there is one
    places = ["S3" if url.startswith("s3://") else "disk" for url in batch["__url__"]]
    captions = [f"{shape}, from {at}" for shape, at in zip(batch["shape"], places, strict=True)]
    contact_sheet(images, captions).save(output)
    print(f"The first batch is in {output}.")


def main(samples: int, output: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder  # so that the indexes go when the shards do
        shards = [Path(folder, f"{shape}s.tar") for shape in SHAPES]
        print(f"Drawing {len(shards)} shards of {samples} pictures.")
        for shard, shape in zip(shards, SHAPES, strict=True):
            write_shard(shard, shape, samples)
        with bucket_of(shards[2:]) as storage:
            asyncio.run(read(sl.shards(shards[:2], "s3://demo/*.tar"), storage, output))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=256, help="in each shard")
    parser.add_argument("--output", type=Path, default=Path("contact-sheet.png"))
    main(**vars(parser.parse_args()))
