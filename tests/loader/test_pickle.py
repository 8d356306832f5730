import copy
import pickle

import pytest

import streamloader as sl
from rig import child
from rig.reading import epoch, labelled, labels, saved
from rig.shards import write_shards


@pytest.fixture
def data(tmp_path):
    made = sl.external(lambda info: {"cls": 100 + info.idx_in_epoch}, length=5)
    return sl.mix({sl.shards(write_shards(tmp_path, [6, 4])): 2, made: 1})


def test_a_dataset_can_be_pickled(data):
    assert labels(epoch(pickle.loads(pickle.dumps(data)))) == labels(epoch(data))
    for other in (sl.arrays("a.npy", rows=True), sl.files("a"), sl.records("a")):
        assert vars(pickle.loads(pickle.dumps(other))) == vars(other)


def test_a_loader_with_lambdas_runs_in_another_process(data, tmp_path):
    stages = [sl.Map(lambda sample: {"label": -sample["label"]})]
    with labelled(data, stages=stages, shuffle=True) as loader:
        loader.set_epoch(3)
        assert len(loader) == 4
        (tmp_path / "pickle").write_bytes(pickle.dumps(loader))
        expected = labels(loader)
    code = """
        import pickle, sys
        with open(sys.argv[1], "rb") as file, pickle.load(file) as loader:
            print([batch["label"].tolist() for batch in loader])
    """
    assert child.run(code, tmp_path / "pickle") == f"{expected}\n"


class Tagged(sl.Loader):
    def __init__(self, data, tag):
        super().__init__(data, fields={"label": sl.Int("cls")}, batch_size=4, device="cpu")
        self.tag = tag


def test_a_copy_is_a_loader_of_its_own_and_keeps_its_class(data):
    loader = Tagged(data, "a")
    with copy.deepcopy(loader) as twin:
        loader.close()
        assert type(twin) is Tagged and twin.tag == "a" and labels(twin) == labels(epoch(data))


def test_a_position_is_not_dropped_in_silence(data):
    with labelled(data) as loader, labelled(data) as resumed:
        next(iter(loader))
        resumed.load_state_dict(saved(loader))
        for started in (loader, resumed):
            with pytest.raises(TypeError, match="send its state_dict"):
                pickle.dumps(started)


def test_an_iterator_that_was_read_from_is_refused():
    data = sl.external(iter([{"cls": 1}]))
    assert labels(epoch(pickle.loads(pickle.dumps(data)))) == labels(epoch(data)) == [[1]]
    with pytest.raises(TypeError, match="has been read from"):
        pickle.dumps(data)
