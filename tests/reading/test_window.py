import weakref

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamloader.order.delay import Delay
from streamloader.reading.window import Window
from streamloader.samples.table import Buffer, Samples


def chunk(places, buffer, fixed_keys):
    """Everything about a sample follows from its place. Keys grow longer, and URLs come in runs."""
    table = Samples.blank((("txt",),), len(places))
    table.buffer[:], table.offset[:, 0] = buffer, places
    urls = {run: str(run) for run in (places // 3).tolist()}
    table.url[:] = [urls[run] for run in (places // 3).tolist()]
    keys = np.array([b"%d" % place for place in places], bytes if fixed_keys else object)
    return Samples(**vars(table) | {"key": keys})


@given(
    width=st.integers(1, 300),
    lengths=st.lists(st.integers(1, 60), min_size=1, max_size=20),
    run=st.sampled_from([1, 7]),
    most=st.integers(1, 40),
    gone=st.floats(0, 1),
    fixed_keys=st.booleans(),
)
def test_samples_leave_whole_and_by_their_release_keys(width, lengths, run, most, gone, fixed_keys):
    delay, count = Delay(7, width, run), sum(lengths)
    delivered = int(gone * (count - 1))
    window, out = Window(delay, delay.next_key(delivered, count)), []
    for places in np.split(np.arange(count), np.cumsum(lengths)[:-1]):
        buffer = Buffer(memoryview(b""), int(places[0]))
        window.add(places, chunk(places, buffer, fixed_keys), int(places[-1]) + 1)
        while window.ready >= most:
            out.append(window.pop(most)[1])
    window.end()
    while window.ready:
        out.append(window.pop(most)[1])

    samples, expected = (
        Samples.joined(out),
        np.argsort(delay.release_keys(np.arange(count)))[delivered:],
    )
    starts = np.repeat(np.cumsum(lengths) - lengths, lengths)
    assert samples.offset[:, 0].tolist() == expected.tolist()
    assert samples.keys() == list(map(str, expected))
    assert samples.url.tolist() == list(map(str, expected // 3))
    assert [buffer.address for buffer in samples.buffer] == starts[expected].tolist()


def test_a_buffer_is_let_go_by_the_time_that_its_chunk_leaves_the_budget():
    window, held = Window(Delay(7, 50), 0), {}
    for end in range(10, 1000, 10):
        memory = np.zeros(1, np.uint8)
        window.add(
            places := np.arange(end - 10, end), chunk(places, Buffer(memory.data), True), end
        )
        held[end] = weakref.ref(memory)
        while window.ready:
            window.pop(4)
        assert all(alive() is None for end, alive in held.items() if end <= window.oldest)
    assert window.oldest > 900
