"""A backend that keeps no request, and answers as its `X-Reply` header says."""

import asyncio
import contextlib
import socket

from aiohttp import web

from tests.support.wire import DONE, chunk, completion, sse


def narrow(sock, buffer=socket.SO_RCVBUF):
    """With loopback's own 64 kB segments, the kernel would buffer megabytes for each stalled socket."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
    sock.setsockopt(socket.SOL_SOCKET, buffer, 8192)


_LOGPROB = {"token": "ab", "logprob": -0.5, "bytes": [97, 98]}


def _token(text, field="content"):
    return sse({"choices": [{"index": 0, "delta": {field: text}}]})


async def _hang():
    await asyncio.Event().wait()


async def _answer(request):
    """The header is a kind of reply, then the size and the number of its pieces."""
    kind, *numbers = request.headers.get("X-Reply", "silence").split()
    size, count = map(int, numbers or (2, 1))
    if kind == "deaf":
        await _hang()
    while await request.content.readany():
        pass
    if kind == "silence":
        await _hang()
    if kind == "whole":
        return web.json_response(completion({"content": "y" * size}))
    response = web.StreamResponse(
        status=400 if kind == "unfinished-error" else 200, headers={"Content-Type": "text/event-stream"}
    )
    await response.prepare(request)
    piece = {
        "unfinished-event": lambda: b"data: " + b"y" * size,
        "unfinished-error": lambda: b"y" * size,
        "reasoning": lambda: _token("y" * size, "reasoning"),
        "wide": lambda: _token("🌍" + "y" * size),
        "logprobs": lambda: sse({"choices": [{"delta": {}, "logprobs": {"content": [_LOGPROB] * size}}]}),
    }.get(kind, lambda: _token("y" * size))()
    together = min(count, max(1, 32_000 // len(piece)))
    with contextlib.suppress(ConnectionError):
        await response.write(chunk({"role": "assistant"}) if kind != "unfinished-error" else b" ")
        for _ in range(count // together):
            await response.write(piece * together)
        if kind not in ("finished", "wide"):
            await _hang()
        await response.write(chunk(finish="stop") + DONE)
    return response


async def _models(_):
    return web.json_response({"data": [{"id": "m", "owned_by": "vllm"}]})


@contextlib.asynccontextmanager
async def serving(is_narrow):
    app = web.Application()
    app.add_routes([web.get("/v1/models", _models), web.post("/v1/{path:.*}", _answer)])
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    listening = socket.create_server(("127.0.0.1", 0))
    if is_narrow:
        narrow(listening, socket.SO_SNDBUF)
    await web.SockSite(runner, listening, backlog=4096).start()
    try:
        yield f"http://127.0.0.1:{listening.getsockname()[1]}"
    finally:
        await runner.cleanup()
