"""The host build behaves as a card does, and notices what a card would let pass."""

import contextlib

import numpy as np
import pytest

from rig.host import build
from rig.host.stream_context import JUNK, HostStreamContext

SOURCE = """
extern "C" __global__ void exchange(unsigned* out) {
  __shared__ unsigned values[64];
  const unsigned me = threadIdx.x;
  values[me] = __shfl_up_sync(~0u, me, 3) + 100 * blockIdx.y;
  const int one = __syncthreads_or(me == 40), none = __syncthreads_or(false);
  out[blockIdx.y * blockDim.x + me] = values[63 - me] + 1000 * one + 10000 * none;
}
extern "C" __global__ void race(unsigned* out) { *out = threadIdx.x; }
extern "C" __global__ void diverge(long long from) {
  if (threadIdx.x >= from) return;
  __syncthreads();
}
"""
WORD = np.dtype("u4")


def opened(**options):
    return contextlib.closing(HostStreamContext(source=SOURCE, **options))


@pytest.mark.parametrize("flags", [build.FAST, build.PORTABLE], ids=["fast", "portable"])
@pytest.mark.parametrize("backwards", [False, True])
def test_barriers_votes_and_shuffles(flags, backwards):
    shuffled = [n if n % 32 < 3 else n - 3 for n in range(64)]
    with opened(flags=flags, backwards=backwards) as context:
        out = context.scratch("out", 128 * 4)
        context.launch("exchange", (1, 2), 64, out)
        found = context.download(out, 128, WORD).tolist()
    assert found == [base + n for base in (1000, 1100) for n in reversed(shuffled)]


@pytest.mark.parametrize(("backwards", "last"), [(False, 63), (True, 0)])
def test_a_race_shows_in_the_other_order(backwards, last):
    with opened(backwards=backwards) as context:
        out = context.scratch("out", 4)
        context.launch("race", (1, 1), 64, out)
        assert context.download(out, 1, WORD) == last


@pytest.mark.parametrize("first_to_leave", [5, 32])
def test_a_divergent_barrier_fails_the_launch(first_to_leave):
    with opened() as context:
        with pytest.raises(RuntimeError, match="divergent barrier"):
            context.launch("diverge", (1, 1), 64, first_to_leave)
        context.launch("diverge", (1, 1), 64, 64)


@pytest.mark.parametrize("launch", [((0, 1), 32, 0), ((1, 65536), 32, 0), ((1, 1), 32)])
def test_a_launch_that_cuda_would_refuse(launch):
    with opened() as context, pytest.raises(RuntimeError, match="bad shape or argument count"):
        context.launch("diverge", *launch)


def test_scratch_starts_as_junk():
    with opened() as context:
        context.clear(context.scratch("a", 40), 40)
        assert set(context.download(context.scratch("a", 40), 40, np.dtype("u1"))) == {JUNK}
