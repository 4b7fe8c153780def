"""Replacing a key: `key_file`, and stored responses that belong to the key's name."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from proxy.config.reloading import Source
from proxy.config.settings import Settings
from proxy.core.errors import StartupError
from proxy.store.opening import make_store, opened
from tests.support.operating import as_key, keys
from tests.support.wire import RESPONSES

FIXTURES = Path(__file__).parent / "fixtures"
FOR_EVER = {"store_max_days": 365_000}


@pytest.fixture
def secret(tmp_path):
    return tmp_path / "secret"


@pytest.fixture
def source(tmp_path, secret):
    named = {"a": {"key_file": str(secret)}} | keys("other")
    (tmp_path / "c.yaml").write_text(json.dumps({"keys": named}))
    return Source({"demo": True}, tmp_path / "c.yaml")


def test_a_key_file_as_people_save_it_reads_like_a_clean_one(source, secret):
    secret.write_bytes(b"\xef\xbb\xbfsk-old \r\n\r\nsk-new")
    settings = source.load()
    assert settings.keys["a"].secrets == ["sk-old", "sk-new"] and "sk-old" not in repr(settings)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "cannot be read"),
        (b" \n", "has no key"),
        (b"sk-a b", "no spaces"),
        (b"sk-other", "the same key"),
    ],
)
def test_a_bad_key_file_is_named_and_not_quoted(source, secret, content, said):
    if content:
        secret.write_bytes(content)
    with pytest.raises(StartupError, match=said) as refusal:
        source.load()
    assert "sk-" not in str(refusal.value)


def test_a_key_file_is_watched_and_its_loss_is_reported_once(source, secret):
    secret.write_text("sk-old")
    running = source.load()
    secret.unlink()
    assert [source.has_changed(), source.has_changed()] == [False, True]
    with pytest.raises(StartupError):
        source.reload(running)
    assert not source.has_changed()
    secret.write_text("sk-new")
    assert [source.has_changed(), source.has_changed()] == [False, True]
    assert source.reload(running)[0].keys["a"].secrets == ["sk-new"]


def last_response_in(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT key FROM responses ORDER BY created DESC").fetchone()[0].partition(":")[2]


async def test_a_conversation_stored_under_a_secret_goes_on_and_outlives_it(start_proxy, backend, tmp_path):
    old = last_response_in(copy := shutil.copy(FIXTURES / "store-v1.db", tmp_path))
    proxy = await start_proxy(store=f"sqlite:///{copy}", keys={"a": {"key": "sk-fixture"}}, **FOR_EVER)
    later = (await (await proxy.respond(as_key("fixture"), previous_response_id=old)).json())["id"]
    await proxy.gateway.reload(Settings(upstream=backend.url, keys=keys("a", "b"), **FOR_EVER))
    statuses = [(await proxy.respond(as_key(name), previous_response_id=later)).status for name in "ba"]
    assert statuses == [400, 200] and backend.seen[-1]["messages"][0]["content"] == "Weather?"


async def test_a_secret_that_is_another_keys_name_opens_nothing_of_that_key(start_proxy, tmp_path):
    proxy = await start_proxy(store=f"sqlite:///{tmp_path}/r.db", api_key=["a"], keys=keys("a"))
    made = (await (await proxy.respond(as_key("a"))).json())["id"]
    assert (await proxy.get(f"{RESPONSES}/{made}", headers={"Authorization": "Bearer a"})).status == 404


async def test_a_database_with_a_named_owner_and_a_quota_opens_whole(start_proxy, tmp_path):
    last = last_response_in(copy := shutil.copy(FIXTURES / "store-v1-named.db", tmp_path))
    proxy = await start_proxy(store=f"sqlite:///{copy}", keys=keys("search"), **FOR_EVER)
    stored = await (await proxy.get(f"{RESPONSES}/{last}", headers=as_key("search"))).json()
    assert stored["status"] == "completed"
    async with opened(store := make_store(proxy.gateway.settings)):
        (shares,) = await store.read_shares(["reasoning:2026-12:search"])
    assert sum(shares.values()) == stored["usage"]["output_tokens_details"]["reasoning_tokens"] > 0
