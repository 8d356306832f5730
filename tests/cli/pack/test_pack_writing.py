"""Where packed shards go, and what is left when that goes wrong."""

import json
import signal
import threading

import pytest

from cli.running import failure, report, run, start
from rig.proxy import Delay, Drop, Proxy, Refuse
from rig.reading import epoch, valid_labels
from rig.shards import payload
from streamloader.storage.remote.s3 import upload


def numbered_files(folder, count, size=100):
    folder.mkdir(exist_ok=True)
    for number in range(count):
        (folder / f"{number:03d}.bin").write_bytes(payload(number, size))
        (folder / f"{number:03d}.cls").write_text(str(number))
    return folder


def keys(bucket):
    listed = bucket.client.list_objects_v2(Bucket=bucket.name).get("Contents", [])
    return [entry["Key"] for entry in listed]


def uploads(bucket):
    return bucket.client.list_multipart_uploads(Bucket=bucket.name).get("Uploads", [])


@pytest.fixture(params=["local", "s3", "fsspec"])
def out(request, tmp_path):
    if request.param == "fsspec":
        pytest.importorskip("fsspec")
        return f"memory://{tmp_path.name}/out"
    return request.getfixturevalue("bucket").url if request.param == "s3" else f"{tmp_path}/out"


def test_shards_are_shuffled_indexed_and_counted(tmp_path, out):
    result = report("pack", numbered_files(tmp_path / "in", 50), out, "--shard-samples", 20)
    assert result["urls"] == out + "/shard-{000000..000002}.tar"
    order = valid_labels(epoch(result["urls"]))
    assert sorted(order) == list(range(50)) != order
    assert report("inspect", out)["indexed"] == 3 and report("verify", out)["samples"] == 50


def test_the_seed_alone_decides_the_bytes(tmp_path):
    source = numbered_files(tmp_path / "in", 30, 5000)

    def packed(name, *options):
        run("pack", source, tmp_path / name, "--shard-size", "70kB", *options)
        return [path.read_bytes() for path in sorted((tmp_path / name).glob("*.tar"))]

    assert packed("a") == packed("b") != packed("c", "--seed", 1)
    sizes = json.loads((tmp_path / "a/sizes.json").read_text())
    assert sizes == {f"shard-{number:06d}.tar": 10 for number in range(3)}
    packed("d", "--no-shuffle")
    assert valid_labels(epoch(tmp_path / "d")) == list(range(30))


def test_it_overwrites_only_when_asked_and_then_leaves_no_old_shard(tmp_path, out):
    large, small = numbered_files(tmp_path / "large", 9), numbered_files(tmp_path / "small", 4)
    run("pack", large, out, "--shard-samples", 3, "--name", "train")
    run("pack", small, out, "--name", "train-more")
    assert "--overwrite" in failure("pack", small, out, "--name", "train")
    assert report("verify", out)["samples"] == 13
    run("pack", small, out, "--name", "train", "--overwrite")
    assert sorted(valid_labels(epoch(out))) == sorted([*range(4)] * 2)
    assert report("verify", out)["shards"] == report("inspect", out)["indexed"] == 2


