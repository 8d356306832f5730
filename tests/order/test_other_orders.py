import functools
import operator

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamloader.order import mixing
from streamloader.order.streamed import Pieces

shard_sizes = st.lists(st.integers(0, 30), min_size=1, max_size=9).filter(any)
weights = st.lists(st.floats(0.001, 1), min_size=1, max_size=7).map(lambda w: np.array(w) / sum(w))


def rows_of(pieces, counts):
    mine = (pieces[number] for number in range(len(pieces)))
    return [
        (p.shard, row) for p in mine for row in range(p.stop or counts[p.shard]) if p.takes(row)
    ]


@given(
    shard_sizes, st.booleans(), st.none() | st.integers(0, 9), st.integers(0, 5), st.integers(1, 12)
)
def test_streaming_ranks_are_disjoint_and_cover_the_data(counts, known, seed, cycle, world_size):
    stated = np.array(counts) if known else None
    pieces = [
        Pieces(len(counts), stated, seed, cycle, world_size, rank) for rank in range(world_size)
    ]
    rows = [rows_of(some, counts) for some in pieces]
    if known:
        assert all(rows)
        rows[sum(counts) :] = [[]] * (world_size - sum(counts))
    assert sorted(functools.reduce(operator.iadd, rows, [])) == [
        (s, row) for s, count in enumerate(counts) for row in range(count)
    ]
    read_to_the_end = {p[n].shard for p in pieces for n in range(len(p)) if p[n].stop is None}
    assert read_to_the_end == set(range(len(counts)))
    if known:
        assert list(map(len, rows)) == [
            len(range(rank, sum(counts), world_size)) for rank in range(world_size)
        ]


@given(weights, st.integers(0, 10**12), st.integers(1, 300), st.integers(0, 300))
def test_a_mixes_shares_hold_over_any_run_wherever_it_is_cut(weights, start, count, cut):
    owners, cut = mixing.owners(weights, start, count), min(cut, count)
    counts = np.bincount(owners, minlength=len(weights))
    assert (
        len(owners) == count and (abs(counts - weights * count) <= 1 + weights * len(weights)).all()
    )
    assert mixing.owners(weights, start + cut, count - cut).tolist() == owners[cut:].tolist()
    assert (mixing.drawn(weights, start) + counts).tolist() == mixing.drawn(weights, start + count)


def test_golden_mix():
    assert mixing.owners([0.7, 0.3], 0, 10).tolist() == [0, 1, 0, 0, 0, 1, 0, 0, 1, 0]
