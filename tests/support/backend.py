"""A scriptable backend on loopback."""

import asyncio
import json
from dataclasses import dataclass, field

from aiohttp import web

from tests.support.wire import completion, stream_of

RESET, CLOSE = object(), object()


@dataclass
class Stream:
    """Each step is bytes to send, an Event to wait for, or an end to the connection: RESET or CLOSE."""

    steps: list
    headers: dict = field(default_factory=dict)


def forever():
    return asyncio.Event()


def says_ok(body):
    return Stream(stream_of([{"content": "ok"}])) if body.get("stream") else completion({"content": "ok"})


class Backend:
    """`script`, which may be async, maps a request's JSON to a Stream, dict, web.Response or RESET."""

    def __init__(self, owner="vllm", models=("m",)):
        self.owner, self.models = owner, models
        self.script = says_ok
        self.seen, self.requests = [], []
        self.probes, self.probe_script = [], None  # with no script, a probe gets a 503
        self.reached, self.hung_up = asyncio.Event(), asyncio.Event()
        self.written = 0
        self.renders = False  # whether `script` also answers /tokenize for a list of messages
        self.listing_status, self.listings = 200, 0
        self.url = None
        self.app = web.Application(client_max_size=0, handler_args={"auto_decompress": False})
        self.app.router.add_get("/v1/models", self._models)
        self.app.router.add_get("/api/version", self._version)
        self.app.router.add_post("/tokenize", self._tokenize)
        self.app.router.add_route("*", "/{path:.*}", self._scripted)

    def replies(self, *replies):
        """Give these replies in turn, and the last one from then on."""
        queue = list(replies)
        self.script = lambda _: queue.pop(0) if len(queue) > 1 else queue[0]

    async def _models(self, request):
        self.listings += 1
        models = [{"id": name, "owned_by": self.owner} for name in self.models]
        return web.json_response({"object": "list", "data": models}, status=self.listing_status)

    async def _version(self, request):
        return web.json_response({"version": "1"}, status=200 if self.owner == "library" else 404)

    async def _tokenize(self, request):
        body = await request.json()
        if "messages" in body:
            return await self._scripted(request) if self.renders else web.Response(status=404)
        return web.json_response({"tokens": (body.get("prompt") or body["content"]).split()})

    async def _probed(self, request, body):
        self.probes.append((request, body))
        reply = self.probe_script(body) if self.probe_script else web.Response(status=503)
        reply = await reply if asyncio.iscoroutine(reply) else reply
        if isinstance(reply, Stream):
            return await self._stream(request, reply)
        return web.json_response(reply) if isinstance(reply, dict) else reply

    async def _scripted(self, request):
        raw = await request.read()
        if "X-Thinkgate-Probe" in request.headers:
            return await self._probed(request, json.loads(raw))
        self.requests.append((request, raw))
        self.seen.append(json.loads(raw) if raw.startswith(b"{") else {})
        self.reached.set()
        try:
            reply = self.script(self.seen[-1])
            reply = await reply if asyncio.iscoroutine(reply) else reply
            if reply is RESET:
                request.transport.abort()
                return web.Response()
            if isinstance(reply, Stream):
                return await self._stream(request, reply)
            return web.json_response(reply) if isinstance(reply, dict) else reply
        except (asyncio.CancelledError, ConnectionError):
            self.hung_up.set()
            raise asyncio.CancelledError from None

    async def _stream(self, request, stream):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", **stream.headers})
        await response.prepare(request)
        for step in stream.steps:
            if step in (RESET, CLOSE):
                request.transport.abort() if step is RESET else request.transport.close()
                break
            if isinstance(step, bytes):
                await response.write(step)
                self.written += len(step)
            else:
                await step.wait()
        return response
