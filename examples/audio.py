"""Random one-second crops of sound files, decoded by soundfile.

python examples/audio.py 'speech-{000..099}.tar'    # members: .flac, .wav or .ogg, and .txt
"""

import io
import sys
from typing import Any

import numpy as np
import soundfile

import streamloader as sl

RATE = 16_000


def crop(sample: dict[str, Any], seed: int) -> dict[str, Any]:
    try:
        wave, rate = soundfile.read(io.BytesIO(sample["audio"]), dtype="float32", always_2d=True)
    except soundfile.SoundFileError as error:
        raise sl.DataError(f"its sound cannot be decoded ({error})") from error
    if rate != RATE:
        raise sl.DataError(f"its sound has {rate} Hz, not {RATE}")
    start = np.random.default_rng(seed).integers(max(len(wave) - RATE, 0) + 1)
    mono = wave[start : start + RATE].mean(axis=1)
    return sample | {"audio": np.pad(mono, (0, RATE - len(mono))), "length": len(mono)}


def loader(*urls: str) -> sl.Loader:
    return sl.Loader(
        sl.shards(urls),
        fields={"audio": sl.Bytes("flac;wav;ogg"), "text": sl.Text("txt")},
        stages=[sl.Map(crop, workers=4)],  # threads will do, since libsndfile releases the GIL
        batch_size=8,
        shuffle=True,
        on_error="skip",
    )


if __name__ == "__main__":
    with loader(*sys.argv[1:]) as batches:
        for batch in batches:
            print(batch["audio"].shape, batch["length"], batch["text"][0])
