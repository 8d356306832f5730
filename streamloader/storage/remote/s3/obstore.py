"""Sets obstore up for each bucket, with the address and credentials that botocore has found.

Directory buckets are left to aiohttp, since their sessions are botocore's.
"""

import asyncio
import math
import time
from pathlib import Path
from typing import Any

from obstore.store import S3Store

from streamloader.runtime.tasks import on_thread
from streamloader.storage.http.client import HttpClient, Route
from streamloader.storage.http.obstore import (
    FAILURES,
    NO_RETRIES,
    Pool,
    Target,
    client_options,
    is_usable,
    takes_path,
)

from .clients import Clients
from .names import split


class ObstoreBuckets:
    """Keeps a pool for each bucket, made anew whenever its credentials may have changed."""

    def __init__(self, clients: Clients, http: HttpClient) -> None:
        self._clients, self._http, self._settings = clients, http, http.settings
        self._buckets: dict[str, tuple[Pool | None, float]] = {}
        self._making = asyncio.Lock()

    async def choose(self, route: Route, size: int) -> Target | None:
        """The `Chooser` of objects."""
        name, key = split(route.url)
        if not (is_usable(self._http) and takes_path(key)):
            return None
        if self._lacks(name):
            async with self._making:
                if self._lacks(name):
                    now = time.monotonic()
                    self._buckets[name] = await self._make(name), now
        pool = self._buckets[name][0]
        return None if pool is None or pool.is_disabled else Target(pool, key)

    def close(self) -> None:
        while self._buckets:
            if pool := self._buckets.popitem()[1][0]:
                pool.close()  # an error's frames may keep it

    def _lacks(self, name: str) -> bool:
        _, made_at = self._buckets.get(name, (None, -math.inf))
        return self._clients.outdated(made_at)

    async def _make(self, bucket: str) -> Pool | None:
        """Makes a pool. Its address and region come from a link that botocore signs."""
        url = f"s3://{bucket}/key"
        signed, keys = await self._clients.sign(url), await self._clients.credentials(url)
        link, signature = signed.url, signed.headers.get("Authorization")
        scope = (signature or "//us-east-1/s3/aws4_request").partition(",")[0].split("/")
        if scope[-2:] != ["s3", "aws4_request"]:
            return None
        options = client_options(self._http, link)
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
                retry_config=NO_RETRIES,
                credential_provider=credentials if keys else None,
            )

        try:
            store = await on_thread(make)
        except FAILURES:
            return None
        return Pool(store, self._http.timing)
