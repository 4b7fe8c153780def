"""Finding out whether an upstream is Ollama, and the calls that generate no text."""

from functools import partial

from proxy.core.codec import Json
from proxy.dialects.dialect import Dialect
from proxy.server.snapshot import Target
from proxy.server.turn import Turn
from proxy.upstream.routing import Upstream
from proxy.upstream.slots import Post


async def identified_target(turn: Turn, model: str) -> Target:
    """An Ollama that was taken for another server would lose `num_ctx`, so this waits to be sure."""
    target = turn.route_to(model)
    if not (detector := target.upstream.detector).known:
        await dialect_of(turn, target.upstream)
        if not detector.known:
            with turn.deadline:
                await detector.look_for_telltale(turn.backend_headers())
    return target


async def dialect_of(turn: Turn, upstream: Upstream) -> Dialect:
    with turn.deadline:
        return await upstream.dialect(turn.backend_headers())


async def ask(
    turn: Turn, upstream: Upstream, path: str, body: Json | None = None, *, runs_model: bool = False
) -> bytes:
    """The whole reply to a POST, or with no `body` to a GET. A backend's error is raised as an ApiError."""
    backend, settings, headers = upstream.backend, turn.settings, turn.headers_for(upstream)
    dialect, method = await dialect_of(turn, upstream), "GET" if body is None else "POST"
    if span := turn.record.span:
        span.begin_call(turn.record, dialect, backend.address.origin, headers)  # it ends with the request
    sending: Post = partial(backend.send, method, path, headers, body, charges=turn.charges)
    if body and runs_model:  # it waits for the model's slot, which a hang-up may have blocked
        sending = partial(upstream.call, sending, dialect, body["model"], headers)
    with turn.deadline, upstream.traffic, await sending() as reply:
        await backend.raise_for_status(reply)
        return await reply.read(settings.max_body_bytes, settings.idle_timeout, turn.charges.request)
