"""Random clips of videos, decoded by PyAV in worker processes.

python examples/video.py 'videos-{000..099}.tar'    # members: .mp4, .mkv or .webm, and .cls
"""

import io
import itertools
import random
import sys
from typing import Any

import av
import numpy as np

import streamloader as sl

FRAMES, SIDE = 8, 112


def clip(sample: dict[str, Any], seed: int) -> dict[str, Any]:
    try:
        with av.open(io.BytesIO(sample["video"]), "r") as container:
            if not container.streams.video:
                raise sl.DataError("its file has no video stream")
            count = container.streams.video[0].frames  # 0 where the file does not say
            start = random.Random(seed).randint(0, max(count - FRAMES, 0))
            frames = [
                frame.to_ndarray(format="rgb24", width=SIDE, height=SIDE)
                for frame in itertools.islice(container.decode(video=0), start, start + FRAMES)
            ]
    except av.FFmpegError as error:
        raise sl.DataError(f"its video cannot be decoded ({error})") from error
    if len(frames) < FRAMES:
        raise sl.DataError(f"its video has fewer than {FRAMES} frames")
    return sample | {"video": np.stack(frames).transpose(0, 3, 1, 2)}


def loader(*urls: str) -> sl.Loader:
    return sl.Loader(
        sl.shards(urls),
        fields={"video": sl.Bytes("mp4;mkv;webm"), "label": sl.Int("cls")},
        # A decoder that crashes takes only its worker with it.
        stages=[sl.Map(clip, workers=2, processes=True)],
        batch_size=4,
        shuffle=True,
        on_error="skip",
    )


if __name__ == "__main__":
    with loader(*sys.argv[1:]) as batches:
        for batch in batches:
            print(batch["video"].shape, batch["label"])
