"""Each example's batch is held to the same work, done afterwards on a batch from the CPU."""

import runpy

import numpy as np
import pytest

import streamloader as sl
from rig import child
from rig.reading import epoch
from rig.shards import pictured, write_shards

from .running import EXAMPLES, needs

AS_SCRIPT = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"


def run(name, paths):
    """The example's names, its one batch, and what it prints."""
    example = runpy.run_path(str(EXAMPLES / name))
    with example["loader"](*paths) as loader:
        (batch,) = loader
    return example, batch, child.run(AS_SCRIPT, EXAMPLES / name, *paths, PYTHONWARNINGS="ignore")


def unchanged(paths, output, **options):
    image = sl.Image("jpg", size=224, crop="random_resized", flip=0.5, **options)
    fields = {"image": image, "label": sl.Int("cls")}
    (batch,) = epoch(paths, fields=fields, batch_size=256, shuffle=True, output=output)
    return batch


@pytest.mark.gpu
def test_mixup(tmp_path):
    paths = write_shards(tmp_path, [10, 10], pictured)
    example, batch, printed = run("mixup.py", paths)
    before = unchanged(paths, "numpy", mean=example["MEAN"], std=example["STD"], dtype="float32")
    (weight,) = set(batch["weight"].tolist())
    assert 0.02 < weight < 0.98, "a blend that cannot be seen proves nothing: change the seed"
    rows = [before["label"].tolist().index(label) for label in batch["other_label"].tolist()]
    assert batch["label"].tolist() == before["label"].tolist() != batch["other_label"].tolist()
    blend = weight * before["image"] + (1 - weight) * before["image"][rows]
    np.testing.assert_allclose(batch["image"].get(), blend, atol=0.01)
    assert printed.startswith("(20, 3, 224, 224) float16")


@needs("torchvision")
def test_colour_jitter(tmp_path):
    paths = write_shards(tmp_path, [10, 10], pictured)
    example, batch, printed = run("colour_jitter.py", paths)
    seeds = []
    noting = sl.OnDevice(lambda batch, seed: seeds.append(seed) or batch)
    epoch(paths, stages=[noting], batch_size=256, shuffle=True)
    before = unchanged(paths, "torch")
    levels = before["image"].numpy().copy()
    jittered = example["jitter"](before, seeds[0])["image"].numpy()
    assert np.abs(jittered.astype(int) - levels).mean() > 5

    mean, std = (np.reshape(example[name], (3, 1, 1)) for name in ("MEAN", "STD"))
    got = (batch["image"].float().cpu().numpy() * std + mean) * 255
    # torchvision's own rounding differs between devices, by a level in each of its three calls.
    assert np.abs(got - jittered).max() < 6 and np.abs(got - jittered).mean() < 0.5
    assert printed.startswith("(20, 3, 224, 224) torch.float16")
