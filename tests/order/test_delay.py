import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamloader.order.delay import MAX_WINDOW, Delay
from streamloader.order.hashing import key


def delays(delay, places):
    return delay.release_keys(places) // delay.window - places


def evenness(counts):
    return ((counts - counts.mean()) ** 2 / counts.mean()).sum()


@st.composite
def runs(draw):
    """A delay, and the places of one whole run."""
    run = draw(st.integers(1, 40) | st.integers(1, 5000))
    window = draw(st.integers(32 * run, 64 * run) | st.just(MAX_WINDOW))
    skew, number = draw(st.integers(0, run - 1)), draw(st.integers(1, 10**11 // run))
    return Delay(draw(st.integers(0, 9)), window, run, skew), number * run - skew + np.arange(run)


@given(runs())
def test_the_delays_of_a_run_are_within_the_window_and_far_apart(case):
    delay, places = case
    found = np.sort(delays(delay, places))
    assert found[0] >= 0 and found[-1] < delay.window
    assert np.diff(found, append=found[0] + delay.window).min() >= delay.window // delay.run - 1
    assert delay.places(delay.release_keys(places)).tolist() == places.tolist()


@pytest.mark.parametrize("run", [1, 18])
def test_each_delay_is_uniform(run):
    found = [delays(Delay(key(seed), 1600, run), np.array([7]))[0] for seed in range(3000)]
    assert evenness(np.bincount(np.array(found) // 100, minlength=16)) < 38  # p = 0.001


@pytest.mark.parametrize("apart", [1, 2, 9])
def test_no_two_places_of_a_run_keep_a_distance_from_epoch_to_epoch(apart):
    pair = np.array([0, apart])
    found = np.array([delays(Delay(key(seed), 1600, 16), pair) for seed in range(3000)])
    counts = np.bincount(np.rint(np.diff(found)[:, 0] % 1600 / 100).astype(int), minlength=16)
    assert counts[0] == 0 and evenness(counts[1:]) < 38


def test_stored_neighbours_do_not_come_in_a_row():
    for seed in range(200):
        order = np.argsort(Delay(key(seed), 60_000, 937).release_keys(np.arange(20_000)))
        first = np.sort(order[:256])
        assert not (first[5:] - first[:-5] == 5).any()
