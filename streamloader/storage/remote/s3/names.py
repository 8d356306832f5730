"""What the name of a bucket or object says."""

import re

# A directory bucket's name holds its zone, such as apne1-az4 in ap-northeast-1.
_ZONE = re.compile(r"--([a-z]{2})([nsewc]{1,2})(\d)-[a-z\d-]*az\d+--xa?-s3$")
_DIRECTIONS = {"n": "north", "s": "south", "e": "east", "w": "west", "c": "central"}


def split(url: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


def in_directory_bucket(url: str) -> bool:
    """Whether it is in S3 Express, which signs, lists and checks uploads in ways of its own."""
    return split(url)[0].endswith(("--x-s3", "--xa-s3"))


def named_region(bucket: str) -> str | None:
    """A directory bucket's region. No other region's endpoint would redirect to it."""
    zone = _ZONE.search(bucket)
    return zone and f"{zone[1]}-{''.join(_DIRECTIONS[way] for way in zone[2])}-{zone[3]}"
