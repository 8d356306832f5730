"""Ranks are found, or it is an error."""

import os
import pty
import shlex
import subprocess
import time

import pytest

from rig import child
from rig.reading import labelled, labels, saved
from rig.shards import write_shards
from streamloader.runtime import launchers, ranks

from .launching import launched

SRUN = (
    "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=6 SLURM_NTASKS=48 "
    "SLURM_LOCALID=2 SLURM_STEP_TASKS_PER_NODE=3(x2) "
)
SBATCH = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_LOCALID=0 "
PTY = SRUN + "SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_PTY_PORT=40000 "
OPEN_MPI = (
    "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 "
    "OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_RANK=3 "
)
MPICH = "PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2 "
TORCHRUN = "RANK=11 WORLD_SIZE=16 LOCAL_RANK=3 LOCAL_WORLD_SIZE=4 "


def parsed(variables):
    return dict(pair.split("=") for pair in variables.split())


@pytest.fixture
def launch(monkeypatch):
    return lambda variables: [monkeypatch.setenv(*pair) for pair in parsed(variables).items()]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", (0, 1, 0, 1)),
        (TORCHRUN, (11, 16, 3, 4)),
        (SRUN, (5, 6, 2, 3)),
        ("SLURM_PROCID=1 SLURM_NTASKS=4", (1, 4, 0, 1)),
        (SBATCH, (0, 1, 0, 1)),
        (SRUN + "SLURM_STEP_ID=4294967290", (0, 1, 0, 1)),
        (PTY + "SLURM_JOB_NAME=bash PMI_RANK=0 PMI_SIZE=6", (0, 1, 0, 1)),
        (OPEN_MPI, (3, 4, 1, 2)),
        (OPEN_MPI.replace("OMPI", "MV2"), (3, 4, 1, 2)),
        (MPICH, (3, 4, 1, 2)),
        ("PMI_RANK=3 PMI_SIZE=4", (3, 4, 0, 1)),
        ("PALS_RANKID=3 PMI_SIZE=4 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=2", (3, 4, 1, 2)),
        ("PMIX_RANK=0", (0, 1, 0, 1)),
        ("WORLD_SIZE=4 LOCAL_RANK=1 NODE_RANK=0", (1, 4, 1, 1)),
        (SRUN + "PMIX_RANK=5", (5, 6, 2, 3)),
        (SRUN + TORCHRUN, (11, 16, 3, 4)),
        (SRUN + OPEN_MPI, (3, 4, 1, 2)),
        (SBATCH + MPICH, (3, 4, 1, 2)),
        (OPEN_MPI + TORCHRUN, (11, 16, 3, 4)),
        (OPEN_MPI + "RANK=3 WORLD_SIZE=4", (3, 4, 1, 2)),
    ],
)
def test_the_innermost_launcher_gives_the_rank_and_the_local_rank(launch, variables, expected):
    launch(variables)
    found = ranks.find(None, None)
    ranks.confirm(found)
    local = launchers.local_rank(), launchers.local_ranks()
    assert (found.rank, found.world_size, *local) == expected
    assert ranks.find(7, 9) == ranks.Ranks(7, 9)


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ("WORLD_SIZE=4 LOCAL_RANK=1 NODE_RANK=1", "WORLD_SIZE is set but RANK is not"),
        ("SLURM_PROCID=1", "SLURM_PROCID is set but SLURM_NTASKS is not"),
        ("RANK=2 WORLD_SIZE=2", "name no rank"),
        ("PMIX_RANK=1", "PMIX_RANK comes with no number of ranks"),
        (OPEN_MPI + "RANK=0 WORLD_SIZE=1", "WORLD_SIZE is 1, but OMPI_COMM_WORLD_SIZE is 4"),
    ],
)
def test_a_rank_that_stays_unclear_is_an_error_at_the_first_loop(tmp_path, launch, variables, said):
    launch(variables)
    with labelled(write_shards(tmp_path, [16])) as loader:
        len(loader)
        with pytest.raises(ValueError, match=said):
            list(loader)
        launch("RANK=3 WORLD_SIZE=4")
        assert labels(loader) == [[12, 13, 14, 15]]


