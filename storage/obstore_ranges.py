"""Fetches S3 ranges with obstore, which receives and decrypts bytes without the GIL.

It gets one try at each range. It tells too little of a failure to act on, so a range that fails
goes to aiohttp, where faults are diagnosed, repaired and resumed.

Its blocking calls cost a quarter less than its asynchronous ones, but cannot be interrupted. So a
try has a short time limit. A link that is too slow for that is no load on aiohttp.
"""

import asyncio
import os
import re
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from .answers import Answer, check_version
from .errands import Errand, Lead
from .http_file import HttpFile
from .s3_clients import Clients, split
from .transport import Transport, proxy_for

TRY_SECONDS = 1.5

_MAX_FAILURES = 16  # in a row; then it rests, as something may stand in its way alone
_REST_SECONDS = 5.0  # between single tries, until one succeeds
_STATUS = re.compile(r"status code: (\d{3})")
_UNFIT_KEY = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")  # obstore refuses or rewrites these

_PROCESS = os.getpid()  # a forked child lacks obstore's threads, and would wait for them for ever


class _Bucket:
    """A way for errands. Its couriers know a file by its key."""

    def __init__(self, store: S3Store) -> None:
        self.store: S3Store | None = store
        self.failures = 0
        self.rest_until = 0.0

    @property
    def rests(self) -> bool:
        return self.failures >= _MAX_FAILURES and time.monotonic() < self.rest_until

    async def courier(self) -> "_Courier":
        return _Courier(self)


@dataclass
class _Courier:
    bucket: _Bucket
    is_interrupted: bool = False

    def fetch(self, errand: Errand) -> bool:
        bucket = self.bucket
        if bucket.store is not None and not (bucket.rests or self.is_interrupted):
            bucket.rest_until = time.monotonic() + _REST_SECONDS
            self._try(bucket.store, errand)
            bucket.failures = bucket.failures + 1 if errand.is_spoilt else 0
        return not self.is_interrupted

    def interrupt(self) -> None:
        self.is_interrupted = True

    def release(self) -> None:
        pass

    def _try(self, store: S3Store, errand: Errand) -> None:
        file, start, room = errand.wanted.file, errand.wanted.offset, errand.wanted.destination
        errand.is_sent = True
        try:
            result = obstore.get(
                store, errand.target, options={"range": (start, start + len(room))}
            )
            meta = result.meta
            content = memoryview(result.bytes())
        except (BaseError, OSError, ValueError) as error:
            if status := _STATUS.search(str(error)):
                file.route.server.answered = True
                errand.error = Answer(int(status[1]), {}).setback()
            errand.is_spoilt = errand.error is None
            return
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

    async def lead(self, file: HttpFile) -> Lead | None:
        name, key = split(file.url)
        if _UNFIT_KEY.search(key):
            return None
        if self._lacks(name):
            async with self._making:
                if self._lacks(name):
                    now, store = time.monotonic(), await self._make(name)
                    self._buckets[name] = None if store is None else _Bucket(store), now
        bucket = self._buckets[name][0]
        return None if bucket is None or bucket.rests else Lead(bucket, key)

    def close(self) -> None:
        """Its connections close with their stores, a moment later."""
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
        timeout = timedelta(seconds=min(self._settings.timeout, TRY_SECONDS))
        options: Any = {"allow_http": True, "timeout": timeout}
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
