from cli.running import failure, report, run
from rig.shards import write_shards


def members(number):
    return [(f"{number}.jpg", b"\xff\xd8" * 50), (f"{number}.txt", b"A\ncat \x1b[2J%d" % number)]


def test_key_shows_one_sample(tmp_path):
    paths = write_shards(tmp_path, [3, 3], members)
    assert report("inspect", tmp_path, "--key", "4") == {
        "key": "4",
        "url": paths[1],
        "members": {
            "jpg": {"bytes": 100, "text": None},
            "txt": {"bytes": 11, "text": "A\ncat \x1b[2J4"},
        },
    }
    shown = run("inspect", tmp_path, "--key", "4").stdout
    assert paths[1] in shown and "A cat" in shown and "\x1b" not in shown
    assert "lacks the key '9'" in failure("inspect", tmp_path, "--key", "9")
