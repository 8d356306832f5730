"""What `Storage` accepts, and how it keeps it."""

import copy
import pickle

import numpy as np
import pytest

from streamloader.runtime import arguments
from streamloader.storage.settings import Storage

from .reading import told_by


@pytest.mark.parametrize(
    "settings",
    [
        {"mmap": "yes"},
        {"transport": "curl"},
        {"connections": 0},
        {"retries": None},
        {"cache_size": "1GB"},
        {"cache_dir": "c", "cache_size": "much"},
        {"cache_dir": "c", "cache_size": 0},
        {"cache_dir": "s3://b"},
        {"headers": "Authorization: SECRET"},
        {"headers": {"Authorization": "SECRET\n"}},
        {"headers": {"Range": "bytes=0-"}},
        {"endpoint_url": "http://me:SECRET@h"},
    ],
)
def test_a_bad_setting_is_refused_by_name(settings):
    with pytest.raises((TypeError, ValueError), match=list(settings)[-1]) as caught:
        Storage(**settings)
    assert "SECRET" not in told_by(caught.value)


def test_settings_are_plain_values_that_show_no_header(tmp_path):
    settings = Storage(cache_dir=tmp_path, cache_size="1.5 GB", headers={"Key": "SECRET"})
    assert (settings.cache_dir, settings.cache_size) == (str(tmp_path), 1_500_000_000)
    assert len({settings, copy.deepcopy(settings), pickle.loads(pickle.dumps(settings))}) == 1
    assert "SECRET" not in repr(settings)


@pytest.mark.parametrize(
    ("name", "given", "kept"),
    [
        ("cache_size", "1PB", 10**15),
        ("cache_size", " 2 gib", 2**31),
        ("cache_size", np.int64(4096), 4096),
        ("retries", np.int64(3), 3),
        ("retries", np.uint8(0), 0),
        ("connections", np.int32(7), 7),
        ("timeout", np.float32(0.5), 0.5),
        ("timeout", np.int64(3), 3.0),
    ],
)
def test_numbers_of_any_kind_are_kept_as_plain_ones(name, given, kept):
    value = getattr(Storage(cache_dir="c", **{name: given}), name)
    assert value == kept and type(value) is type(kept)


@pytest.mark.parametrize("value", [True, 2.0, "much", "0GB", -1, 2**63])
@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("cache_size", arguments.byte_count),
        ("connections", lambda name, value: arguments.integer(name, value, 1)),
        ("retries", lambda name, value: arguments.integer(name, value, 0)),
    ],
)
def test_a_bad_number_is_refused_as_a_loader_refuses_it(name, check, value):
    with pytest.raises((TypeError, ValueError)) as expected:
        check(name, value)
    with pytest.raises(expected.type) as caught:
        Storage(cache_dir="c", **{name: value})
    assert str(caught.value) == str(expected.value)


@pytest.mark.parametrize("timeout", [0, -1, float("inf"), float("nan"), True, "1", None])
def test_a_timeout_is_a_positive_number(timeout):
    with pytest.raises((TypeError, ValueError), match="timeout must be"):
        Storage(timeout=timeout)
