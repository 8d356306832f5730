"""Sets obstore up for each bucket, with the address and credentials that botocore has found."""

import asyncio
import math
import os
import re
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
from obstore.store import S3Store

from streamloader.runtime.tasks import on_thread
from streamloader.storage.http.attempts import BackendTarget
from streamloader.storage.http.backends.connection_threads import ConnectionThreads
from streamloader.storage.http.backends.obstore import (
    FAILURES,
    AwaitedBucket,
    BlockingBucket,
    Bucket,
)
from streamloader.storage.http.backends.side_loops import SideLoops
from streamloader.storage.http.client import HttpClient, Route

from .clients import Clients
from .names import split

_LARGE_BLOCK = 31 * 2**20  # glibc overlooks those of 32 MiB
_LOOPS = 4  # each copies what it has received
_UNFIT_KEY = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")  # obstore refuses or rewrites these

_PROCESS = os.getpid()  # a forked child lacks obstore's threads, and would wait for them for ever


class ObstoreBuckets:
    """Keeps a backend for each bucket, made anew whenever its credentials may have changed."""

    def __init__(self, clients: Clients, http: HttpClient) -> None:
        self._clients, self._http, self._settings = clients, http, http.settings
        self._buckets: dict[str, tuple[Bucket | None, float]] = {}
        self._making = asyncio.Lock()
        self._loops, self._threads = SideLoops(_LOOPS), ConnectionThreads()
        # glibc keeps freed memory up to twice the largest block that it has seen freed. Otherwise
        # it hands obstore's buffers back to the kernel, and a third of their pages fault anew.
        np.empty(_LARGE_BLOCK, np.uint8)

    async def choose(self, route: Route) -> BackendTarget | None:
        """The `BackendChooser` of objects that obstore can fetch."""
        name, key = split(route.url)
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
        """Ends the threads, once no attempt is left. Connections close a moment later."""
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

    async def _make(self, bucket: str, may_block: bool) -> Bucket | None:
        """Makes a backend. Its address and region come from a link that botocore signs."""
        if os.getpid() != _PROCESS:
            return None
        url = f"s3://{bucket}/key"
        signed, keys = await self._clients.sign(url), await self._clients.credentials(url)
        link, signature = signed.url, signed.headers.get("Authorization")
        scope = (signature or "//us-east-1/s3/aws4_request").partition(",")[0].split("/")
        if scope[-2:] != ["s3", "aws4_request"]:
            return None
        timeout, has_tls = self._settings.timeout, link.scheme == "https"
        blocks, timing = may_block and not has_tls, self._http.timing
        options: Any = {
            "allow_http": True,
            "connect_timeout": timedelta(seconds=self._http.connect_timeout),
            "read_timeout": timedelta(seconds=timeout),
            "timeout": timedelta(seconds=timing.obstore_call_limit)
            if blocks
            else timedelta(days=1),
        }
        if proxy := self._http.proxy(link.scheme, f"{link.host}:{link.port}"):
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
        except FAILURES:
            return None
        if blocks:
            return BlockingBucket(store, timing, self._threads)
        return AwaitedBucket(store, timing, self._loops)
