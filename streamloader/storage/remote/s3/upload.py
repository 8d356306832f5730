"""Writes an S3 object in parts, so that a timeout or a retry concerns one part only.

Each part carries a checksum, which Object Lock requires.
"""

import asyncio
import base64
import contextlib
import hashlib
import zlib
from collections.abc import Callable
from typing import Any

from streamloader.runtime.tasks import finish_despite_cancel, map_limited, on_thread
from streamloader.storage.errors import StorageError

from .clients import Clients
from .names import in_directory_bucket, split

PART_BYTES = 2**23

_MOST_PARTS = 10_000
_PARTS_AT_ONCE = 4
_ABORT_SECONDS = 10.0


async def upload(clients: Clients, url: str, size: int, read: Callable[[int, int], bytes]) -> None:
    """Writes what `read(offset, size)` gives, which may block. It appears only once whole."""
    key, by_crc = split(url)[1], in_directory_bucket(url)

    def part(offset: int, size: int) -> dict[str, Any]:
        """A body with its checksum. Every server knows MD5, but for directory buckets."""
        body = read(offset, size)
        if by_crc:
            name, digest = "ChecksumCRC32", zlib.crc32(body).to_bytes(4)
        else:
            name, digest = "ContentMD5", hashlib.md5(body, usedforsecurity=False).digest()
        return {"Body": body, name: base64.b64encode(digest).decode()}

    if size <= PART_BYTES:
        await clients.call("put_object", url, Key=key, **await on_thread(part, 0, size))
        return
    step = max(PART_BYTES, -(-size // _MOST_PARTS))
    algorithm = {"ChecksumAlgorithm": "CRC32"} if by_crc else {}
    begun = await clients.call("create_multipart_upload", url, Key=key, **algorithm)
    about = {"Key": key, "UploadId": begun["UploadId"]}

    async def send(offset: int) -> dict[str, Any]:
        number, sent = offset // step + 1, await on_thread(part, offset, step)
        response = await clients.call("upload_part", url, PartNumber=number, **sent, **about)
        checksum = {"ChecksumCRC32": sent["ChecksumCRC32"]} if by_crc else {}
        return {"PartNumber": number, "ETag": response["ETag"], **checksum}

    async def abort() -> None:
        """Discards the parts so far, which would be billed for."""
        with contextlib.suppress(StorageError, TimeoutError):
            async with asyncio.timeout(_ABORT_SECONDS):
                await clients.call("abort_multipart_upload", url, **about)

    try:
        parts = await map_limited(send, range(0, size, step), _PARTS_AT_ONCE)
        await clients.call(
            "complete_multipart_upload", url, MultipartUpload={"Parts": parts}, **about
        )
    except BaseException:
        await finish_despite_cancel(abort())
        raise
