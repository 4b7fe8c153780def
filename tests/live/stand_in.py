"""A relay that plays a family's model, in front of a real server that renders that family's template.

Everything that generates nothing, such as a probe's request for a prompt, goes to the real server.
"""

import aiohttp
from aiohttp import web

from tests.support.model import form_of
from tests.support.wire import CHAT, stream_of

THINKS_FOR = 40  # words, each of them one token to the real server too


class StandIn:
    """`fields` are added to every chat request, and `calls` are the ones that it answered itself."""

    def __init__(self, url, fields):
        self.url, self.fields, self.calls = url, fields, []
        self.app = web.Application()
        self.app.router.add_route("*", "/{path:.*}", self._handle)

    async def _handle(self, request):
        body = await request.json() if request.can_read_body else None
        if body and "messages" in body:
            body |= self.fields
        if request.path == CHAT and "X-Thinkgate-Probe" not in request.headers:
            return self._play(body)
        async with aiohttp.request(request.method, self.url + request.path, json=body) as reply:
            return web.Response(status=reply.status, body=await reply.read(), content_type=reply.content_type)

    def _play(self, body):
        self.calls.append(body)
        reasoning = (
            [] if form_of(body)[0] else [{"reasoning": "T"}, *[{"reasoning": " is"}] * (THINKS_FOR - 1)]
        )
        frames = stream_of([*reasoning, {"content": "42"}])
        return web.Response(body=b"".join(frames), content_type="text/event-stream")
