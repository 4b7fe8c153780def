"""Work that is shared or put off to save time must leave each limit as it was."""

import pytest

from proxy.config.settings import Settings
from proxy.core.codec import dumps
from proxy.core.errors import ApiError
from proxy.core.values import MOST_VALUES
from proxy.server import parsing
from proxy.server.gateway import Gateway
from proxy.upstream.http.alarms import Alarms
from tests.support.operating import eventually


async def test_a_finished_request_leaves_no_alarm_set(proxy, monkeypatch):
    used, set_alarm = set(), Alarms.set
    monkeypatch.setattr(Alarms, "set", lambda alarms, alarm: used.add(alarms) or set_alarm(alarms, alarm))
    await (await proxy.chat()).read()
    await eventually(lambda: proxy.gateway.drain.in_flight, 0)
    assert len(used) == 2, "one for the backend's silence, and one for the client's"
    assert not any(alarms._due for alarms in used)


@pytest.mark.parametrize(("settings", "values"), [({}, MOST_VALUES), ({"max_memory": "128MiB"}, 900_000)])
async def test_too_many_values_are_refused_before_they_are_parsed(monkeypatch, settings, values):
    monkeypatch.setattr(parsing, "read_request", lambda *_, **__: pytest.fail("it was parsed"))
    gateway = Gateway(Settings(upstream="http://127.0.0.1:1", store="none", **settings))
    with pytest.raises(ApiError):
        await parsing.parse_request(dumps({"list": [0] * values}), gateway.settings, gateway.new_charges())
