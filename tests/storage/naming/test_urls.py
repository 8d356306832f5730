"""Names: how they expand, and what of them may be shown."""

import contextlib
import itertools
import re
from pathlib import Path

import pytest
from braceexpand import braceexpand
from hypothesis import given
from hypothesis import strategies as st
from webdataset.gopen import gopen
from webdataset.shardlists import expand_urls

from rig import child
from storage.reading import told_by
from streamloader.storage import redaction, urls
from streamloader.storage.naming import braces, globs
from streamloader.storage.settings import Storage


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
        ("abfss://box@account/a.tar?sig=SECRET", "abfss://box@account/a.tar"),
        ("abfss://me:SECRET@account/a.tar", "abfss://account/a.tar"),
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
    assert redaction.masked(url) == (shown or url)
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


@given(st.lists(st.sampled_from([*"{{}},,\\a", "..", "1", "03", "-2", "B", "{1..3}"]), max_size=12))
def test_a_pattern_is_measured_as_braceexpand_expands_it(pieces):
    pattern = "".join(pieces)
    with contextlib.suppress(braces.BadBraces):
        size = braces.size_of(pattern)
        if size.names < 10_000:
            names = list(braceexpand(pattern))
            assert size.names == len(names) and size.longest >= max(map(len, names))


def test_too_many_urls_are_refused_before_any_is_made():
    said = child.run(
        """
        import resource, streamloader as sl
        from pathlib import Path
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + 100 * 2**20,) * 2)
        circle = []
        circle.append(circle)
        for urls in [
            "/a-{0000000000..9999999999}.tar",
            Path("{1..9999}/{1..9999}.tar"),
            "{a,b}" * 5000,
            ["s3://b/{1..4000000}.tar"] * 2,
            "https://h/{1..999999}.tar?" + "x" * 2000,
            "/{1.." + "9" * 5000 + "}",
            "{a," * 3000 + "}" * 3000,
            circle,
        ]:
            try:
                sl.shards(urls)
            except ValueError as error:
                print(error)
        """
    ).splitlines()
    words = [*["over 5,000,000 URLs"] * 4, "over 1 GiB", "100 digits", *["over 32 deep"] * 2]
    assert all(w in line and len(line) < 400 for w, line in zip(words, said, strict=True))


def test_an_endless_list_is_refused(monkeypatch):
    monkeypatch.setattr(urls, "MAX_URLS", 100)
    with pytest.raises(ValueError, match="over 100 URLs"):
        list(urls.expand(itertools.repeat("a.tar")))


@pytest.mark.parametrize(
    "spelling",
    [
        *["file:#/a b.tar", "file:a b.tar", "file://#/a%20b.tar", "file://localhost#/a b.tar"],
        *["file://node7#/a b.tar", "FILE:#/a b.tar", r"a\ b.tar", "${OUTER}.tar"],
        *["http://127.0.0.1:9/old/a b.tar", "pipe:cat 'a b.tar'::a.tar"],
    ],
)
def test_what_webdataset_opens_is_opened(spelling, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WDS_OUTER", "${INNER}/a b")
    monkeypatch.setenv("WDS_INNER", str(tmp_path))
    monkeypatch.setenv("GOPEN_REWRITE", r"x=y;http://[\d.:]+/old/=./")
    for name in ("a b.tar", "a.tar"):
        Path(name).write_text(name)
    spelling = spelling.replace("#", str(tmp_path))
    for theirs, ours in zip(expand_urls(spelling), urls.expand(spelling), strict=True):
        with contextlib.closing(gopen(theirs)) as stream:
            assert stream.read() == (b"a b.tar" if ours == theirs else Path(ours).read_bytes())


def test_a_command_keeps_the_shell_s_own_variables(monkeypatch):
    monkeypatch.setenv("MINE", "x")
    assert list(urls.expand("pipe:get ${MINE} {1,2}")) == [f"pipe:get ${{MINE}} {n}" for n in "12"]
    with pytest.raises(ValueError, match="WDS_MINE, which is not set"):
        list(urls.expand("https://h/${MINE}"))


def test_what_cannot_be_read_says_why(monkeypatch):
    monkeypatch.setenv("WDS_A", "${A}${A}")
    for url, words in {"${A}": "WDS_A refers to itself", "-": "'pipe:cat a.tar'"}.items():
        with pytest.raises(ValueError, match=words):
            list(urls.expand(url))


@pytest.mark.parametrize("kind", [str, Path])
def test_a_folder_that_exists_is_no_pattern(kind, tmp_path, monkeypatch):
    (folder := tmp_path / "run{1,2}").mkdir()
    (folder / "a::${B}.tar").touch()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("WDS_ROOT", str(folder))
    for pattern in ("{1,2}.tar", f"{folder}/{{1,2}}.tar", "${ROOT}/{1,2}.tar"):
        assert list(urls.expand(kind(pattern))) == [f"{folder}/1.tar", f"{folder}/2.tar"]
    assert list(urls.expand(kind("a::${B}.tar"))) == [f"{folder}/a::${{B}}.tar"]
    assert urls.located(kind("${ROOT}/{x,y}")) == f"{folder}/{{x,y}}"
    assert Storage(cache_dir=kind("${ROOT}/cache")).cache_dir == f"{folder}/cache"


@given(st.text("ab/*?", max_size=7), st.text("ab/", max_size=7))
def test_a_glob_matches_what_its_plain_translation_does(pattern, path):
    plain = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    if "***" not in pattern:
        regex = re.sub(r"\*\*/|\*\*|[*?]", lambda wildcard: plain[wildcard[0]], pattern)
        assert bool(globs.compiled(pattern).fullmatch(path)) == bool(re.fullmatch(regex, path))


def test_no_glob_takes_for_ever():
    assert not globs.compiled("*a" * 40 + "b").fullmatch("a" * 200)
    with pytest.raises(ValueError, match="over 4 times"):
        globs.compiled("**a" * 40)
