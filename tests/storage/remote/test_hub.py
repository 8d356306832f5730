"""hf:// datasets, against a stand-in for the hub."""

import asyncio

import pytest

from rig import s3
from rig.hub import TOKEN, Hub
from rig.proxy import Refuse
from rig.shards import payload
from storage.reading import fetched, opened, told_by, whole
from streamloader.runtime.tasks import cancel
from streamloader.storage.errors import ForbiddenError, MissingError, StorageError
from streamloader.storage.files import read_all
from streamloader.storage.http.responses import Response

ROOT = "hf://datasets/owner/name"
NAMES = ["a.tar", "t/0.tar", "t/1.tar", "t/2 #.tar", "t/deep/3.tar", "t/sizes.json"]


@pytest.fixture
def hub(bucket, proxy, monkeypatch):
    with Hub(bucket, s3.client(proxy.url)) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        hub.push({name: name.encode() for name in NAMES})
        yield hub


async def test_files_folders_and_globs(make, hub):
    stores = make()
    for pattern, names in {
        "/t/{1,0}.tar": ["t/1.tar", "t/0.tar"],
        "/t/*.tar": NAMES[1:4],
        "/**/[a3].tar": ["a.tar", "t/deep/3.tar"],
        "/t": NAMES[1:5],
        "": NAMES[:5],
    }.items():
        files = await opened(stores, ROOT + pattern)
        assert [file.url for file in files] == [f"{ROOT}/{name}" for name in names]
        assert [await whole(stores, file) for file in files] == [name.encode() for name in names]
    assert await read_all(await stores.open(files[1].sibling("sizes.json"))) == b"t/sizes.json"
    for name in ("/b.tar", "/absent/*.tar", "@absent/a.tar"):
        with pytest.raises(MissingError):
            await opened(stores, ROOT + name)
    with pytest.raises(StorageError, match="is not like hf://datasets/OWNER/NAME"):
        await opened(stores, "hf://datasets/owner")


@pytest.mark.parametrize("revision", ["v1", "refs/pr/7", "a%2Fb"])
async def test_a_revision_is_chosen(make, hub, revision):
    hub.push({"a.tar": b"other"}, revision.replace("%2F", "/"))
    stores = make()
    files = await opened(stores, f"{ROOT}@{revision}/*.tar", f"{ROOT}/a.tar")
    assert [await whole(stores, file) for file in files] == [b"other", b"a.tar"]
    assert files[0].version != files[1].version


async def test_a_push_changes_nothing_even_when_a_link_expires(make, hub, proxy):
    stores = make()
    (file,) = await opened(stores, f"{ROOT}/a.tar")
    assert await whole(stores, file) == b"a.tar"
    hub.push({"a.tar": b"newer"})
    proxy.inject(Refuse(403))
    assert await whole(stores, file) == b"a.tar"
    assert sum("/resolve/" in request.path for request in hub.requests) == 2
    assert not any(TOKEN in str(request.headers) for request in proxy.requests)


async def test_a_file_whose_size_is_known_needs_no_listing(make, hub):
    stores = make()
    (file,) = await stores.find([f"{ROOT}/t/0.tar"], (".tar",))
    file.size = 7
    assert await whole(stores, file) == b"t/0.tar"
    assert not any("/tree/" in request.path for request in hub.requests)


async def test_a_link_is_resolved_once_without_a_range_and_shared(
    make, hub, proxy, transport, hurry
):
    hub.push({"a.tar": (content := payload(1, 2**19))})
    stores = make()
    files = await opened(stores, f"{ROOT}/a.tar") + await opened(stores, f"{ROOT}/*.tar")
    spans = [(file, at, 2**18) for file in files for at in range(8)]
    for resolves in (1, 1, 2):
        if resolves == 2:
            proxy.inject(Refuse(403), None, lambda _: len(hub.resolves) < 2)
        proxy.requests.clear()
        assert await fetched(stores, spans) == [content[at:][:size] for _, at, size in spans]
        assert [request.range for request in hub.resolves] == [None] * resolves
    agents = [request.headers["User-Agent"] for request in proxy.requests]
    assert any("object_store" in agent for agent in agents) == (transport == "obstore")


async def test_an_https_link_to_the_hub_is_resolved_once_too(make, hub, proxy):
    stores = make(headers={"Authorization": f"Bearer {TOKEN}"})
    (file,) = await opened(stores, f"{hub.url}/datasets/owner/name/resolve/main/t/0.tar")
    assert await fetched(stores, [(file, at, 1) for at in (0, 2, 4)]) == [b"t", b"0", b"t"]
    assert [request.range for request in hub.resolves] == [None]
    assert not any(TOKEN in str(request.headers) for request in proxy.requests)
    hub.push({"t/0.tar": b"T/0.TAR"})
    proxy.inject(Refuse(403), None, lambda _: len(hub.resolves) < 2)
    with pytest.raises(StorageError, match="changed while"):
        await whole(stores, file)


async def test_a_spent_quota_is_waited_out_while_known_links_go_on(make, hub, caplog):
    stores = make()
    known, new = await opened(stores, f"{ROOT}/t/{{0,1}}.tar")
    await whole(stores, known)
    hub.refusals = [{"RateLimit": '"resolvers";r=0;t=1'}, {"RateLimit": '"resolvers";r=0;t=290'}]
    waiting = asyncio.create_task(whole(stores, new))
    while not caplog.text:
        await asyncio.sleep(0.01)
    assert "429, and asks for a wait of 290 s" in caplog.text
    assert await whole(stores, known) == b"t/0.tar"
    assert len(hub.resolves) == 3 and not waiting.done()
    await cancel([waiting])


@pytest.mark.parametrize(
    ("header", "seconds"),
    [('"api";r=0;t=55', 55), ('"a";r=9;t=900, "b"; r=0; t=20', 20), ("soon", 0), (";t=", 0)],
)
def test_only_a_spent_quota_asks_for_a_wait(header, seconds):
    assert Response(429, {"ratelimit": header}).retryable().retry_after == seconds


async def test_the_token_file_is_used_and_a_wrong_token_explained(
    make, hub, cache_home, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", "hf_SECRET")
    with pytest.raises(ForbiddenError, match="HF_TOKEN") as caught:
        await opened(make(), ROOT)
    assert "SECRET" not in told_by(caught.value)
    monkeypatch.delenv("HF_TOKEN")
    (cache_home / "huggingface").mkdir()
    (cache_home / "huggingface/token").write_text(TOKEN + "\n")
    assert len(await opened(make(), ROOT)) == 5


@pytest.mark.parametrize(
    ("kind", "api", "link"),
    [("", "models", ""), ("models/", "models", ""), ("spaces/", "spaces", "/spaces")],
)
async def test_models_and_spaces_are_read_too(make, hub, kind, api, link):
    (file,) = await opened(make(), f"hf://{kind}owner/name/a.tar")
    assert await read_all(file) == b"a.tar"
    assert hub.requests[0].path.startswith(f"/api/{api}/owner/name/")
    assert hub.requests[-1].path.startswith(f"{link}/owner/name/resolve/")
