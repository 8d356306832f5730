"""Fetches S3 ranges with obstore, which receives and decrypts bytes without the GIL.

It gets one try at each range. It tells too little of a failure to act on, so a range that fails
goes to aiohttp, where faults are diagnosed, repaired and resumed.
"""

import abc
import asyncio
import math
import os
import re
import threading
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from streamloader.runtime.tasks import on_thread
from streamloader.storage.errors import StorageError
from streamloader.storage.http.client import CONNECT_SECONDS, HttpClient, proxy_for
from streamloader.storage.http.http_file import HttpFile
from streamloader.storage.http.responses import Response, check_version
from streamloader.storage.http.scheduler import BackendTarget, RangeAttempt
from streamloader.storage.remote.s3.clients import Clients, split

from .connection_threads import ConnectionThreads
from .side_loops import SideLoops

_LARGE_BLOCK = 31 * 2**20  # glibc overlooks those of 32 MiB
_BLOCKING_SECONDS = 1.5
_LOOPS = 4  # each copies what it has received
_MAX_FAILURES = 16  # in a row; then it is disabled, as something may stand in its way alone
_DISABLED_SECONDS = 5.0  # between single tries, until one succeeds
_FAILURES = (BaseError, OSError, ValueError)
_STATUS = re.compile(r"status code: (\d{3})")
_UNFIT_KEY = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")  # obstore refuses or rewrites these

_PROCESS = os.getpid()  # a forked child lacks obstore's threads, and would wait for them for ever


class _Bucket(abc.ABC):
    """A backend for attempts, and each of its connections too. It knows a file by its key."""

    def __init__(self, store: S3Store) -> None:
        self.store: Any = store
        self.is_too_slow = False
        self._failures = 0
        self._disabled_until = 0.0

    @property
    def is_disabled(self) -> bool:
        has_failed = self._failures >= _MAX_FAILURES and time.monotonic() < self._disabled_until
        return has_failed or self.is_too_slow

    async def connect(self) -> "_Bucket":
        return self

    @abc.abstractmethod
    async def serve(self, attempts: Iterator[RangeAttempt]) -> None: ...

    def _begin(self, attempt: RangeAttempt) -> Any:
        """The options of its request, or None if there is to be none."""
        if self.is_disabled:
            return None
        attempt.is_sent, self._disabled_until = True, time.monotonic() + _DISABLED_SECONDS
        start = attempt.wanted.offset
        return {"range": (start, start + len(attempt.wanted.destination))}

    def _copy_in(self, attempt: RangeAttempt, meta: Any, content: memoryview) -> None:
        file, room = attempt.wanted.file, attempt.wanted.destination
        file.route.server.answered = True
        try:
            check_version(file, meta["size"], {"etag": tag} if (tag := meta["e_tag"]) else {})
        except StorageError as error:
            attempt.error = error.with_traceback(None)  # or it would hold the attempt in a cycle
            return
        if len(content) != len(room):
            return self._failed(attempt, "")
        np.copyto(np.asarray(room), np.asarray(content))  # which lets go of the GIL
        attempt.set_filled(len(room))
        self._failures = 0

    def _failed(self, attempt: RangeAttempt, message: str) -> None:
        if status := _STATUS.search(message):
            attempt.wanted.file.route.server.answered = True
            attempt.error = Response(int(status[1]), {}).retryable()
        if attempt.error is None:
            attempt.retry_at_once = True
            self._failures += 1


class _Awaited(_Bucket):
    """For slow links, and for TLS, where a blocking call would wake for each record of 16 KiB."""

    def __init__(self, store: S3Store, loops: SideLoops) -> None:
        super().__init__(store)
        self._loops = loops

    async def serve(self, attempts: Iterator[RangeAttempt]) -> None:
        await self._loops.run(lambda: self._work(attempts))

    async def _work(self, attempts: Iterator[RangeAttempt]) -> None:
        for attempt in attempts:
            try:
                if options := self._begin(attempt):
                    result = await obstore.get_async(self.store, attempt.request, options=options)
                    self._copy_in(attempt, result.meta, memoryview(await result.bytes_async()))
            except _FAILURES as error:
                self._failed(attempt, str(error))
            finally:
                # A cancelled call's frame can outlive the loader, and would keep connections open.
                result = None  # type: ignore[assignment]


