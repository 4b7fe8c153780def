"""The same tests on SQLite and on a real Redis server."""

import asyncio
import re
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest
import redis

from proxy.config.loading import load_settings
from proxy.config.settings import Settings
from proxy.core.errors import StartupError
from proxy.store.base import Entry, StoreError
from proxy.store.opening import make_store, opened
from tests.support.backend import Stream
from tests.support.process import free_port, started, wait_for_port
from tests.support.wire import HI, RESPONSES, TOOL, call, chunk, events_in, final_response, stream_of

DAY = 86_400
NOW = 4e9


def redis_server(port, folder):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed, so the Redis store is not tested")
    return started(["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", folder])


@pytest.fixture
def redis_url(tmp_path):
    port = free_port()
    with redis_server(port, tmp_path):
        wait_for_port(port)
        yield f"redis://127.0.0.1:{port}"


@pytest.fixture(params=["sqlite", "redis"])
def url(request, tmp_path):
    return request.getfixturevalue("redis_url") if request.param == "redis" else f"sqlite:///{tmp_path}/r.db"


@pytest.fixture
async def proxy(start_proxy, url):
    return await start_proxy(store=url)


def store_at(url, **options):
    return make_store(Settings(demo=True, store=url, **options))


async def respond(proxy, **fields):
    return await (await proxy.respond(**fields)).json()


def contents(request):
    return [message["content"] for message in request["messages"]]


async def test_a_chain_continues_on_another_proxy_without_old_instructions(proxy, start_proxy, backend, url):
    first = await respond(proxy, input="one", instructions="old")
    second = await respond(await start_proxy(store=url), input="two", previous_response_id=first["id"])
    await respond(proxy, input="three", previous_response_id=second["id"])
    assert contents(backend.seen[-1]) == ["one", "ok", "two", "ok", "three"]


async def test_the_size_of_a_read_is_known_beforehand(url):
    async with opened(store := store_at(url)):
        await store.save("a", Entry(None, b"1" * 100, b"r" * 5), NOW)
        await store.save("b", Entry("a", b"2" * 10, b"r"), NOW)
        assert [await store.size(*asked) for asked in (("b", 1000), ("b", 0), ("c", 1000))] == [111, 11, 0]


async def test_a_gap_in_a_chain_is_an_error_that_names_it(proxy):
    first = await respond(proxy)
    second = await respond(proxy, previous_response_id=first["id"])
    assert (await (await proxy.delete(f"{RESPONSES}/{first['id']}")).json())["deleted"] is True
    error = (await respond(proxy, previous_response_id=second["id"]))["error"]
    assert error["code"] == "previous_response_not_found" and first["id"] in error["message"]


async def test_references_to_output_and_input_items(proxy, backend):
    first = await respond(proxy, input="one")
    (given,) = (await (await proxy.get(f"{RESPONSES}/{first['id']}/input_items")).json())["data"]
    await respond(
        proxy, input=[{"id": given["id"]}, {"type": "item_reference", "id": first["output"][0]["id"]}, HI]
    )
    assert contents(backend.seen[-1]) == ["one", "ok", "hi"]


async def test_to_another_credential_a_response_does_not_exist(proxy):
    mine, theirs = {"Authorization": "Bearer mine"}, {"Authorization": "Bearer theirs"}
    response = await respond(proxy, headers=mine)
    path = f"{RESPONSES}/{response['id']}"
    for headers in (theirs, None):
        replies = [
            await proxy.get(path, headers=headers),
            await proxy.get(f"{path}/input_items", headers=headers),
            await proxy.delete(path, headers=headers),
            await proxy.respond(headers, previous_response_id=response["id"]),
            await proxy.respond(headers, input=[{"id": response["output"][0]["id"]}]),
        ]
        assert [reply.status for reply in replies] == [404, 404, 404, 400, 400]
    assert await (await proxy.get(path, headers=mine)).json() == response


async def test_input_items_are_paged(proxy):
    response = await respond(proxy, input=[{"role": "user", "content": str(n)} for n in range(5)])

    async def page(**query):
        body = await (await proxy.get(f"{RESPONSES}/{response['id']}/input_items", params=query)).json()
        return body, "".join(item["content"][0]["text"] for item in body.get("data", ()))

    first, texts = await page(limit=3)
    assert (texts, first["has_more"]) == ("432", True)
    rest, texts = await page(limit=3, after=first["last_id"])
    assert (texts, rest["has_more"], (await page(order="asc"))[1]) == ("10", False, "01234")
    assert [(await page(**bad))[0]["error"]["param"] for bad in ({"limit": 0}, {"after": "x"})] == [
        "limit",
        "after",
    ]


