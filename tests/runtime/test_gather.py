import pytest

from rig.reading import labelled
from rig.shards import write_shards

from .launching import launched


@pytest.mark.parametrize("launcher", ["torch", "jax", "mpi"])
def test_every_rank_gets_all_states_and_resumes_from_them(tmp_path, launcher):
    write_shards(tmp_path / "data", [50, 50])
    reports = launched(launcher, "gather", tmp_path)
    assert reports[0]["own"] != reports[1]["own"]
    for report in reports:
        assert report["all"] == [each["own"] for each in reports]
        assert report["resumed"] == report["rest"] and len(report["rest"]) == 4
        assert "are ranks 0 of 2. Correct their rank=" in report["twins"]


def test_one_rank_gathers_a_list_of_one(tmp_path):
    with labelled(write_shards(tmp_path, [8])) as loader:
        assert loader.state_dict(gather=True) == [loader.state_dict()]


def test_ranks_that_cannot_talk_cannot_gather(tmp_path):
    with labelled(write_shards(tmp_path, [8]), rank=1, world_size=2) as loader:
        assert loader.state_dict()["batch"] == 0
        with pytest.raises(RuntimeError, match="a way to reach all 2 ranks"):
            loader.state_dict(gather=True)
