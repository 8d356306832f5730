"""What only a real NVDEC can show."""

import random
import threading

import numpy as np
import pytest

import streamloader as sl
from rig import videos

from .loading import as_stored, loaded
from .test_damage import spans

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("codec", "options"), [("libx264", {}), ("libx264", {"profile": "baseline"}), ("libx265", {})]
)
def test_changed_bytes_give_the_cpus_pixels_and_nearly_always_its_verdict(codec, options, tmp_path):
    good = videos.written(codec, count=12, size=(320, 176), options=options)
    rng, contents = random.Random(0), [good]
    for start, size in rng.choices([span for span in spans(good) if span[1] > 64], k=47):
        at, count = start + rng.randrange(size // 2, size - 16), rng.choice([1, 16])
        contents.append(good[:at] + rng.randbytes(count) + good[at + count :])
    field = as_stored(good, frames=12)
    cpu, gpu = (
        loaded(tmp_path, contents, field, on_error="skip", device=device)[0]
        for device in ("cpu", "cuda")
    )
    passed = cpu["__valid__"]
    assert gpu["__valid__"][passed].all()
    assert np.array_equal(cpu["video"][passed], gpu["video"][passed])
    assert gpu["__valid__"][~passed].sum() <= 1  # see docs/video.md


def test_device_memory_for_clips_of_4k_stays_within_its_share(tmp_path, monkeypatch):
    budget, runtime = 3 * 2**30, pytest.importorskip("cupy").cuda.runtime
    monkeypatch.setattr(
        "streamloader.devices.cuda._PREFETCH_SHARE", runtime.memGetInfo()[1] // budget
    )
    content = videos.written(count=16, size=(3840, 2160), options={"preset": "ultrafast"})
    field, done, free = sl.Video("mp4", frames=16, size=64), threading.Event(), []
    loaded(tmp_path, [videos.written(size=(160, 144))], field, device="cuda")

    def watch():
        while not done.wait(0.01):
            free.append(runtime.memGetInfo()[0])

    (watcher := threading.Thread(target=watch)).start()
    before = runtime.memGetInfo()[0]
    try:
        _, stats = loaded(tmp_path, [content] * 24, field, device="cuda")
    finally:
        done.set()
        watcher.join()
    assert stats["left_to_pyav"] == 0
    assert budget / 4 < before - min(free) < budget