@pytest.mark.parametrize(
    "frames, status",
    [
        (stream_of([call(0, "c", "f", '{"a')], "length"), "incomplete"),
        ([chunk(call(0, "c", "f", '{"a'))], "failed"),
    ],
)
async def test_a_cut_off_reply_is_stored_as_such_and_can_be_continued(proxy, backend, frames, status):
    backend.replies(Stream(frames))
    response = final_response(events_in(await (await proxy.respond(stream=True, tools=[TOOL])).read()))
    assert (await (await proxy.get(f"{RESPONSES}/{response['id']}")).json())["status"] == status
    await proxy.respond(previous_response_id=response["id"])
    assert contents(backend.seen[-1]) == ["hi\n\nhi"]


async def test_a_turn_takes_the_same_space_however_long_its_chain(proxy, monkeypatch):
    sizes, save, previous = [], proxy.gateway.store.save, None
    monkeypatch.setattr(proxy.gateway.store, "save", lambda *args: sizes.append(args[1].size) or save(*args))
    for _ in range(12):
        previous = (await respond(proxy, previous_response_id=previous))["id"]
    assert len(sizes) == 12 and len(set(sizes[1:])) == 1


async def test_entries_expire_and_are_swept(url):
    async with opened(store := store_at(url, store_max_days=1)):
        await store.save("old", Entry(None, b"1", b""), NOW)
        await store.save("new", Entry("old", b"2", b""), NOW + 10)
        assert await store.chain("new", NOW + DAY - 1, 9) == [("old", b"2"), (None, b"1")]
        assert await store.chain("new", NOW + DAY - 1, 0) == [("old", b"2")]
        assert await store.chain("new", NOW + DAY + 1, 9) == [("old", b"2")]
        assert (await store.load("old", NOW + DAY + 1), await store.delete("old", NOW + DAY + 1)) == (
            None,
            False,
        )
        await store.sweep(NOW + DAY + 1)
        assert (await store.load("old", NOW), await store.load("new", NOW)) == (None, Entry("old", b"2", b""))


async def test_the_oldest_entries_make_room(url):
    async with opened(store := store_at(url, store_max_bytes=30)):
        for number in range(6):
            await store.save(str(number), Entry(None, b"x" * 10, b""), NOW + number)
            if number == 4:
                await store.delete("3", NOW)
        assert [key for key in "012345" if await store.load(key, NOW)] == ["2", "4", "5"]


async def test_a_response_larger_than_the_store_is_answered_but_not_kept(start_proxy, url):
    response = await respond(await start_proxy(store=url, store_max_bytes=100))
    assert (response["status"], response["store"]) == ("completed", False)


async def test_a_newer_format_is_refused(url):
    if url.startswith("redis"):
        with redis.from_url(url) as client:
            client.set("thinkgate:format", 2)
    else:
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
            db.execute("PRAGMA user_version = 2")
    with pytest.raises(StartupError, match="format version 2"):
        await store_at(url).open()


async def test_with_redis_down_answers_arrive_and_storing_resumes(start_proxy, tmp_path):
    port = free_port()
    proxy = await start_proxy(store=f"redis://127.0.0.1:{port}")
    for _ in range(2):
        unstored = await respond(proxy)
        assert (unstored["status"], unstored["store"]) == ("completed", False)
        assert (await proxy.respond(previous_response_id=unstored["id"])).status == 503
        with redis_server(port, tmp_path):
            wait_for_port(port)
            assert (await respond(proxy))["store"] is True


async def test_with_the_disk_full_answers_arrive_and_storing_resumes(start_proxy, tmp_path):
    proxy = await start_proxy(store=f"sqlite:///{tmp_path}/r.db")
    store = proxy.gateway.store
    for pages, stored in ((1, False), (10_000, True)):
        await store._run(lambda pages=pages: store._db.execute(f"PRAGMA max_page_count = {pages}").fetchall())
        response = await respond(proxy, input="x" * 50_000)
        assert (response["status"], response["store"]) == ("completed", stored)


async def test_the_files_are_private_and_hold_no_key(start_proxy, tmp_path):
    await respond(
        await start_proxy(store=f"sqlite:///{tmp_path}/r.db"), headers={"Authorization": "Bearer sk-secret"}
    )
    files = list(tmp_path.iterdir())
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    assert not any(b"sk-secret" in file.read_bytes() for file in files)


async def test_another_programs_database_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "theirs.db")) as db:
        db.execute("CREATE TABLE theirs (x)")
    with pytest.raises(StartupError, match="another program"):
        await store_at(f"sqlite:///{tmp_path}/theirs.db").open()


