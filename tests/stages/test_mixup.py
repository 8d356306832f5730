"""`sl.Mixup`, against its definition and timm's draws."""

import numpy as np
import pytest

import streamloader as sl
from rig.reading import labelled, saved
from rig.shards import encoded, picture, pictured, write_shards
from streamloader.stages import mixup

CLASSES, SIZE = 40, (12, 16)
BOTH = sl.Mixup(CLASSES, mixup=0.8, cutmix=1.0, smoothing=0.1)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("shards"), [CLASSES - 2], pictured)


def loader(paths, stages, image=(), **options):
    image = sl.Image("jpg", **{"size": SIZE, "dtype": "float32", "mean": 0.5} | dict(image))
    fields = {"image": image, "label": sl.Int("cls")}
    return labelled(paths, **{"fields": fields, "stages": stages, "batch_size": 3} | options)


def read(paths, stages, image=(), **options):
    with loader(paths, stages, image, **options) as batches:
        return [(host(batch["image"]), host(batch["label"])) for batch in batches]


def host(column):
    column = column.float().cpu() if hasattr(column, "cpu") else column
    return np.asarray(column.get() if hasattr(column, "get") else column)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_images_are_mixed_in_the_shares_that_the_labels_state(paths, layout):
    kinds = set()
    before, after = (read(paths, stages, {"layout": layout}) for stages in ([], [BOTH]))
    for (own, labels), (images, targets) in zip(before, after, strict=True):
        share = (targets[0, labels[0]] - 0.1 / CLASSES) / 0.9
        hot = np.eye(CLASSES)[labels]
        expected = 0.9 * (share * hot + (1 - share) * np.roll(hot, 1, 0)) + 0.1 / CLASSES
        assert targets.dtype == np.float32 and np.allclose(targets, expected, atol=1e-6)
        other = np.roll(own, 1, 0)
        if np.allclose(images, share * own + (1 - share) * other, atol=1e-5):
            kinds.add("mixup")
            continue
        box = (images != own).any((0, layout.index("C")))
        assert box.mean() == pytest.approx(1 - share, abs=1e-5)
        assert (images == np.where(np.expand_dims(box, (0, layout.index("C"))), other, own)).all()
        kinds.add("cutmix")
    assert kinds == {"mixup", "cutmix"}


def distance(first, second):
    """Kolmogorov and Smirnov's."""
    at = np.linspace(0.001, 0.999, 200)[:, None]
    return np.abs((np.array(first) <= at).mean(1) - (np.array(second) <= at).mean(1)).max()


@pytest.mark.parametrize("alpha", [0.01, 0.2, 0.8, 8])
def test_the_share_is_beta_distributed(alpha):
    shares = [mixup.draw(sl.Mixup(2, mixup=alpha), seed, 8, 8)[0] for seed in range(4000)]
    assert distance(shares, np.random.default_rng(0).beta(alpha, alpha, 40000)) < 0.03


def test_the_draws_are_timms():
    timm = pytest.importorskip("timm.data.mixup")
    theirs, stage = timm.Mixup(0.8, 1.0, prob=0.9, switch_prob=0.3), {"p": 0.9, "switch": 0.3}
    np.random.seed(0)
    expected = []
    for _ in range(8000):
        share, cuts = theirs._params_per_batch()
        expected.append(timm.cutmix_bbox_and_lam((224, 160), share)[1] if cuts else share)
    stage = sl.Mixup(2, mixup=0.8, cutmix=1.0, **stage)
    assert distance([mixup.draw(stage, n, 224, 160)[0] for n in range(8000)], expected) < 0.03


def test_it_resumes_and_survives_json(paths):
    whole = read(paths, [BOTH], shuffle=True, repeats=2)
    with loader(paths, [BOTH], shuffle=True, repeats=2) as first:
        next(iter(first))
        state, text = saved(first), first.to_json()
    with sl.Loader.from_json(text) as second:
        second.load_state_dict(state)
        for batch, (images, targets) in zip(second, whole[1:], strict=True):
            assert (batch["image"] == images).all() and (batch["label"] == targets).all()


def test_it_takes_the_labels_that_an_earlier_stage_left(paths):
    def soft(batch):
        return batch | {"label": np.eye(CLASSES)[batch["label"] + 1]}

    def shift(batch):
        batch["label"] += 1
        return batch

    first, second = (read(paths, [sl.OnDevice(fn), BOTH]) for fn in (soft, shift))
    for (_, one), (_, other) in zip(first, second, strict=True):
        assert np.allclose(one, other) and one[:, 0].max() == np.float32(0.1 / CLASSES)


def test_what_cannot_be_mixed_is_refused(paths):
    with pytest.raises(ValueError, match="needs floats"):
        loader(paths, [BOTH], {"dtype": "uint8", "mean": None})
    with pytest.raises(ValueError, match=r"no sl\.Image with a size"):
        loader(paths, [BOTH], {"size": None})
    with pytest.raises(ValueError, match="label"):
        loader(paths, [sl.Mixup(3, label="cls")])
    with pytest.raises(ValueError, match="smoothing must be from 0 to 1"):
        sl.Mixup(3, smoothing=2)
    with pytest.raises(ValueError, match="classes=3, and a sample's label is 3"):
        read(paths, [sl.Mixup(3)])
    image = sl.Image("jpg", size=8, dtype="float32")
    with pytest.raises(ValueError, match="no field of class numbers"):
        loader(paths, [BOTH], fields={"image": image, "label": sl.Text("cls")})
    with pytest.raises(ValueError, match="cannot follow a Mixup"):
        loader(paths, [BOTH], fields={"image": image, "mask": sl.Mask("png", like="image")})


def test_clips_are_mixed_only_if_they_are_of_one_length(tmp_path):
    def members(n):
        frames = [(f"{n}.{k}.jpg", encoded(picture(n, 9, 9))) for k in range(2 + n)]
        return [*frames, (f"{n}.cls", b"%d" % n)]

    def clips(count):
        image = sl.Images("*.jpg", count=count, keep="spaced", size=8, dtype="float32")
        return read(paths, [BOTH], fields={"image": image, "label": sl.Int("cls")})

    paths = write_shards(tmp_path, [3], members)
    assert clips(2)[0][0].shape == (3, 2, 3, 8, 8)
    with pytest.raises(ValueError, match="from 2 to 3 of 'image'"):
        clips(3)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "output", "layout"),
    [("float32", "cupy", "NCHW"), ("float16", "numpy", "NHWC"), ("bfloat16", "torch", "NCHW")],
)
@pytest.mark.parametrize("before", [[], [sl.OnDevice(dict)]])
def test_the_gpu_gives_the_cpus_values(paths, dtype, output, layout, before):
    image, stages = {"dtype": dtype, "layout": layout}, [*before, BOTH]
    expected = read(paths, stages, image, output="numpy" if output == "cupy" else output)
    batches = read(paths, stages, image, output=output, device="cuda")
    for (images, targets), (same_images, same_targets) in zip(batches, expected, strict=True):
        assert (images == same_images).all() and (targets == same_targets).all()