class _Blocking(_Bucket):
    """For plain HTTP, where it is faster. A call cannot be interrupted, so it has a time limit.

    Once a range has run into that, awaited calls take over until the credentials are next renewed.
    """

    def __init__(self, store: S3Store, threads: ConnectionThreads) -> None:
        super().__init__(store)
        self._threads = threads

    async def serve(self, attempts: Iterator[RangeAttempt]) -> None:
        stop = threading.Event()
        await self._threads.run(lambda: self._work(attempts, stop), stop.set)

    def _work(self, attempts: Iterator[RangeAttempt], stop: threading.Event) -> None:
        for attempt in attempts:
            try:
                if options := self._begin(attempt):
                    result = obstore.get(self.store, attempt.request, options=options)
                    self._copy_in(attempt, result.meta, memoryview(result.bytes()))
            except _FAILURES as error:
                self._failed(attempt, str(error))
                self.is_too_slow |= time.monotonic() - attempt.began >= _BLOCKING_SECONDS
            if stop.is_set():
                return


class ObstoreRanges:
    def __init__(self, clients: Clients, client: HttpClient) -> None:
        self._clients, self._settings = clients, client.settings
        self._buckets: dict[str, tuple[_Bucket | None, float]] = {}
        self._making = asyncio.Lock()
        self._loops, self._threads = SideLoops(_LOOPS), ConnectionThreads()
        # glibc keeps freed memory up to twice the largest block that it has seen freed. Otherwise
        # it hands obstore's buffers back to the kernel, and a third of their pages fault anew.
        np.empty(_LARGE_BLOCK, np.uint8)

    async def target(self, file: HttpFile) -> BackendTarget | None:
        name, key = split(file.url)
        if _UNFIT_KEY.search(key):
            return None
        if self._lacks(name):
            async with self._making:
                if self._lacks(name):
                    now, may_block = time.monotonic(), not self._is_too_slow(name)
                    self._buckets[name] = await self._make(name, may_block), now
        bucket = self._buckets[name][0]
        return None if bucket is None or bucket.is_disabled else BackendTarget(bucket, key)

    def close(self) -> None:
        """Once the attempts have ended. Connections close with their stores, a moment later."""
        self._loops.close()
        self._threads.close()
        while self._buckets:
            if bucket := self._buckets.popitem()[1][0]:
                bucket.store = None  # an error's frames may keep the bucket

    def _lacks(self, name: str) -> bool:
        _, made_at = self._buckets.get(name, (None, -math.inf))
        return self._clients.outdated(made_at) or self._is_too_slow(name)

    def _is_too_slow(self, name: str) -> bool:
        bucket, _ = self._buckets.get(name, (None, 0.0))
        return bucket is not None and bucket.is_too_slow

    async def _make(self, bucket: str, may_block: bool) -> _Bucket | None:
        """Takes the address and region from a link that botocore signs, so that both agree."""
        if os.getpid() != _PROCESS:
            return None
        url = f"s3://{bucket}/key"
        link, keys = (await self._clients.sign(url)).url, await self._clients.credentials(url)
        scope = link.query.get("X-Amz-Credential", "//us-east-1/s3/aws4_request").split("/")
        if scope[-2:] != ["s3", "aws4_request"]:
            return None
        timeout, has_tls = self._settings.timeout, link.scheme == "https"
        blocks = may_block and not has_tls
        options: Any = {
            "allow_http": True,
            "connect_timeout": timedelta(seconds=min(timeout, CONNECT_SECONDS)),
            "read_timeout": timedelta(seconds=timeout),
            "timeout": timedelta(seconds=_BLOCKING_SECONDS) if blocks else timedelta(days=1),
        }
        if proxy := proxy_for(link.scheme, f"{link.host}:{link.port}"):
            options["proxy_url"] = proxy
        config: Any = {
            # Under its plainer name, the setting would lose to AWS_ENDPOINT_URL_S3.
            "aws_endpoint_url_s3": str(link.with_query(None)).removesuffix("/key"),
            "virtual_hosted_style_request": True,  # here: the endpoint includes the bucket
            "region": scope[-3],
            "request_payer": self._settings.requester_pays,
            "skip_signature": keys is None,
        }

        def credentials() -> Any:
            return {
                "access_key_id": keys.access_key,
                "secret_access_key": keys.secret_key,
                "token": keys.token,
                "expires_at": None,
            }

        def make() -> S3Store:
            if self._clients.ca_bundle and has_tls:
                options["root_certificate"] = Path(self._clients.ca_bundle).read_bytes()
            return S3Store(
                bucket,
                config=config,
                client_options=options,
                retry_config={"max_retries": 0},
                credential_provider=credentials if keys else None,
            )

        try:
            store = await on_thread(make)
        except _FAILURES:
            return None
        return _Blocking(store, self._threads) if blocks else _Awaited(store, self._loops)
