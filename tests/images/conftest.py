import pytest

from .devices import cuda_device, host_device


@pytest.fixture(params=["host", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    with host_device() if request.param == "host" else cuda_device() as opened:
        yield opened
