"""pipe: commands."""

import asyncio
import os
from pathlib import Path

import pytest

from rig.shards import payload
from storage.reading import opened, streamed, told_by, whole
from streamloader.storage.errors import StorageError
from streamloader.storage.files import UNSIZED, read_all

CONTENT = payload(6, 1_500_000)


def descriptors():
    return len(os.listdir("/proc/self/fd"))


async def ended(process):
    """Waits for a process that is not our child to be gone, or to be a zombie."""
    async with asyncio.timeout(30):
        while True:
            try:
                if Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] == "Z":
                    return True
            except OSError:
                return True
            await asyncio.sleep(0.01)


async def test_a_command_is_read_from_any_offset(make, tmp_path):
    (tmp_path / "x.tar").write_bytes(CONTENT)
    stores = make()
    (file,) = await opened(stores, f"pipe:cat {tmp_path}/*.tar")
    assert (file.seekable, file.size, file.decision.mapped) == (False, UNSIZED, False)
    assert await read_all(file) == CONTENT
    assert await streamed(file, 1_200_001) == CONTENT[1_200_001:]
    assert await streamed(file, 2_000_000) == b""
    assert file.sibling("sizes.json") is None


@pytest.mark.parametrize(("end", "how"), [("exit 3", "status 3"), ("kill -9 $$", "signal 9")])
async def test_a_failure_is_an_error_with_the_end_of_stderr(make, tmp_path, end, how):
    (tmp_path / "get").write_text("echo data; yes again | head -99999 >&2; echo no luck >&2")
    (file,) = await opened(make(), f"pipe:sh {tmp_path}/get; {end}")
    with pytest.raises(StorageError, match=rf"{how}.*again no luck$") as caught:
        await streamed(file)
    assert len(str(caught.value)) < 1500


async def test_a_command_that_quotes_its_secrets_is_not_repeated(make, tmp_path):
    (tmp_path / "get.sh").write_text('echo "failed: $*" >&2; exit 1')
    words = "-H 'X-Key: SECRET1' -u me:SECRET2 'http://127.0.0.1/x.tar?sig=SECRET3'"
    (file,) = await opened(make(), f"pipe:sh {tmp_path}/get.sh {words}")
    with pytest.raises(StorageError, match=r"failed: .*x\.tar") as caught:
        await streamed(file)
    assert "SECRET" not in told_by(caught.value) + file.url + file.identity


@pytest.mark.parametrize("closer", ["reader", "stores"])
async def test_closing_leaves_no_process_or_descriptor(make, closer):
    stores = make()
    (file,) = await opened(stores, "pipe:sleep 1000 & printf '%9d%9d' $$ $!; wait")
    before, reader = descriptors(), file.reader(0)
    shell, sleeper = map(int, bytes(await reader.read(18)).split())
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(reader.read(1), 0.01)
    await (reader if closer == "reader" else stores).close()
    assert not Path(f"/proc/{shell}").exists() and await ended(sleeper)
    assert descriptors() == before


async def test_a_silent_command_is_warned_of_and_then_ended(make, caplog):
    (file,) = await opened(make(timeout=0.02, retries=2), "pipe:sleep 1000")
    with pytest.raises(StorageError, match="has written nothing"):
        await streamed(file)
    assert "has written nothing" in caplog.text


async def test_a_listed_name_is_never_run(make, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pipe:touch ran #.tar").write_bytes(b"data")
    stores = make()
    files = await opened(stores, ".", "*.tar", *Path().iterdir())
    assert [await whole(stores, file) for file in files] == [b"data"] * 3
    assert not (tmp_path / "ran").exists()


async def test_a_command_that_runs_on_after_its_output_does_not_hold_up_a_cancellation(make):
    stores = make()
    (file,) = await opened(stores, "pipe:echo x; exec sleep 1000 >&-")
    read = asyncio.create_task(read_all(file))
    while not stores.counters.bytes_fetched:
        await asyncio.sleep(0.01)
    await asyncio.wait([read], timeout=0.2)
    read.cancel()
    await asyncio.wait([read], timeout=10)
    assert read.cancelled()