async def test_a_database_of_format_1_opens_whole(start_proxy, backend, tmp_path):
    copy = shutil.copy(Path(__file__).parent / "fixtures" / "store-v1.db", tmp_path)
    with closing(sqlite3.connect(copy)) as db:
        last = db.execute("SELECT key FROM responses ORDER BY created DESC").fetchone()[0].partition(":")[2]
    proxy = await start_proxy(store=f"sqlite:///{copy}", store_max_days=365_000)
    owner = {"Authorization": "Bearer sk-fixture"}
    stored = await (await proxy.get(f"{RESPONSES}/{last}", headers=owner)).json()
    assert (stored["status"], stored["output"][0]["content"][0]["text"]) == ("completed", "It is sunny.")
    await proxy.respond(owner, previous_response_id=last)
    assert contents(backend.seen[0]) == ["Weather?", "", "sunny", "It is sunny.", "hi"]


async def test_half_an_emoji_in_a_reply_does_not_reach_the_backend_in_a_later_turn(proxy, backend):
    backend.replies(Stream(stream_of([{"content": "x\ud83d"}])))
    await respond(proxy, previous_response_id=(await respond(proxy))["id"])
    assert contents(backend.seen[-1])[1] == "x\ufffd"


async def test_references_count_towards_the_limit_on_a_body(start_proxy, backend, url):
    proxy = await start_proxy(store=url, max_body_bytes=10_000)
    backend.replies(Stream(stream_of([{"content": "x" * 3000}])))
    reference = {"id": (await respond(proxy))["output"][0]["id"]}
    assert [(await proxy.respond(input=[reference] * times)).status for times in (2, 4)] == [200, 413]


async def test_a_chain_past_the_body_limit_is_a_context_overflow(start_proxy, url):
    proxy, codes, previous = await start_proxy(store=url, max_body_bytes=10_000), [], None
    for _ in range(4):
        response = await respond(proxy, input="x" * 4000, previous_response_id=previous)
        codes.append(response["error"] and response["error"]["code"])
        previous = response.get("id")
    assert codes == [None, None, None, "context_length_exceeded"]


async def test_a_sqlite_save_that_was_given_up_is_not_written_late(tmp_path):
    store = store_at(f"sqlite:///{tmp_path}/r.db")
    async with opened(store):
        await store.sweep(NOW)
        with closing(sqlite3.connect(tmp_path / "r.db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(store.save("k", Entry(None, b"1", b"2"), NOW), 0.05)
        assert await store.load("k", NOW) is None


async def test_a_redis_save_whose_answer_was_lost_is_taken_back(redis_url, monkeypatch):
    store, entry = store_at(redis_url), Entry(None, b"1", b"2")
    save = store._scripts["save"]

    async def saves_and_fails(args):
        await save(args=args)
        raise redis.TimeoutError

    async with opened(store):
        with monkeypatch.context() as patch, pytest.raises(StoreError):
            patch.setitem(store._scripts, "save", saves_and_fails)
            await store.save("k", entry, NOW)
        assert await store.load("k", NOW) is None
        await store.save("k", entry, NOW)  # as if it had only now arrived
        assert await store.load("k", NOW) is None


@pytest.mark.parametrize("mark", ["/", "?", "#", "[", "/0?x=", ":", "&"])
@pytest.mark.parametrize(
    "shape",
    [
        "redis://:{}@127.0.0.1:{port}",
        "redis://:12{}@127.0.0.1:{port}",
        "redis://127.0.0.1:{port}?password={}",
    ],
)
async def test_no_part_of_a_redis_password_reaches_a_message(shape, mark, capsys):
    url = shape.format(f"hunter{mark}gatherer", port=free_port())
    try:
        store = make_store(load_settings({"demo": True, "store": url}))
        async with opened(store):
            said = store.location
    except StartupError as error:
        said = str(error)
    logged = re.sub('"timestamp":"[^"]*"', "", capsys.readouterr().err)  # a time may have ":12" in it
    assert not re.search("hunter|gatherer|:12\\b", said + logged)


async def test_after_a_failover_the_next_save_reaches_the_new_primary(redis_url, tmp_path):
    store, entry, port = store_at(redis_url), Entry(None, b"1", b"2"), free_port()
    with redis_server(port, tmp_path), redis.from_url(redis_url) as old:
        wait_for_port(port)
        await store.save("before", entry, NOW)
        old.replicaof("127.0.0.1", port)
        # The address now leads to the new primary, as a Service's would, and open connections stay.
        for connection in store._redis.connection_pool._available_connections:
            connection.port = port
        await store.save("after", entry, NOW)
        assert await store.load("after", NOW) == entry
        await store.close()
