"""A Python source whose shuffle window does not fit `memory`."""

import pytest

import streamloader as sl
from rig import child
from rig.reading import labelled, plain, saved

FIELDS = {"label": sl.Int("cls"), "x": sl.Bytes("bin", default=b"none")}


def rows():
    for n in range(300):
        members = {"bin": bytes([n % 251]) * (n * 997 % 200_000)} if n % 5 else {}
        yield {"cls": b"?" if n % 37 == 3 else n} | members


@pytest.mark.parametrize("stages", [[], [sl.Filter(lambda sample: sample["label"] % 3 > 0)]])
def test_the_batches_and_states_are_the_same_with_little_memory(stages):
    data = sl.external(rows)
    options = {"fields": FIELDS, "shuffle": True, "on_error": "skip", "stages": stages}
    with labelled(data, **options) as loader:
        expected = [(plain(batch), saved(loader)) for batch in loader]
    with labelled(data, memory="4MiB", **options) as loader:
        assert [(plain(batch), saved(loader)) for batch in loader] == expected
        loader.load_state_dict(expected[20][1])
        assert list(map(plain, loader)) == [batch for batch, _ in expected[21:]]


def test_memory_holds():
    code = """
        import streamloader as sl
        from rig.child import peak_mebibytes as peak

        def rows():
            for n in range(1200):
                yield {"bin": b"%6d" % n * 2**16}

        options = {"batch_size": 8, "shuffle": True, "memory": "32MiB", "device": "cpu"}
        with sl.Loader(sl.external(rows), **options) as loader:
            before = peak()
            seen = {int(x[-6:]) for batch in loader for x in batch["bin"]}
        print(len(seen), peak() - before)
    """
    count, grown = map(int, child.run(code).split())
    assert count == 1200 and grown < 130  # the window has 375 MiB
