import json
from pathlib import Path

import pytest

import streamloader as sl

dcp = pytest.importorskip("torch.distributed.checkpoint")

STORED = Path(__file__).parents[1] / "stored/v1"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["indexed", "streamed"])
def test_a_state_of_version_1_loads_into_the_keys_of_a_newer_one(tmp_path, kind):
    stored = json.loads((STORED / f"{kind}.json").read_text())
    data = sl.shards(STORED, **({"index": False} if kind == "streamed" else {}))
    dcp.save({"loader": stored["state"]}, checkpoint_id=tmp_path)
    with sl.Loader(data, **stored["options"]) as direct, sl.Loader(data, **stored["options"]) as by:
        direct.load_state_dict(stored["state"])
        planner = dcp.DefaultLoadPlanner(allow_partial_load=True)
        dcp.load({"loader": by}, checkpoint_id=tmp_path, planner=planner)
        assert by.state_dict() == direct.state_dict()
        assert [batch["__key__"] for batch in by] == [batch["__key__"] for batch in direct] != []
