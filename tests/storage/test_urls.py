"""Names: how they expand, and what of them may be shown."""

from pathlib import Path

import pytest
from braceexpand import braceexpand
from webdataset.shardlists import expand_urls

from streamloader.storage import redaction, urls

from .reading import told_by


@pytest.mark.parametrize(
    "pattern",
    [
        "s3://b/a-{08..10}.tar::/data/{x,y{1,2}}.tar",
        "pipe:aws s3 cp s3://b/{3..1}.tar -::pipe:cat /a.tar::/b.tar",
        "https://h/get?n={0..6..3}&s=a%2F*::https://h/${SET}.tar",
    ],
)
def test_braces_and_colons_expand_as_in_webdataset(pattern, monkeypatch):
    monkeypatch.setenv("WDS_SET", "train")
    assert list(urls.expand(pattern)) == expand_urls(pattern)


@pytest.mark.parametrize(
    "url",
    [
        "http://[::1]:9000/a.tar",
        "https://h/a.tar?scope=a::b&x=[1]",
        "pipe:curl http://[::1]/a.tar",
        "pipe:rsync host::module/*.tar /dev/stdout",
    ],
)
def test_what_belongs_to_a_url_stays_in_it(url):
    assert list(urls.expand(f"{url}::{url}")) == [url, url]


def test_a_path_object_is_never_a_command():
    names = ["pipe:date #.tar", "a::pipe:date #.tar", "{pipe:date,}"]
    assert {urls.scheme(url) for url in urls.expand(map(Path, names))} == {""}


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:SECRET@h:1/a.tar?sig=SECRET#SECRET", "https://h:1/a.tar"),
        ("az://box/a.tar?sig=SECRET", "az://box/a.tar"),
        ("sftp://me:SECRET@h/a?.tar", "sftp://h/a?.tar"),
        ("s3://b/a?b=c.tar", "s3://b/a?b=c.tar"),
        ("/data/a?b=c.tar", "/data/a?b=c.tar"),
        ("pipe:aws s3 cp --no-sign-request s3://b/a.tar -", None),
        ("pipe:/bin/cat data/a.tar.gz | gzip -d", None),
        ("pipe:curl -fsSL 'https://h/a.tar?t=SECRET'", "pipe:curl -fsSL https://h/a.tar"),
        ("pipe:curl -H 'Key: SECRET' -su me:SECRET.x a.tar", "pipe:curl -H *** -su *** a.tar"),
        ("pipe:curl -HKey:SECRET --header=SECRET -ume:pw", "pipe:curl -H*** --header=*** -u***"),
        ("pipe:KEY=SECRET get --token abc hf_SECRET", "pipe:KEY=*** get --token *** ***"),
        ("pipe:curl -x me:SECRET@proxy.com a.tar", "pipe:curl -x ***@proxy.com a.tar"),
        ("pipe:get me:SECRET/x@h/a.tar SECRET@h/a.tar", "pipe:get ***@h/a.tar ***@h/a.tar"),
        ("pipe:curl http://me:SECRET/x@h/a.tar", "pipe:curl ***"),
        ("pipe:cat data/a@2x.tar http://h:80/a@2x.tar", None),
        ("pipe:sh -c 'curl -u SECRET'", "pipe:sh -c ***"),
        ("pipe:curl -u 'SECRET", "pipe:***"),
    ],
)
def test_secrets_are_neither_shown_nor_kept(url, shown):
    assert urls.redacted(url) == (shown or url)
    assert "SECRET" not in redaction.identity(url)


def test_identity_ignores_a_signature_but_no_other_query():
    same = ["", "?X-Amz-Signature=1&X-Amz-Date=2", "?Expires=1&Signature=2", "?sv=1&se=2&sig=3"]
    other = ["", "?id=1", "?id=2", "?id=1&versionId=2"]
    assert len({redaction.identity(f"https://h/a{query}") for query in same}) == 1
    assert len({redaction.identity(f"https://h/a{query}") for query in other}) == 4


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("/data/a.tar", "/data/x/y z"),
        ("s3://b/a?.tar", "s3://b/x/y z"),
        ("https://h/p/a.tar", "https://h/p/x/y%20z"),
        ("hf://datasets/o/n@v1/a.tar", "hf://datasets/o/n@v1/x/y z"),
        ("https://h/a.tar?sig=1", None),
        ("pipe:cat /a.tar", None),
    ],
)
def test_siblings(url, expected):
    assert urls.sibling(url, "x/y z") == expected


@pytest.mark.parametrize(
    "url",
    [
        *["", "pipe: ", "s3:///a", "s3://k:SECRET@b/a", "http://me:SECRET/x@h/a"],
        *["http://h/{?s=SECRET", " http://h/a?s=SECRET", "'http://h/{?s=SECRET'"],
        *["h/a.tar?X-Amz-Signature=SECRET", "me:SECRET@h/a.tar", " pipe:curl -u SECRET"],
        *[Path("https://h/a.tar?s=SECRET"), Path("https://me:SECRET@h/a.tar")],
    ],
)
def test_a_bad_name_is_refused_without_its_secret(url):
    with pytest.raises(ValueError) as caught:
        list(urls.expand(url))
    assert "SECRET" not in told_by(caught.value)


@pytest.mark.parametrize("numbers", ["{008..011}", "{8..11}", "{10..12}", "{3..1}", "{0..0}"])
@pytest.mark.parametrize(
    "form",
    [
        "/data/a-#.tar",
        "data/../x//#",
        "~/#.tar",
        "/data/#/../a.tar",
        "S3://bucket/a/#.tar",
        "s3://bucket#",
        "file:///a%2#.tar",
        "https://host/#.tar?part=1",
        "pipe:cat /data/#.tar",
    ],
)
def test_one_range_gives_what_its_names_give_one_by_one(form, numbers):
    pattern = form.replace("#", numbers)
    assert list(urls.expand(pattern)) == list(urls.expand(list(braceexpand(pattern))))
