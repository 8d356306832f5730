import gc
import os
import re
import signal
import sys
import tempfile
from pathlib import Path

import hypothesis
import pytest

from rig import s3
from rig.images.devices import cuda_device, host_device
from streamloader.devices.choice import driver_version

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60
)
hypothesis.settings.load_profile("seeded")

SHARED = Path(os.environ.get("STREAMLOADER_TEST_DATA") or Path(__file__).parents[2] / "shared")

_FOREIGN = re.compile(
    r"(AWS|HF|MV2|OMPI|PALS|PMIX?|SLURM|WDS)_.*|(LOCAL_|NODE_)?(RANK|WORLD_SIZE)|.*_PROXY",
    re.IGNORECASE,
)
_frozen_modules = [0]  # how many there were at each freeze


def pytest_configure(config):
    """No test may meet the user's credentials, proxy or launcher, or reach beyond loopback."""
    for name in list(filter(_FOREIGN.fullmatch, os.environ)):
        del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_ENDPOINT_URL="http://127.0.0.1:1",
        HF_ENDPOINT="http://127.0.0.1:1",
        RAY_USAGE_STATS_ENABLED="0",
    )
    # A shell's background job ignores SIGINT, and the children that tests interrupt would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if os.environ.get("REQUIRE_MINIO") and not s3.MINIO:
        raise pytest.UsageError("REQUIRE_MINIO is set, and minio is not on PATH.")


def pytest_terminal_summary(terminalreporter):
    server = "MinIO" if s3.MINIO else "moto, because minio is not on PATH"
    terminalreporter.write_line(f"The S3 server for tests is {server}.")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not driver_version():
        pytest.skip("needs an NVIDIA card")
    if item.get_closest_marker("minio") and not s3.MINIO:
        pytest.skip("needs MinIO: moto checks no signatures")


@pytest.fixture(autouse=True, scope="module")
def frozen_imports():
    """Spares each collection of garbage the million objects that the frameworks' imports leave."""
    if len(sys.modules) > _frozen_modules[-1] + 100:
        _frozen_modules.append(len(sys.modules))
        gc.collect()
        gc.freeze()


@pytest.fixture(scope="session")
def caches(tmp_path_factory):
    return tmp_path_factory.mktemp("caches")


@pytest.fixture(autouse=True)
def cache_home(caches, monkeypatch):
    folder = Path(tempfile.mkdtemp(dir=caches))
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with s3.serve(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint, s3.client(endpoint)


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """An empty bucket, which the standard AWS variables lead to."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server[0])
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3.ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3.SECRET_KEY)
    return s3.Bucket.make(*s3_server)


@pytest.fixture(params=["host", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Where kernels run: their build for this CPU, or a card."""
    with host_device() if request.param == "host" else cuda_device() as opened:
        yield opened


def _shared(name):
    if not (SHARED / name).is_dir():
        pytest.skip(f"needs real files in ../shared/{name}")
    return SHARED / name


@pytest.fixture(scope="session")
def corpus():
    return _shared("corpus")


@pytest.fixture(scope="session")
def photos():
    return sorted(_shared("photos").glob("*.JPEG"))