def test_sets_in_one_folder_share_their_side_files(tmp_path):
    for name in ("train/cat/1.jpg", "train/dog/1.jpg", "val/dog/2.jpg"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(b"x")
    run("pack", tmp_path / "train", tmp_path / "out", "--name", "train")
    second = "pack", tmp_path / "val", tmp_path / "out", "--name", "val", "--overwrite"
    assert "lists other classes" in failure(*second)
    (tmp_path / "val/cat").mkdir()
    run(*second)
    sizes = json.loads((tmp_path / "out/sizes.json").read_text())
    assert sizes == {"train-000000.tar": 2, "val-000000.tar": 1}


def test_a_failed_read_leaves_no_part_of_a_shard(tmp_path, bucket):
    bucket.upload(sorted(numbered_files(tmp_path / "in", 6).iterdir()))
    with Proxy(bucket.endpoint) as proxy:
        proxy.inject(Refuse(403), None, lambda request: request.path.endswith("004.bin"))
        said = failure("pack", bucket.url, tmp_path / "out", "--endpoint-url", proxy.url)
    assert "004.bin" in said and "is partial" in said
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["sizes.json"]


def is_second_part(request):
    return "partNumber=2" in request.query


def is_completion(request):
    return request.method == "POST" and "uploadId" in request.query


def test_a_large_shard_goes_up_in_parts_that_are_retried_singly(tmp_path, bucket):
    source = numbered_files(tmp_path / "in", 5, upload.PART_BYTES // 2)
    with Proxy(bucket.endpoint) as proxy:
        proxy.inject(Drop(), 2, is_second_part)
        run("pack", source, bucket.url, "--endpoint-url", proxy.url)
    puts = [r for r in proxy.requests if r.method == "PUT" and r.path.endswith(".tar")]
    assert len(puts) == 3 + 2 and not proxy.sent(".tar")
    assert max(int(put.headers["Content-Length"]) for put in puts) == upload.PART_BYTES
    found = {b["__key__"][0]: b["bin"][0] for b in epoch(bucket.url, fields=None, batch_size=1)}
    assert found == {path.stem: path.read_bytes() for path in source.glob("*.bin")}


def test_a_refused_upload_leaves_no_part_of_a_shard(tmp_path, bucket):
    source = numbered_files(tmp_path / "in", 3, upload.PART_BYTES // 2)
    with Proxy(bucket.endpoint) as proxy:
        proxy.inject(Refuse(403), None, is_completion)
        assert "s3:PutObject" in failure("pack", source, bucket.url, "--endpoint-url", proxy.url)
    assert keys(bucket) == ["sizes.json"] and not uploads(bucket)


@pytest.fixture(params=[signal.default_int_handler, signal.SIG_IGN], ids=["terminal", "background"])
def job(request):
    """Children inherit an ignored SIGINT, as from a shell's `&`."""
    before = signal.signal(signal.SIGINT, request.param)
    yield
    signal.signal(signal.SIGINT, before)


def test_being_stopped_leaves_no_part_of_a_shard(tmp_path, bucket, monkeypatch, job):
    source = numbered_files(tmp_path / "in", 3, upload.PART_BYTES // 2)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    reached = threading.Event()
    with Proxy(bucket.endpoint) as proxy:
        proxy.inject(Delay(600), None, lambda r: is_completion(r) and not reached.set())
        with start("pack", source, bucket.url, "--endpoint-url", proxy.url) as process:
            assert reached.wait(120)
            process.send_signal(signal.SIGTERM)
            said = process.communicate()[1]
    assert (
        said.startswith(f"Stopped. The set in {bucket.url}/ is partial")
        and process.returncode == 130
    )
    assert keys(bucket) == ["sizes.json"] and uploads(bucket) == list(tmp_path.glob(".*")) == []


def test_what_a_killed_run_leaves_does_not_pass_for_whole(tmp_path, bucket):
    arguments = "pack", numbered_files(tmp_path / "in", 6), bucket.url, "--overwrite"
    run(*arguments, "--shard-samples", 6)
    reached = threading.Event()

    def is_last(request):
        return request.path.endswith("000005.tar") and not reached.set()

    with Proxy(bucket.endpoint) as proxy:
        proxy.inject(Delay(600), None, is_last)
        with start(*arguments, "--shard-samples", 1, "--endpoint-url", proxy.url) as process:
            assert reached.wait(120)
            process.kill()
    assert "shard-000005.tar is missing" in run("verify", bucket.url, status=1).stdout
    run(*arguments, "--shard-samples", 3)
    assert report("verify", bucket.url)["samples"] == 6


def test_a_store_that_only_reads_is_refused_first(tmp_path):
    assert "its store only reads" in failure("pack", tmp_path, "http://127.0.0.1:1/shards")


def test_a_bucket_that_does_not_exist_is_to_be_created(tmp_path, bucket):
    source = numbered_files(tmp_path / "in", 1)
    assert "create the bucket" in failure("pack", source, f"s3://{bucket.name}-absent/")
