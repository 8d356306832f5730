"""Signal handlers, which run between any two steps of the trainer's thread."""

import textwrap

from rig import child

PRELUDE = """
import itertools, signal, sys, threading
import streamloader as sl

data = sl.external(lambda info: {"cls": info.idx_in_epoch}, length=40)
loader = sl.Loader(data, fields={"n": sl.Int("cls")}, batch_size=2, prefetch=3, device="cpu")
delays = (1e-6 * (1 + step % 300) for step in itertools.count())
list(loader)
"""


def run(program):
    child.run(PRELUDE + textwrap.dedent(program))


def test_a_handler_may_ask_for_the_statistics_and_the_state():
    run("""
    def report(*_):
        loader.stats(), loader.state_dict()
        signal.setitimer(signal.ITIMER_REAL, 3e-4 + next(delays))

    signal.signal(signal.SIGALRM, report)
    report()
    count = sum(1 for _ in range(100) for _ in loader)
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    assert loader.stats()["batches"] == count + 20 == 2020
    """)


def test_interrupts_lose_no_batch_and_leave_no_lock_held():
    run("""
    def interrupt(_, frame):
        while frame and frame.f_code.co_name != "__next__":
            frame = frame.f_back
        if frame:
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt)
    sys.unraisablehook = lambda _: None
    for epoch in range(1, 150):
        batches, seen = iter(loader), []
        while len(seen) < 40:
            signal.setitimer(signal.ITIMER_REAL, next(delays))
            try:
                seen += next(batches)["n"].tolist()
            except KeyboardInterrupt:
                pass
        assert seen == list(range(40)), seen
        assert loader.state_dict()["epoch"] == epoch
        (asker := threading.Thread(target=loader.stats, daemon=True)).start()
        asker.join(30)
        assert not asker.is_alive()
    """)
