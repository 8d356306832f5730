import shutil
import ssl
import subprocess

import pytest

from rig.proxy import Proxy
from streamloader.storage.settings import Storage
from streamloader.storage.stores import Stores
from streamloader.storage.timing import Timing


@pytest.fixture
async def make(request, timing):
    """Makes `Stores` from settings, and closes them after the test.

    A test that uses the `transport` fixture runs on each transport, and any other on the default.
    """
    made = []
    uses_both = "transport" in request.fixturenames
    defaults = {"transport": request.getfixturevalue("transport") if uses_both else "auto"}

    def make(**settings):
        made.append(Stores(Storage(**defaults | settings), Timing(**timing)))
        return made[-1]

    yield make
    for stores in made:
        await stores.close()


@pytest.fixture
def proxy(request, bucket, monkeypatch):
    """Stands between the standard AWS variables and `bucket`."""
    tls = None
    if "link" in request.fixturenames and request.getfixturevalue("link").endswith("https"):
        tls, certificate = request.getfixturevalue("certified")
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with Proxy(bucket.endpoint, tls) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture(autouse=True)
def timing(monkeypatch):
    """Arguments of `Timing`, for every `Stores` that is made from now on, a loader's too."""
    # On a busy machine, second requests for stragglers would upset counts of requests.
    changes = {"least_hedge_after": 1000}
    monkeypatch.setattr("streamloader.storage.stores.Timing", lambda: Timing(**changes))
    return changes


@pytest.fixture
def hurry(timing):
    """Runs the schedule of retries a thousand times as fast."""
    timing["first_delay"] = Timing().first_delay / 1000
    timing["longest_delay"] = Timing().longest_delay / 1000


@pytest.fixture(params=["aiohttp-http", "aiohttp-https", "obstore-http", "obstore-https"])
def link(request):
    """A transport, and the scheme of `proxy`."""
    return request.param


@pytest.fixture
def transport(link):
    return link.partition("-")[0]


@pytest.fixture
def site(bucket, proxy):
    """The address of `bucket` as a plain web site."""
    bucket.make_public()
    return f"{proxy.url}/{bucket.name}"


@pytest.fixture
def certified(tmp_path):
    """A server's TLS context, and the file of its certificate."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    )
    output = ["-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *output], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls, certificate
