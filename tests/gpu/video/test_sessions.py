"""The video engines' sessions are reused, and stay within their budget."""

import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamloader.gpu.video.records import Form
from streamloader.gpu.video.sessions import Footprint, SessionPool

SMALL, UPRIGHT, LARGE = (
    Form(4, 8, *size, 1, None) for size in ((640, 360), (360, 640), (3840, 2160))
)
FORMS = [SMALL, UPRIGHT, LARGE, SMALL._replace(codec=8, depth=10), LARGE._replace(codec=10)]


def need(form):
    return Footprint().grown(form, 16).nbytes


class Card:
    """Keeps its own account of the sessions that are open."""

    def __init__(self, budget):
        self.open, self.made, self.lock = set(), 0, threading.Lock()
        self.pool = SessionPool(lambda: Session(self), budget)

    @contextlib.contextmanager
    def decoding(self, form):
        with self.pool.lent(form, 16) as session:
            session.footprint = session.footprint.grown(form, 16)
            yield session


class Session:
    def __init__(self, card):
        self.card, self.footprint = card, Footprint()
        with card.lock:
            card.open.add(self)
            card.made += 1

    def close(self):
        with self.card.lock:
            self.card.open.remove(self)


@pytest.mark.parametrize("budget", [0, 2**28, 2**31, 2**33])
def test_any_clips_stay_within_the_budget_or_go_alone(budget):
    card = Card(budget)

    def decode(form):
        with card.decoding(form) as session:
            time.sleep(0.0005)
            with card.lock:
                taken = sum(one.footprint.nbytes for one in card.open)
                return taken <= budget or (card.open == {session} and taken == need(form))

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(decode, random.Random(0).choices(FORMS, k=200)))
    card.pool.close()
    assert not card.open


def test_clips_of_like_size_share_a_session():
    card = Card(2**33)
    for form in [SMALL, UPRIGHT, FORMS[3]] * 5:
        with card.decoding(form):
            pass
    assert card.made == 1


def test_one_large_clip_does_not_slow_all_later_ones():
    card = Card(need(LARGE))
    with card.decoding(LARGE):
        pass
    for count in range(1, 9):
        with contextlib.ExitStack() as stack:
            assert len({stack.enter_context(card.decoding(SMALL)) for _ in range(count)}) == count


def test_a_clip_waits_for_the_session_that_is_being_made():
    card = Card(2**33)

    def decode():
        with card.decoding(SMALL) as session:
            return session

    with ThreadPoolExecutor(1) as thread:
        with card.decoding(SMALL) as first:
            second = thread.submit(decode)
            time.sleep(0.05)
        assert second.result() is first


def test_a_session_that_cannot_be_made_gives_its_room_back():
    attempts = []

    def new_session():
        attempts.append(None)
        raise MemoryError

    pool = SessionPool(new_session, 0)
    for _ in range(2):
        with pytest.raises(MemoryError), pool.lent(SMALL, 16):
            pass
    assert len(attempts) == 2
