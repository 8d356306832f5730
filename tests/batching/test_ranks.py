import os
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import streamloader as sl
from rig import child, offline
from rig.proxy import Proxy
from rig.reading import epoch, labelled, labels, valid_labels
from rig.s3 import free_port
from rig.shards import numbered, pictured, write_shards
from streamloader.fields.image import pixels


def counted(paths, counts):
    return sl.shards(paths, index=False, counts=dict(zip(paths, counts, strict=True)))


@pytest.mark.parametrize("mode", ["indexed", "shuffled", "full", "streamed", "streamed shuffled"])
@pytest.mark.parametrize("last_batch", ["partial", "drop", "pad"])
@pytest.mark.parametrize(
    ("counts", "world_size"),
    [([37], 4), ([100, 100, 37], 2), ([0, 9, 0, 0, 8], 4), ([2, 1], 5)],
)
def test_ranks_are_level_disjoint_and_cover_the_data(
    tmp_path, counts, world_size, last_batch, mode
):
    paths = write_shards(tmp_path, counts)
    data = counted(paths, counts) if "streamed" in mode else sl.shards(paths)
    shuffle = "full" if mode == "full" else "shuffled" in mode
    seen, lengths = [], set()
    for rank in range(world_size):
        options = {"shuffle": shuffle, "last_batch": last_batch}
        with labelled(data, rank=rank, world_size=world_size, **options) as loader:
            loader.set_epoch(len(mode))
            batches = list(loader)
            lengths |= {len(loader), len(batches)}
        seen += valid_labels(batches)
        for batch in batches:
            size, valid = len(batch["label"]), batch["__valid__"].sum()
            assert size == (4 if last_batch != "partial" else max(valid, 1))
            assert valid == 4 or batch is batches[-1]
    assert len(lengths) == 1 and len(set(seen)) == len(seen)
    total = sum(counts)
    assert len(seen) == (total if last_batch != "drop" else total - total % (4 * world_size))


def test_a_rank_with_nothing_left_pads_with_its_last_sample(tmp_path):
    batches = epoch(write_shards(tmp_path, [9]), rank=1, world_size=2, last_batch="pad")
    assert labels(batches) == [[5, 6, 7, 8], [8, 8, 8, 8]]


def test_drop_drops_other_samples_in_each_epoch(tmp_path):
    with labelled(write_shards(tmp_path, [20, 23]), shuffle=True, last_batch="drop") as loader:
        dropped = [frozenset(range(43)) - set(valid_labels(loader)) for _ in range(6)]
    assert {len(some) for some in dropped} == {3} and len(set(dropped)) == 6


def test_a_padded_sample_is_decoded_once(tmp_path, monkeypatch):
    decoded, render = [], pixels.render
    monkeypatch.setattr(pixels, "render", lambda *given: decoded.append(render(*given)))
    fields = {"image": sl.Image("jpg", size=8, crop="random_resized")}
    batches = epoch(write_shards(tmp_path, [5], pictured), fields=fields, last_batch="pad")
    assert len(decoded) == 5
    assert (batches[1]["image"] == batches[1]["image"][0]).all()


def test_all_ranks_together_fetch_each_byte_once(tmp_path, bucket):
    paths = write_shards(tmp_path, [128] * 6, lambda n: numbered(n, 50_000))
    fields = {"label": sl.Int("cls"), "blob": sl.Bytes("bin")}
    with Proxy(bucket.endpoint) as proxy:
        options = {"fields": fields, "storage": sl.Storage(endpoint_url=proxy.url), "shuffle": True}
        data = sl.shards(bucket.upload(paths))
        with labelled(data, **options):
            proxy.requests.clear()
        for rank in range(3):
            epoch(data, rank=rank, world_size=3, batch_size=32, **options)
        assert 768 * 50_000 < proxy.sent(".tar") <= 1.05 * sum(map(os.path.getsize, paths))


def test_ranks_are_found_at_first_use(tmp_path, monkeypatch):
    loader = labelled(write_shards(tmp_path, [8]))
    loader.set_epoch(0)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with loader:
        assert labels(loader) == [[4, 5, 6, 7]]


@pytest.mark.parametrize("started", ["no", "yes"])
def test_a_dataloader_worker_is_refused(tmp_path, started):
    pytest.importorskip("torch")
    said = child.run(
        """
        import sys, warnings, torch.utils.data as data
        from rig.reading import labelled
        warnings.simplefilter("ignore")
        loader = labelled(sys.argv[1])
        sys.argv[2] == "yes" and len(loader)
        class Wrapped(data.IterableDataset):
            def __iter__(self):
                return iter(loader)
        try:
            list(data.DataLoader(Wrapped(), None, num_workers=1, multiprocessing_context="fork"))
        except RuntimeError as error:
            print(error)
        print(len(list(data.DataLoader(Wrapped(), batch_size=None))))
        """,
        write_shards(tmp_path, [8])[0],
        started,
    )
    assert "cannot run in a DataLoader's worker" in said and said.endswith("2\n")


def test_torchrun_killed_on_three_ranks_resumes_on_two(tmp_path):
    pytest.importorskip("torch")
    write_shards(tmp_path / "data", [100, 100, 37])

    def torchrun(processes, kill_at):
        command = [
            *offline.python(),
            "-m",
            "torch.distributed.run",
            f"--nproc-per-node={processes}",
        ]
        command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        command += [Path(__file__).with_name("all_reduce_trainer.py"), tmp_path, str(kill_at)]
        return subprocess.run(
            command, env=child.environment(GLOO_SOCKET_IFNAME="lo"), capture_output=True, text=True
        )

    killed = torchrun(3, kill_at=7)
    assert killed.returncode != 0 and signal.SIGKILL.name in killed.stderr
    before = (tmp_path / "seen").read_text().split()
    assert len(before) == 7 * 3 * 5
    resumed = torchrun(2, kill_at=-1)
    assert resumed.returncode == 0, resumed.stderr
    assert Counter(map(int, (tmp_path / "seen").read_text().split())) == Counter(range(237))
