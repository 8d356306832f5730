"""The error for each of S3's refusals: its own words, and what to do about them."""

import html
import re
from typing import Any

from streamloader.storage.errors import ForbiddenError, MissingError, StorageError
from streamloader.storage.http.responses import Response
from streamloader.storage.redaction import scrubbed

from .names import in_directory_bucket

STALE_CREDENTIALS = frozenset(
    {"ExpiredToken", "InvalidToken", "InvalidTokenId", "TokenRefreshRequired"}
    | {"InvalidAccessKeyId", "SignatureDoesNotMatch"}
)

_MESSAGE = re.compile(r"<Message>([^<]*)")
_LONGEST_MESSAGE = 600
# Found in the code and the message. None is a ForbiddenError, which may pass for a missing file.
_CAUSES = {
    "RequestTimeTooSkewed|Request has expired|not yet valid|not valid yet": (
        "Set this machine's clock, which is too far from S3's."
    ),
    "|".join(sorted(STALE_CREDENTIALS)): "Check or renew the credentials.",
    "InvalidObjectState": (
        "Its storage class is an archive, such as Glacier. Restore it first, with "
        "`aws s3api restore-object`."
    ),
    r"\bkms:|\bKMS\b": (
        "Its KMS key must be enabled, and the credentials need kms:Decrypt on it, and "
        "kms:GenerateDataKey to write."
    ),
    "stored using a form of Server Side Encryption": (
        "A key of your own (SSE-C) cannot be sent. Copy the data under a key that S3 or KMS keeps."
    ),
}


def from_botocore(error: Any) -> Response:
    """The refusal behind a `ClientError`."""
    about, said = error.response["ResponseMetadata"], error.response["Error"]
    body = "".join(
        f"<{name}>{html.escape(said.get(name) or '')}</{name}>"
        for name in ("Code", "Message", "Region")
    )
    return Response(about["HTTPStatusCode"], about["HTTPHeaders"], body)


def error(url: str, refusal: Response, anonymous: bool, writing: bool) -> StorageError:
    status, code = refusal.status, refusal.element("Code")
    said = f"{status} {code}" if code and not code.isdecimal() else str(status)
    if status == 404:
        return MissingError(f"{url} does not exist ({said}). Check the name and endpoint.")
    if found := _MESSAGE.search(refusal.body):
        message = " ".join(scrubbed(html.unescape(found[1]), url).split())[:_LONGEST_MESSAGE]
        said += f": {message.rstrip('.')}" if message else ""
    problem = f"{url} {'cannot be written' if writing else 'is refused'} ({said})."
    for signs, advice in _CAUSES.items():
        if re.search(signs, said):
            return StorageError(f"{problem} {advice}")
    if status not in (401, 403):
        return StorageError(f"{problem} Check the endpoint and the region.")
    if anonymous:
        advice = "It is not public: drop anonymous=True and give credentials."
    elif in_directory_bucket(url):
        advice = "Check the name, and that the credentials have s3express:CreateSession."
    elif writing:
        advice = (
            "It needs credentials with s3:PutObject, and with s3:DeleteObject to overwrite shards."
        )
    else:
        advice = (
            "Check the name, and that the credentials may read it (s3:GetObject, and "
            "s3:ListBucket for folders and globs). A requester-pays bucket needs "
            "Storage(requester_pays=True)."
        )
    return ForbiddenError(f"{problem} {advice}")
