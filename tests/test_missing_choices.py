"""A reply is finished only when its choices are, and a choice that never came is not."""

import pytest

from tests.support import pure
from tests.support.backend import CLOSE, Stream
from tests.support.wire import DONE, chunk, events_in, usage, usage_chunk


@pytest.mark.parametrize("finished, fails", [(1, True), (2, False)])
async def test_a_broken_stream_fails_unless_every_choice_had_finished(proxy, backend, finished, fails):
    choices = [chunk({"content": "a"}, "stop", index=index) for index in range(finished)]
    backend.replies(Stream([*choices, CLOSE]))
    events = events_in(await (await proxy.chat(n=2, stream=True)).read())
    assert ("error" in events[-1]) == fails


def test_a_stream_with_no_choice_at_all_fails():
    assert pure.chat([usage_chunk(usage(10, 0)), DONE]).outcome.ending.status == "failed"
