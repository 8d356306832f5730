import pytest

from rig.host import card


@pytest.fixture(params=["cpu", "host kernels", pytest.param("cuda", marks=pytest.mark.gpu)])
def on(request, monkeypatch):
    """A loader's options for each way of making images."""
    if request.param == "host kernels":
        card.pretend(monkeypatch)
    return {"device": "cuda" if request.param == "cuda" else "cpu", "output": "numpy"}
