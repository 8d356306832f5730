"""The schedule of retries, by arithmetic."""

from streamloader.storage import retry
from streamloader.storage.settings import Storage
from streamloader.storage.timing import Timing


def test_the_default_retries_outlast_two_minutes():
    waits = [retry.delays(failures, Timing()) for failures in range(1, Storage().retries + 1)]
    assert sum(shortest for shortest, _ in waits) > 120
    assert waits == sorted(waits) and all(shortest < longest for shortest, longest in waits)


def test_a_first_contact_gives_up_within_a_second_of_waiting():
    assert retry.delays(1, Timing())[1] + retry.delays(2, Timing())[1] < 1
