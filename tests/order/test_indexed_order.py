import functools
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamloader.order.hashing import key, permuted
from streamloader.order.indexed import Order, Position, default_window, share
from streamloader.sources.indexed import IndexedCursor


@st.composite
def orders(draw):
    samples = draw(st.integers(1, 40) | st.integers(1, 9000))
    shuffle = draw(st.sampled_from([False, True, "full"]))
    window = draw(st.integers(1, 3 * samples)) if shuffle is True else 1
    size = samples * draw(st.sampled_from([100, 110_000, 10**8]))
    return Order(samples, size, shuffle, draw(st.integers(0, 9)), window)


def delivered_to(order, position, world_size, rank, count=None):
    """What a rank gets in what is left of the pass."""
    left = share(order.samples - sum(drawn for _, drawn in position.history), world_size, rank)
    count = left if count is None else min(count, left)
    return order.for_rank(position, world_size, rank).deliveries(count).tolist() if count else []


@given(orders(), st.integers(1, 9))
def test_ranks_are_disjoint_level_and_cover_the_data(order, world_size):
    shares = [delivered_to(order, Position(), world_size, rank) for rank in range(world_size)]
    assert sorted(functools.reduce(operator.iadd, shares, [])) == list(range(order.samples))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


@given(orders(), st.integers(1, 9), st.data())
def test_any_position_gives_the_rest_of_the_unbroken_order(order, world_size, data):
    rank = data.draw(st.integers(0, world_size - 1))
    rows = data.draw(st.integers(0, (order.samples - 1) // world_size))
    position = order.advance(Position(), world_size, rows * world_size)
    assert (
        delivered_to(order, position, world_size, rank)
        == delivered_to(order, Position(), world_size, rank)[rows:]
    )


@given(orders(), st.lists(st.tuples(st.integers(1, 9), st.floats(0, 0.99)), min_size=1, max_size=4))
def test_any_changes_of_ranks_see_each_sample_once(order, changes):
    position, seen = Position(), []
    for world_size, part in changes[:-1]:
        rows = int((order.samples - len(seen) - 1) // world_size * part)
        seen += [
            n
            for rank in range(world_size)
            for n in delivered_to(order, position, world_size, rank, rows)
        ]
        position = order.advance(position, world_size, rows * world_size)
    world_size = changes[-1][0]
    seen += [
        n for rank in range(world_size) for n in delivered_to(order, position, world_size, rank)
    ]
    assert sorted(seen) == list(range(order.samples))


@pytest.mark.parametrize("world_size", [1, 8, 64])
def test_shards_of_one_class_each_are_mixed_well_in_few_reads(world_size):
    samples, size = 1000 * 1280, 1000 * 1280 * 110_000
    order = Order(samples, size, True, 0, default_window(samples, size, 1.0))
    for rank in {0, world_size // 2, world_size - 1}:
        rank_order = order.for_rank(Position(), world_size, rank)
        batches = rank_order.deliveries(rank_order.count)[: rank_order.count // 256 * 256].reshape(
            -1, 256
        )
        classes = [len(set(batch)) for batch in (batches // 1280).tolist()]
        assert np.mean(classes) >= 210
        reads = np.count_nonzero(np.diff(rank_order.reads(0, rank_order.count)[1]) != 1)
        assert rank_order.count * 110_000 / reads > 0.9 * 2**21


@pytest.mark.parametrize("rank", range(3))
def test_samples_of_one_read_come_in_different_batches(rank):
    """But for the two ends of an epoch, where the window is only partly full."""
    samples, size = 200_000, 200_000 * 110_000
    order = Order(samples, size, True, 0, default_window(samples, size, 1.0))
    rank_order = order.for_rank(Position(), 3, rank)
    numbers, read_of = rank_order.reads(0, rank_order.count)[1], np.empty(samples, int)
    read_of[numbers] = np.cumsum(np.diff(numbers, prepend=-2) != 1)
    batches = read_of[rank_order.deliveries(200 * 256)].reshape(-1, 256)[40:]
    assert np.mean([len(set(batch)) for batch in batches.tolist()]) > 255


@pytest.mark.parametrize(
    ("sample_bytes", "window", "block"),
    [
        (110_000, 9761, 19),
        (110_000, 10**5, 19),
        (110_000, 8000, 15),
        (110_000, 1000, 12),
        (1024, 2**18, 1280),
        (1_100_000, 976, 2),
        (10**8, 10, 1),
    ],
)
def test_blocks_are_long_only_where_the_window_holds_many(sample_bytes, window, block):
    order = Order(10**6, 10**6 * sample_bytes, True, 0, window)
    assert order.for_rank(Position(), 1, 0).block == block


@pytest.mark.parametrize("size", [4, 5000])
def test_a_full_shuffle_is_uniform(size):
    """Where two neighbours go, in quarters of the range, over many seeds."""
    pairs = np.array([permuted(key(seed), size, np.arange(2)) for seed in range(3000)]) * 4 // size
    counts = np.bincount(pairs[:, 0] * 4 + pairs[:, 1], minlength=16)
    counts = counts[np.arange(16) % 5 != 0] if size == 4 else counts
    assert counts.sum() == 3000
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 38  # p = 0.001 for 15 degrees


def test_epochs_and_seeds_differ():
    firsts = {
        tuple(
            Order(10_000, 10**9, shuffle, seed, window)
            .for_rank(Position(cycle), 2, 1)
            .deliveries(9)
        )
        for shuffle, window in ((True, 500), ("full", 1))
        for seed in range(3)
        for cycle in range(3)
    }
    assert len(firsts) == 18


# Saved states rest on these. A change here breaks every one of them.
GOLDEN = [
    (Order(100, 10**6, True, 0, 20), Position(), 1, [91, 38, 16, 15, 63]),
    (Order(100, 10**6, "full", 1, 1), Position(3), 2, [61, 34, 16, 20, 11]),
    (
        Order(1_280_000, 140 * 10**9, True, 7, 9800),
        Position(2, ((8, 800_000),)),
        8,
        [491170, 766650, 144538, 962581, 173498],
    ),
    (
        Order(1_280_000, 140 * 10**9, True, 7, 9800),
        Position(2, ((8, 8000), (7, 700))),
        3,
        [979164, 843740, 935246, 138263, 933254],
    ),
    (
        Order(10**10, 10**15, True, 0, 10_000),
        Position(0, ((4096, 4096 * 10**6),), short_pieces=True),
        4096,
        [3898633131, 4136293478, 6425349531, 1095323460, 2349951895],
    ),
    (
        Order(10**10, 10**15, "full", 0, 1),
        Position(1),
        64,
        [9919643253, 4929676811, 6343089215, 3640629287, 4218792957],
    ),
    (
        Order(10**10, 10**15, True, 0, 10_000),
        Position(0, ((4096, 4096 * 10**6),)),
        4096,
        [1433044494, 1003043283, 9557881326, 9650169742, 8529552327],
    ),
    (Order(1000, 10**6, False, 0, 1), Position(0, ((4, 400),)), 3, [700, 701, 702, 703, 704]),
]


@pytest.mark.parametrize(("order", "position", "world_size", "expected"), GOLDEN)
def test_golden_orders(order, position, world_size, expected):
    assert order.for_rank(position, world_size, world_size - 1).deliveries(5).tolist() == expected


def test_a_pass_that_many_ranks_began_in_version_1_keeps_its_order():
    order = Order(10**9, 110_000 * 10**9, True, 0, 9761)
    cursor = IndexedCursor(order, 4096)
    position = cursor.parse({"cycle": 0, "deals": [[4096, 4096 * 40_000]]})
    position = cursor.parse(cursor.dump(cursor.skip(position, 10_000)))
    samples = order.for_rank(position, 4096, 7).reads(60_000, 60_200)[1]
    assert samples[::40].tolist() == [833230310, 601094374, 53196183, 97207614, 262850680]
    following = cursor.skip(position, 200_000)
    assert not following.short_pieces and cursor.parse(cursor.dump(following)) == following


def test_many_ranks_reach_fewer_shards_and_mix_as_many_in_a_batch():
    order = Order(10**9, 110_000 * 10**9, True, 0, 9761)
    reached, mixed = [], []
    for position in (Position(short_pieces=True), Position()):
        shards = order.for_rank(position, 4096, 0).deliveries(950 * 256) // 10_000
        reached.append(len(set(shards.tolist())))
        mixed.append(np.mean([len(set(batch)) for batch in shards.reshape(-1, 256).tolist()]))
    assert reached[1] < 0.55 * reached[0] and mixed[1] > 0.99 * mixed[0]
