"""A rank's share of a machine with 64 cores, under each layout of cgroups."""

import os

import pytest

from streamloader.runtime import machine

V1 = "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1\n3:cpuset:/other\n0::/"


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)

    def write(own, files):
        for name, text in (files | {"own": own}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        machine._cpu_quota.cache_clear()

    yield write
    machine._cpu_quota.cache_clear()


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        ("0::/", {}, 32),
        ("0::/", {"cpu.max": "max 100000"}, 32),
        ("0::/", {"cpu.max": "350000 100000"}, 4),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/job/step", {"job/cpu.max": "300000 50000", "job/step/cpu.max": "800000 100000"}, 6),
        (V1, v1("cpu", -1), 32),
        (V1, v1("cpu", 200_000), 2),
        (V1, v1("cpu", -1) | v1("cpu/docker/1", 500_000) | v1("cpu/other", 100_000), 5),
    ],
)
def test_cores_obey_the_tightest_quota(cgroups, own, files, cores):
    cgroups(own, files)
    assert machine.cores() == cores


@pytest.mark.parametrize(
    ("own", "name"), [("0::/job/step", "job/memory.max"), (V1, "memory/memory.limit_in_bytes")]
)
def test_local_ranks_share_the_limits(cgroups, monkeypatch, own, name):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    cgroups(own, {name: 2**28, "job/step/memory.max": "max", "cpu.max": "1200000 100000"})
    assert (machine.cores(), machine.memory()) == (3, 2**26)


def test_a_memory_file_needs_nothing_that_conda_forges_python_lacks(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with open(descriptor := machine.memory_file(), "rb"):
        assert os.readlink(f"/proc/self/fd/{descriptor}").startswith("/memfd:")
        assert not os.get_inheritable(descriptor)
