"""What errors, logs and samples show of commands, and of names that come from listings."""

import gzip
import json
import pickle
import shutil
import traceback

import pytest

import streamloader as sl
from rig.shards import tar_bytes
from rig.writers import put
from streamloader.storage.naming import commands

from .reading import told_by

FORGED = "s\x1b[2J\nFORGED\u202e.tar"
ESCAPED = r"s\x1b[2J\nFORGED\u202e.tar"


@pytest.fixture
def shard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "a.tar", tar_bytes([("a.cls", b"1"), ("b.cls", b"x"), ("c.cls", b"2")]))
    return tmp_path / "a.tar"


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("aws s3 cp --no-sign-request s3://b/x/a-01.tar -", "aws a-01.tar"),
        ("gsutil cat gs://b/part-7", "gsutil part-7"),
        (" /bin/cat data/a.tar.gz|gzip -d", "cat a.tar.gz"),
        ("KEY=sesame curl 'https://me:sesame@h/sesame/a.tar?t=sesame.tar'", "curl a.tar"),
        ("curl https://h/share/sesame", "curl"),
        ("ssh me@h 'cat /d/a.tgz'", "ssh a.tgz"),
        ("(echo sesame) | get --from=me:sesame@h:a.tar", "echo a.tar"),
        ("KEY=$(echo sesame) get a.tar", "*** a.tar"),
        ("KEY=`echo sesame x` get a.tar", "*** a.tar"),
        ("curl -u me:sesame.tgz --password=sesame.tar https://h/a.tar", "curl a.tar"),
        ("curl -u 'sesame", "***"),
    ],
)
def test_a_command_is_shown_as_its_program_and_its_shard(command, shown):
    assert commands.outline(command) == shown


@pytest.mark.parametrize(
    "said",
    [
        "cat: a.tar: No such file or directory",
        "curl: (22) The requested URL returned error: 403",
        "An error occurred (AccessDenied) when calling the GetObject operation: Access Denied",
    ],
)
def test_a_plain_complaint_is_kept(said):
    assert commands.complaint(said, "cat /data/a.tar") == said


@pytest.mark.parametrize(
    ("command", "secret"),
    [
        ("sh get -a sesame a.tar", "sesame"),
        ("sh get -psesame a.tar", "sesame"),
        ("sh get alice zq a.tar", "zq"),
        ("sh get 'open sesame' a.tar", "sesame"),
        ("sh get -k Xy7Kq.Zt9 a.tar", "Xy7Kq"),
        ("sh get https://127.0.0.1/s/AbCd123/a.tar", "AbCd123"),
        ("sh get $WORD a.tar", "sesame"),
        ("sh get ${WORD} a.tar", "sesame"),
        ("sh get $(echo me:sesame | base64) a.tar", "bWU6c2VzYW1l"),
        ("sh -x get a.tar", "within"),
    ],
)
def test_a_command_s_secrets_are_shown_nowhere(shard, monkeypatch, caplog, command, secret):
    monkeypatch.setenv("WORD", "sesame")
    monkeypatch.setenv("WDS_WORD", "sesame")
    script = b'echo "bad login: $* ${1#-p}" >&2; echo "Password: within" >&2; cat a.tar'
    put(shard.with_name("get"), script)
    dataset, fields = sl.shards(f"pipe:{command}"), {"y": sl.Int("cls")}
    with sl.Loader(dataset, fields=fields, on_error="skip", device="cpu") as loader:
        assert {sample["__url__"] for sample in loader} == {"pipe:sh a.tar"}
        shown = [json.dumps(loader.state_dict()), loader.explain(), repr(dict(loader.stats()))]
        shown += [repr(loader), repr(dataset), caplog.text]
    with pytest.raises(sl.StorageError, match=r"pipe:sh a\.tar exited.*bad login") as caught:
        list(sl.Loader(sl.shards(f"pipe:{command} && false"), device="cpu"))
    assert secret not in " ".join([*shown, told_by(caught.value)])


def test_a_command_that_is_refused_shows_no_more_of_itself():
    command = "pipe:get -a sesame alice a.tar"
    for refused in (
        lambda: sl.shards(command + " {"),
        lambda: sl.shards(command + " {0..9999999999}"),
        lambda: sl.Loader.from_json(json.dumps({"dataset": command})),
        lambda: sl.Loader(sl.shards(command + " --token x")).to_json(),
        lambda: sl.shards(command, counts={command: -1}),
        lambda: list(sl.Loader(sl.arrays(command), device="cpu")),
        lambda: len(sl.Loader(sl.shards(command, counts={"b.tar": 1}), device="cpu")),
    ):
        with pytest.raises((ValueError, sl.StorageError), match=r"pipe:get a\.tar") as caught:
            refused()
        assert "sesame" not in told_by(caught.value)


def test_a_listed_name_is_escaped_in_other_errors_and_in_reasons(shard):
    shard.with_name(FORGED).write_bytes(gzip.compress(shard.read_bytes()))
    shard.unlink()
    with sl.Loader(sl.shards(shard.parent), device="cpu") as loader:
        shown = [loader.explain()]
    for options, stages in (
        ({}, [sl.Map(lambda sample: sample["absent"])]),
        ({}, [sl.Map(lambda sample: sample | {"__key__": "other"})]),
        ({}, [sl.Filter(lambda sample: None)]),
        ({"counts": {"b.tar": 1}}, []),
        ({"index": True}, []),
    ):
        with pytest.raises((KeyError, TypeError, ValueError)) as caught:
            list(sl.Loader(sl.shards(shard.parent, **options), stages=stages, device="cpu"))
        shown.append("".join(traceback.format_exception(caught.value)))
    assert [ESCAPED in text and "\x1b" not in text for text in shown] == [True] * 6


def test_a_listed_name_is_escaped_wherever_it_is_printed(shard, caplog):
    shutil.move(shard, shard.with_name(FORGED))
    dataset, fields = sl.shards(shard.parent), {"y": sl.Int("cls")}
    with sl.Loader(dataset, fields=fields, on_error="skip", device="cpu") as loader:
        assert {sample["__url__"] for sample in loader} == {str(shard.with_name(FORGED))}
        shown = [*loader.stats()["last_skips"], loader.explain(), *caplog.messages]
    with pytest.raises(sl.DataError) as wrong:
        list(sl.Loader(dataset, fields=fields, device="cpu"))
    shard.with_name(FORGED).unlink()
    shard.with_name(FORGED).symlink_to("gone")
    with pytest.raises(sl.StorageError) as missing:
        list(sl.Loader(dataset, device="cpu"))
    shown += [str(pickle.loads(pickle.dumps(caught.value))) for caught in (wrong, missing)]
    assert len(shown) == 5 and all(ESCAPED in text for text in shown)
