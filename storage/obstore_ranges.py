"""Fetches S3 ranges with obstore, whose threads receive bytes without the GIL.

It gets one try at each range. It tells too little of a failure to act on, so a range that fails
goes to aiohttp, where faults are diagnosed, repaired and resumed.
"""

import asyncio
import os
import re
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from .answers import Answer
from .http_file import HttpFile
from .http_range import HttpRange
from .s3_clients import Clients, split
from .transport import CONNECT_SECONDS, Transport, proxy_for

_ON_LOOP = 2**17  # bytes that take less time to copy than to hand to a thread
_MAX_FAILURES = 16  # in a row; then it rests, as something may stand in its way alone
_REST_SECONDS = 60.0
_STATUS = re.compile(r"status code: (\d{3})")
_UNFIT_KEY = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")  # obstore refuses or rewrites these

_PROCESS = os.getpid()  # a forked child lacks obstore's threads, and would wait for them for ever


class ObstoreRanges:
    def __init__(self, clients: Clients, transport: Transport) -> None:
        self._clients = clients
        self._settings, self._counters = transport.settings, transport.counters
        self._stores: dict[str, tuple[S3Store | None, float]] = {}
        self._making = asyncio.Lock()
        self._crew = transport.crew
        self._failures = 0
        self._rest_until = 0.0

    async def fetch(self, wanted: HttpRange) -> None:
        file, offset, destination = wanted.file, wanted.offset, wanted.destination
        bucket, key = split(file.url)
        if time.monotonic() < self._rest_until or _UNFIT_KEY.search(key):
            return
        if (store := await self._store(bucket)) is None:
            return
        self._counters.requests += 1
        try:
            span = (offset, offset + len(destination))
            result = await obstore.get_async(store, key, options={"range": span})
            meta = result.meta
            content = await result.bytes_async()
        except (BaseError, OSError, ValueError) as error:
            self._failed(str(error), file)
            return
        finally:
            # A cancelled call's frame can outlive the loader, and would keep connections open.
            store = result = None  # type: ignore[assignment]
        headers = {"content-range": f"bytes {offset}-{span[1] - 1}/{meta['size']}"}
        Answer(206, headers | ({"etag": tag} if (tag := meta["e_tag"]) else {})).check(file, False)
        if len(content) != len(destination):
            self._failed("", file)
            return
        self._failures, file.route.server.answered = 0, True
        if len(destination) <= _ON_LOOP:
            destination[:] = memoryview(content)
        else:
            # numpy lets go of the GIL while it copies.
            room, source = np.asarray(destination), np.asarray(memoryview(content))
            await self._crew.run(lambda: np.copyto(room, source))
        wanted.arrived(0, len(destination))

    def close(self) -> None:
        """Its connections close with their stores, a moment later."""
        self._stores.clear()

    def _failed(self, message: str, file: HttpFile) -> None:
        """Raises a `Setback` if the server asks for less traffic."""
        if status := _STATUS.search(message):
            file.route.server.answered = True
            if setback := Answer(int(status[1]), {}).setback():
                raise setback
        self._counters.retries += 1
        self._failures += 1
        if self._failures >= _MAX_FAILURES:
            self._failures, self._rest_until = 0, time.monotonic() + _REST_SECONDS

    async def _store(self, bucket: str) -> S3Store | None:
        if self._lacks(bucket):
            async with self._making:
                if self._lacks(bucket):
                    now = time.monotonic()
                    self._stores[bucket] = await self._make(bucket), now
        return self._stores[bucket][0]

    def _lacks(self, bucket: str) -> bool:
        return bucket not in self._stores or self._clients.outdated(self._stores[bucket][1])

    async def _make(self, bucket: str) -> S3Store | None:
        """Takes the address and region from a link that botocore signs, so that both agree."""
        if os.getpid() != _PROCESS:
            return None
        url = f"s3://{bucket}/key"
        link, keys = (await self._clients.sign(url)).url, await self._clients.credentials(url)
        scope = link.query.get("X-Amz-Credential", "//us-east-1/s3/aws4_request").split("/")
        if scope[-2:] != ["s3", "aws4_request"]:
            return None
        timeout = self._settings.timeout
        options: Any = {
            "allow_http": True,
            "connect_timeout": timedelta(seconds=min(timeout, CONNECT_SECONDS)),
            "read_timeout": timedelta(seconds=timeout),
            "timeout": timedelta(days=1),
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
            if self._clients.ca_bundle and link.scheme == "https":
                options["root_certificate"] = Path(self._clients.ca_bundle).read_bytes()
            return S3Store(
                bucket,
                config=config,
                client_options=options,
                retry_config={"max_retries": 0},
                credential_provider=credentials if keys else None,
            )

        try:
            return await asyncio.to_thread(make)
        except (BaseError, OSError, ValueError):
            return None
