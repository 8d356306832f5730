"""A proxy on loopback that records every request, and spoils those it is told to.

with Proxy(bucket.endpoint) as proxy:
    proxy.inject(Cut(1000), times=2, when=lambda request: request.path.endswith(".tar"))
    ... Storage(endpoint_url=proxy.url) ...
    assert proxy.sent(".tar") == size
"""

import contextlib
import http.client
import http.server
import math
import random
import socket
import struct
import threading
from dataclasses import dataclass, field
from urllib.parse import urlsplit

_PIECE = 2**18


@dataclass(frozen=True)
class Cut:
    """Closes the connection after so many bytes of the body, or that share of it if a float."""

    after: int | float = 0.5


class Reset(Cut):
    """Likewise, but with a TCP reset."""


class Stall(Cut):
    """Likewise, but goes silent until the client hangs up."""


class Drip(Cut):
    """Likewise, but first goes on at 50 bytes a second until the client hangs up."""


@dataclass(frozen=True)
class Delay:
    """Waits before it answers."""

    seconds: float


@dataclass(frozen=True)
class Refuse:
    """Answers by itself, as S3 words its errors."""

    status: int = 503
    code: str = ""  # SlowDown for a 503
    headers: dict = field(default_factory=dict)
    message: str = "No."


@dataclass(frozen=True)
class Drop:
    """Hangs up without an answer."""


@dataclass
class Request:
    method: str
    path: str
    query: str
    headers: object
    status: int = 0
    sent: int = 0  # bytes of the body
    fault: object = None

    @property
    def range(self):
        """The first byte asked for and the last, which may be None; None without a range."""
        if "Range" not in self.headers:
            return None
        first, _, last = self.headers["Range"].removeprefix("bytes=").partition("-")
        return int(first), int(last) if last else None

    @property
    def is_data(self):
        """Whether it asks for an object's bytes, beyond the one that tells its size."""
        return self.method == "GET" and "list-type" not in self.query and self.range != (0, 0)


class Server:
    """Serves a handler class on a thread. The handler finds this object in `server.owner`."""

    def __init__(self, handler, tls=None):
        self._server = _Listener(("127.0.0.1", 0), handler)
        self._server.owner, self._server.clients = self, set()
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.closing = threading.Event()
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.01,))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._thread.join()
        for client in list(self._server.clients):
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
        self._server.server_close()


class _Listener(http.server.ThreadingHTTPServer):
    daemon_threads = False  # so that closing waits for them
    request_queue_size = 512

    def server_bind(self):
        """Skips the base class's look-up of the host's name."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def process_request(self, request, address):
        self.clients.add(request)
        super().process_request(request, address)

    def close_request(self, request):
        self.clients.discard(request)
        super().close_request(request)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):  # clients may hang up at any time
            super().handle()

    def noted(self):
        target = urlsplit(self.path)
        return Request(self.command, target.path, target.query, self.headers)

    def begin(self, status, headers):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, str(value))
        self.end_headers()

    def answer(self, status, headers, body=b""):
        self.begin(status, [*headers.items(), ("Content-Length", len(body))])
        if self.command != "HEAD":
            self.wfile.write(body)


class Proxy(Server):
    """Sends every request to `upstream` with its Host header unchanged, so signatures hold."""

    def __init__(self, upstream, tls=None):
        super().__init__(_Forwarder, tls)
        self.upstream = urlsplit(upstream).netloc
        self.requests = []
        self.hidden = set()  # names of headers, in lower case, that pass in neither direction
        self.chunks = True  # whether a body of hidden length is chunked, or ended by hanging up
        self._rules = []
        self._lock = threading.Lock()

    def inject(self, fault, times=1, when=lambda request: request.is_data):
        """Spoils the next `times` requests that `when` picks; all of them if `times` is None."""
        left = math.inf if times is None else times

        def rule(request):
            nonlocal left
            if left and when(request):
                left -= 1
                return fault

        self._rules.append(rule)

    def inject_at_random(self, share, faults, seed=0, when=lambda request: True):
        rng = random.Random(seed)
        self._rules.append(
            lambda request: rng.choice(faults) if when(request) and rng.random() < share else None
        )

    def heal(self):
        self._rules = []

    def data_requests(self, suffix=""):
        return [r for r in self.requests if r.is_data and r.path.endswith(suffix)]

    def sent(self, suffix=""):
        """Bytes of the objects whose names end in `suffix`."""
        return sum(request.sent for request in self.data_requests(suffix))

    def _fault_for(self, request):
        with self._lock:
            request.fault = next(filter(None, (rule(request) for rule in self._rules)), None)
            self.requests.append(request)
        return request.fault


class _Forwarder(Handler):
    def setup(self):
        super().setup()
        self.proxy = self.server.owner
        self.upstream = http.client.HTTPConnection(self.proxy.upstream, timeout=60)

    def finish(self):
        self.upstream.close()
        super().finish()

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = self.noted()
        fault = self.proxy._fault_for(request)
        if isinstance(fault, Drop):
            self.close_connection = True
        elif isinstance(fault, Refuse):
            request.status = fault.status
            code = fault.code or ("SlowDown" if fault.status == 503 else "Refused")
            xml = f"<Error><Code>{code}</Code><Message>{fault.message}</Message></Error>"
            self.answer(fault.status, fault.headers, xml.encode())
        elif not (isinstance(fault, Delay) and self.proxy.closing.wait(fault.seconds)):
            self.relay(request, body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def relay(self, request, body):
        hidden = self.proxy.hidden | {"expect", "transfer-encoding", "connection"}
        self.upstream.request(
            request.method,
            request.path + "?" * bool(request.query) + request.query,
            body or None,
            {name: value for name, value in self.headers.items() if name.lower() not in hidden},
        )
        response = self.upstream.getresponse()
        request.status = response.status
        headers = [pair for pair in response.getheaders() if pair[0].lower() not in hidden]
        chunked = request.method != "HEAD" and (response.chunked or "content-length" in hidden)
        if chunked and self.proxy.chunks:
            headers.append(("Transfer-Encoding", "chunked"))
        elif chunked:
            chunked = False
            headers.append(("Connection", "close"))
        self.begin(response.status, headers)

        fault, limit = request.fault, math.inf
        if isinstance(fault, Cut):
            share = isinstance(fault.after, float)
            limit = int(fault.after * (response.length or 0)) if share else fault.after
        while request.sent < limit and (piece := response.read(min(_PIECE, limit - request.sent))):
            # Counted first, so that the count is complete once the client has its bytes.
            request.sent += len(piece)
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece)
        while isinstance(fault, Drip) and not self.proxy.closing.wait(0.02):
            if not (piece := response.read(1)):
                break
            self.wfile.write(b"1\r\n%b\r\n" % piece if chunked else piece)
        if isinstance(fault, Cut):
            self.break_off(fault)
        elif chunked:
            self.wfile.write(b"0\r\n\r\n")

    def break_off(self, fault):
        self.close_connection = True
        if isinstance(fault, Stall):
            self.connection.recv(1)
        elif isinstance(fault, Reset):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()
