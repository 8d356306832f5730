import pytest

from . import data


@pytest.fixture
def folder(tmp_path):
    data.write(tmp_path)
    return tmp_path
