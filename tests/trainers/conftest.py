import gc

import pytest

from . import data


@pytest.fixture(autouse=True)
def quick_collections():
    """accelerate collects garbage before each run, which is slow with so much imported."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def folder(tmp_path):
    data.write(tmp_path)
    return tmp_path
