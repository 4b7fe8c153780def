"""`reasoning_quota`, on SQLite and on a real Redis server, with a clock that the test sets."""

import sqlite3
from contextlib import closing
from datetime import datetime

import pytest

from proxy.config.settings import Settings
from proxy.reasoning.spend import Spend
from proxy.server.gateway import Gateway
from proxy.server.sharing.quotas import Quotas
from proxy.store.base import StoreError
from proxy.store.opening import opened
from proxy.telemetry.record import Record
from tests.support.operating import as_key, budget_of, keys, request_lines, stalled, thinks
from tests.support.wire import HI, usage
from tests.test_store import redis_url, store_at, url  # noqa: F401


class Worker(Quotas):
    def __init__(self, store, per="day", now="2031-01-15T12:00:00"):
        named = Settings(demo=True, keys=keys("a", reasoning_quota={"tokens": 100, "per": per})).keys
        super().__init__(store, lambda: named, lambda: datetime.fromisoformat(f"{self.now}Z").timestamp())
        self.now, self.quota = now, named["a"].reasoning_quota

    async def synced(self):
        await self.sync()
        return self.spent("a", self.quota)


@pytest.mark.parametrize(
    ("per", "first", "last", "after"),
    [
        ("hour", "2031-03-30T01:00:00", "2031-03-30T01:59:59", "2031-03-30T02:00:00"),
        ("day", "2031-12-31T00:00:00", "2031-12-31T23:59:59", "2032-01-01T00:00:00"),
        ("month", "2032-02-01T00:00:00", "2032-02-29T23:59:59", "2032-03-01T00:00:00"),
        ("month", "2031-01-01T00:00:00", "2031-01-31T23:59:59", "2032-01-01T00:00:00"),
    ],
)
async def test_a_count_lasts_for_its_whole_period_in_utc_and_no_longer(url, per, first, last, after):  # noqa: F811
    async with opened(store := store_at(url)):
        early, late = Worker(store, per, first), Worker(store, per, last)
        early.charge("a", 60)
        await early.sync()
        late.charge("a", 5)
        await late.sync()
        assert await Worker(store, per, last).synced() == 65
        early.now = late.now = after
        early.charge("a", 7)
        assert [await early.synced(), await late.synced()] == [7, 7]


async def test_a_write_whose_answer_was_lost_is_not_counted_twice(url, monkeypatch):  # noqa: F811
    async with opened(store := store_at(url)):
        write, worker = store.write_shares, Worker(store)

        async def lands_and_fails(*arguments):
            await write(*arguments)
            raise StoreError("timeout")

        worker.charge("a", 60)
        with monkeypatch.context() as patch, pytest.raises(StoreError):
            patch.setattr(store, "write_shares", lands_and_fails)
            await worker.sync()
        worker.charge("a", 1)
        assert [await worker.synced(), await Worker(store).synced()] == [61, 61]


async def test_a_locked_store_loses_no_count_and_old_counts_are_removed(tmp_path):
    async with opened(store := store_at(f"sqlite:///{tmp_path}/r.db")):
        (worker := Worker(store)).charge("a", 60)
        with closing(sqlite3.connect(tmp_path / "r.db")) as db:
            db.execute("BEGIN IMMEDIATE")
            with pytest.raises(StoreError):
                await worker.sync()
            db.rollback()
            assert [await worker.synced(), await Worker(store).synced()] == [60, 60]
            worker.now = "2031-01-20T00:00:00"
            worker.charge("a", 1)
            await worker.sync()
            assert db.execute("SELECT amount FROM shares").fetchall() == [(1,)]


async def test_what_the_last_request_spent_is_written_at_the_stop(url):  # noqa: F811
    quota = {"tokens": 100, "per": "month"}
    settings = Settings(upstream="http://127.0.0.1:9", store=url, keys=keys("a", reasoning_quota=quota))
    async with (gateway := Gateway(settings)).running():
        gateway.reporter.report(Record("id", "chat", "POST", "/", key="a", spends=[Spend(usage(1, 70, 70))]))
    async with (gateway := Gateway(settings)).running():
        await gateway.quotas.sync()
        assert gateway.quotas.spent("a", settings.keys["a"].reasoning_quota) == 70


async def test_a_key_that_has_spent_its_quota_thinks_less_even_if_it_left(start_proxy, backend, capsys):
    quota = {"tokens": 100, "per": "month", "then": 16}
    proxy, backend.script = await start_proxy(keys=keys("a", "b", reasoning_quota=quota)), thinks
    for spent, expected in ((98, (500, None)), (0, (16, "quota"))):
        async with stalled(proxy, as_key("a"), seed=spent):
            pass
        await request_lines(proxy, capsys)
        assert await budget_of(proxy, as_key("a"), thinking_token_budget=500) == expected
    assert await budget_of(proxy, as_key("b")) == (None, None)


async def test_a_key_with_a_quota_is_not_relayed_to_the_backends_own_messages(start_proxy, backend):
    named = keys("a", reasoning_quota={"tokens": 100, "per": "day"}) | keys("b")
    proxy = await start_proxy(dialect="generic", keys=named)
    for name in named:
        await proxy.post(
            "/v1/messages", json={"model": "m", "max_tokens": 9, "messages": [HI]}, headers=as_key(name)
        )
    assert [request.path for request, _ in backend.requests] == ["/v1/chat/completions", "/v1/messages"]
