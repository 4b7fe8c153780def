"""Timeouts that share a timer, on a clock that the test moves."""

import pytest

from proxy.upstream.http.alarms import Alarms


class Loop:
    def __init__(self):
        self.now, self.timers = 0, []

    def time(self):
        return self.now

    def call_at(self, when, callback):
        self.timers.append((when, callback))

    def run_until(self, end):
        while self.timers and self.timers[0][0] <= end:
            self.now, callback = self.timers.pop(0)
            callback()
        self.now = end


def test_each_alarm_rings_at_its_own_time_unless_it_is_cancelled():
    loop, rung = Loop(), []
    alarms = Alarms(loop, 10)
    each = [lambda name=name: rung.append((name, loop.now)) for name in "abcd"]
    for at, alarm in enumerate(each):
        loop.run_until(at)
        alarms.set(alarm)
    alarms.cancel(each[0])
    alarms.cancel(each[2])
    assert len(loop.timers) == 1
    loop.run_until(50)
    assert (rung, loop.timers) == ([("b", 11), ("d", 13)], [])
    alarms.set(each[0])
    loop.run_until(99)
    assert rung[2:] == [("a", 60)]


def test_an_alarm_may_set_itself_again():
    loop, rung = Loop(), []
    alarms = Alarms(loop, 10)

    def again():
        rung.append(loop.now)
        alarms.set(again)

    alarms.set(again)
    loop.run_until(35)
    assert (rung, len(loop.timers)) == ([10, 20, 30], 1)


def test_an_alarm_that_fails_does_not_silence_the_rest():
    loop, rung = Loop(), []
    alarms = Alarms(loop, 10)
    alarms.set(lambda: 1 / 0)
    alarms.set(lambda: rung.append(loop.now))
    with pytest.raises(ZeroDivisionError):
        loop.run_until(20)
    loop.run_until(20)
    assert rung == [10]