@pytest.mark.parametrize("way", ["at a prompt", "with a terminal", "by a second srun"])
def test_only_what_is_typed_in_the_shell_of_srun_pty_is_alone(tmp_path, way):
    out = tmp_path / "out"
    code = f"""
        from streamloader.runtime import ranks
        open({str(out)!r}, "w").write(str(ranks.find(None, None).world_size))
        """
    command = child.command(code)
    if way == "at a prompt":
        command = ["sh", "-mc", shlex.join(command) + "; true"]
    # As under slurmstepd, no ancestor has a terminal, even if the tests are run from one.
    start = f"""
        import os, sys, time
        parent = os.getpid()
        os.fork() and os._exit(0)
        while os.getppid() == parent:
            time.sleep(0.01)
        os.setsid() if {way == "by a second srun"} else os.login_tty(0)
        os.execvp(sys.argv[1], sys.argv[1:])
        """
    master, terminal = pty.openpty()
    with open(master), open(terminal):
        environment = child.environment(**parsed(PTY + "SLURM_JOB_NAME=work"))
        subprocess.run(child.command(start, *command), stdin=terminal, env=environment, check=True)
        deadline = time.monotonic() + 60
        while not (out.exists() and out.read_text()) and time.monotonic() < deadline:
            time.sleep(0.02)
    assert out.read_text() == ("1" if way == "at a prompt" else "6")


@pytest.mark.parametrize("launcher", ["torch", "jax", "mpirun"])
def test_real_ranks_share_the_data_after_an_early_len(tmp_path, launcher):
    write_shards(tmp_path / "data", [20, 20])
    first, second = launched(launcher, "found", tmp_path)
    assert sorted(n for batch in first["labels"] + second["labels"] for n in batch) == [*range(40)]
    assert first["length"] == second["length"] == len(first["labels"]) == 5
    assert (second["early"], second["local"]) == ((5, 1) if launcher == "mpirun" else (10, 0))
    assert launcher == "mpirun" or "now rank 1 of 2" in second["begun early"]


@pytest.mark.parametrize("asked", [len, lambda loader: len(loader.sampler) / 4])
def test_a_length_that_has_changed_is_reported_once(tmp_path, launch, caplog, asked):
    with labelled(write_shards(tmp_path, [16])) as loader, labelled(tmp_path) as unasked:
        loader.set_epoch(3)
        assert asked(loader) == 4
        launch("RANK=1 WORLD_SIZE=2")
        assert labels(iter(loader)) == labels(unasked) == [[8, 9, 10, 11], [12, 13, 14, 15]]
        assert loader.state_dict()["epoch"] == 3 and len(loader) == 2
    assert len(caplog.records) == 1 and "len(loader) was 4, and is now 2" in caplog.text


@pytest.mark.parametrize("is_loaded_early", [False, True])
def test_a_state_is_loaded_for_the_ranks_that_come(tmp_path, launch, is_loaded_early):
    write_shards(tmp_path, [32])
    with labelled(tmp_path, shuffle=True, rank=1, world_size=2) as loader:
        next(loop := iter(loader))
        state, rest = saved(loader), labels(loop)
    with labelled(tmp_path, shuffle=True) as loader:
        is_loaded_early or launch("RANK=1 WORLD_SIZE=2")
        loader.load_state_dict(state)
        state.clear()
        loader.set_epoch(0)
        launch("RANK=1 WORLD_SIZE=2")
        assert labels(loader) == rest


def test_data_that_was_delivered_under_other_ranks_is_an_error(tmp_path, launch):
    with labelled(write_shards(tmp_path, [16])) as loader:
        next(iter(loader))
        launch("RANK=1 WORLD_SIZE=2")
        with pytest.raises(RuntimeError, match=r"as rank 0 of 1 .* now rank 1 of 2"):
            list(loader)
        assert loader.state_dict()["batch"] == 1


def test_ranks_outlast_what_told_them(tmp_path, launch, monkeypatch):
    launch("RANK=1 WORLD_SIZE=2")
    with labelled(write_shards(tmp_path, [8])) as loader:
        list(loader)
        monkeypatch.delitem(os.environ, "WORLD_SIZE")  # as Lightning does after `fit`
        assert labels(loader) == [[4, 5, 6, 7]]


def test_the_gpu_is_the_one_that_jax_was_kept_to():
    pytest.importorskip("jax")
    code = """
        import jax
        from streamloader.devices.choice import framework_device
        before = framework_device()
        jax.config.update("jax_cuda_visible_devices", "2,3")
        print(before, framework_device(), jax._src.xla_bridge.backends_are_initialized())
        """
    assert child.run(code) == "0 2 False\n"
