"""Each benchmark that needs no GPU runs, on tiny data. Its timings are not judged."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import PIL.Image
import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they read /proc")


def run(script, record, *arguments):
    command = [sys.executable, BENCHMARKS / script, "--rounds", "1", *arguments]
    environment = os.environ | {"BENCHMARK_JSON": str(record)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    tables = [json.loads(line) for line in record.read_text().splitlines()]
    assert tables and all(table["title"] in done.stdout for table in tables)
    return tables


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmarks")
    PIL.Image.effect_noise((64, 48), 50).convert("RGB").save(folder / "photo.jpg")
    return folder


@pytest.mark.parametrize(
    ("name", "needs"),
    [
        ("jpeg", "webdataset"),
        ("text", "webdataset"),
        ("s3", "webdataset minio curl"),
        ("tls", "webdataset minio curl openssl"),
        ("loops", "minio"),
        ("images", "webdataset torch"),
        ("decoding", "webdataset torch"),
        ("webp", "webdataset torch"),
        ("cold", "webdataset"),
        ("tenfold", ""),
        ("memory", "minio"),
        ("stopping", "minio"),
    ],
)
@pytest.mark.slow
def test_a_host_benchmark_runs(scratch, tmp_path, name, needs):
    for need in needs.split():
        if not (shutil.which(need) or importlib.util.find_spec(need)):
            pytest.skip(f"needs {need}")
    options = ["--photos", scratch, "--scratch", scratch, "--scale", "0.002"]
    run("host.py", tmp_path / "figures", *options, name)


@pytest.mark.slow
def test_the_audio_benchmark_runs(tmp_path):
    pytest.importorskip("torch")
    (table,) = run("audio.py", tmp_path / "figures", "--seconds", "0.1")
    assert list(table["results"]) == ["webdataset", "streamloader"]


def test_a_rank_of_thousands_makes_few_requests_beside_those_for_data(tmp_path):
    (table,) = run("plan.py", tmp_path / "figures", "requests", "--ranks", "4096")
    (counted,) = table["results"]["world_size=4096"]
    assert 0.1 < counted["for each of data"] < 0.2  # a piece is seven reads of data


@pytest.mark.slow
def test_the_plan_benchmarks_run(tmp_path):
    assert len(run("plan.py", tmp_path / "figures", "--shards", "100", "--ranks", "4")) == 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["text", "images", "link", "footers", "memory", "mixing", "gpu"])
def test_a_benchmark_of_tables_runs(scratch, tmp_path, name):
    if name in ("link", "footers") and not shutil.which("minio"):
        pytest.skip("needs minio")
    options = ["--photos", scratch, "--scratch", scratch, "--scale", "0.002", "--device", "cpu"]
    run("tables.py", tmp_path / "figures", *options, name)


@pytest.mark.slow
def test_the_benchmark_of_video_runs(scratch, tmp_path):
    pytest.importorskip("torch")
    options = ["--photos", scratch, "--scratch", scratch, "--sizes", "360p", "--seconds", "0.2"]
    run("video.py", tmp_path / "figures", *options, "cpu")
