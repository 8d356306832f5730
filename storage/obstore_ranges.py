"""Fetches S3 ranges with obstore, which receives and decrypts bytes without the GIL.

It gets one try at each range. It tells too little of a failure to act on, so a range that fails
goes to aiohttp, where faults are diagnosed, repaired and resumed.

Its blocking calls would cost less over plain HTTP, but cannot be cancelled, and over TLS they wake
their thread for each record of 16 KiB.
"""

import asyncio
import os
import re
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from .answers import Answer, check_version
from .errands import Errand, Lead
from .errors import StorageError
from .http_file import HttpFile
from .s3_clients import Clients, split
from .side_loops import SideLoops
from .transport import CONNECT_SECONDS, Transport, proxy_for

_LARGE_BLOCK = 31 * 2**20  # glibc overlooks those of 32 MiB
_LOOPS = 4  # each copies what it has received
_MAX_FAILURES = 16  # in a row; then it rests, as something may stand in its way alone
_REST_SECONDS = 5.0  # between single tries, until one succeeds
_STATUS = re.compile(r"status code: (\d{3})")
_UNFIT_KEY = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")  # obstore refuses or rewrites these

_PROCESS = os.getpid()  # a forked child lacks obstore's threads, and would wait for them for ever


class _Bucket:
    """A way for errands, and each of its couriers too. It knows a file by its key."""

    def __init__(self, store: S3Store, loops: SideLoops) -> None:
        self.store: S3Store | None = store
        self._loops = loops
        self._failures = 0
        self._rest_until = 0.0

    @property
    def rests(self) -> bool:
        return self._failures >= _MAX_FAILURES and time.monotonic() < self._rest_until

    async def courier(self) -> "_Bucket":
        return self

    async def serve(self, errands: Iterator[Errand]) -> None:
        await self._loops.run(lambda: self._work(errands))

    async def _work(self, errands: Iterator[Errand]) -> None:
        for errand in errands:
            if not self.rests:
                self._rest_until = time.monotonic() + _REST_SECONDS
                try:
                    await self._try(errand)
                except StorageError as error:
                    errand.error = error.with_traceback(None)  # or it would be in a cycle
                self._failures = self._failures + 1 if errand.is_spoilt else 0

    async def _try(self, errand: Errand) -> None:
        file, start, room = errand.wanted.file, errand.wanted.offset, errand.wanted.destination
        assert self.store is not None
        errand.is_sent, span = True, (start, start + len(room))
        try:
            result = await obstore.get_async(self.store, errand.target, options={"range": span})
            meta = result.meta
            content = memoryview(await result.bytes_async())
        except (BaseError, OSError, ValueError) as error:
            if status := _STATUS.search(str(error)):
                file.route.server.answered = True
                errand.error = Answer(int(status[1]), {}).setback()
            errand.is_spoilt = errand.error is None
            return
        finally:
            # A cancelled call's frame can outlive the loader, and would keep connections open.
            result = None  # type: ignore[assignment]
        file.route.server.answered = True
        check_version(file, meta["size"], {"etag": tag} if (tag := meta["e_tag"]) else {})
        if len(content) != len(room):
            errand.is_spoilt = True
            return
        np.copyto(np.asarray(room), np.asarray(content))  # which lets go of the GIL
        errand.reach(len(room))


class ObstoreRanges:
    def __init__(self, clients: Clients, transport: Transport) -> None:
        self._clients, self._settings = clients, transport.settings
        self._buckets: dict[str, tuple[_Bucket | None, float]] = {}
        self._making = asyncio.Lock()
        self._loops = SideLoops(_LOOPS)
        # glibc keeps freed memory up to twice the largest block that it has seen freed. Otherwise
        # it hands obstore's buffers back to the kernel, and a third of their pages fault anew.
        np.empty(_LARGE_BLOCK, np.uint8)

    async def lead(self, file: HttpFile) -> Lead | None:
        name, key = split(file.url)
        if _UNFIT_KEY.search(key):
            return None
        if self._lacks(name):
            async with self._making:
                if self._lacks(name):
                    now, store = time.monotonic(), await self._make(name)
                    self._buckets[name] = (
                        None if store is None else _Bucket(store, self._loops),
                        now,
                    )
        bucket = self._buckets[name][0]
        return None if bucket is None or bucket.rests else Lead(bucket, key)

    def close(self) -> None:
        """Once the errands have ended. Connections close with their stores, a moment later."""
        self._loops.close()
        while self._buckets:
            if bucket := self._buckets.popitem()[1][0]:
                bucket.store = None  # an error's frames may keep the bucket

    def _lacks(self, bucket: str) -> bool:
        return bucket not in self._buckets or self._clients.outdated(self._buckets[bucket][1])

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
