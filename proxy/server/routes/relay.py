"""The routes that thinkgate passes on untouched, but for the name of the model."""

import contextlib
import math
import re
from fnmatch import fnmatchcase
from urllib.parse import quote, unquote

from proxy.core.codec import Json, dumps_for_backend, object_in
from proxy.core.errors import ApiError, model_not_found
from proxy.reasoning.planning.budget import SUFFIX, BudgetPolicy, has_budget
from proxy.reasoning.spend import Spend
from proxy.server.headers import BUDGET
from proxy.server.http.body import body_pieces
from proxy.server.http.turn import HttpTurn
from proxy.server.routes.relayed_usage import UsageFinder, accept_only_readable, window_bytes
from proxy.server.snapshot import Target
from proxy.upstream.http.pool import Body
from proxy.upstream.http.response import BackendResponse
from proxy.upstream.routing import Upstream

# A backend may resolve these to a path that is not on the list.
_ROUNDABOUT = re.compile(r"(^|/)\.\.?(/|;|$)|//|\\|%2e|%2f|%5c|[\x00-\x1f]", re.IGNORECASE)
# Relaying another spelling of thinkgate's own routes would be a way around the budget.
_OWN_ROUTES = re.compile(
    r"/v1/(chat/completions(/batch)?|responses(/compact)?|messages)|/api/(chat|generate)"
)
# The routes that are known to generate no text, which alone stay open under a strict budget.
_GENERATES_NOTHING = re.compile(
    r"(/v[12])?/(embeddings|rerank|score|classify|moderations|tokenize|detokenize|messages/count_tokens"
    r"|responses/input_tokens|audio/(speech|transcriptions|translations)|images/\w+)"
)
# Those that are known to generate text, in any spelling. To upload, download or cancel takes no place.
_GENERATES_TEXT = re.compile(
    r"completion|generate|chat|infill|invocations|messages|responses(?!/[\w-]+/cancel$)", re.IGNORECASE
)
_ONE_MODEL = "/v1/models/"
# A JSON body up to this size is read even with one upstream, since its model may have a suffix.
_READ_ANYWAY_BYTES = 1024 * 1024
_MAY_NAME_A_BUDGET = re.compile(rb'@think-|"(?:max_)?thinking|"reasoning|"max_tokens')
_MODEL = re.compile(rb'"model"\s*:\s*"([^"]{1,200})"')
_STREAM_TYPES = re.compile("event-stream|ndjson", re.IGNORECASE)
_LAST_EVENTS = (b"data: [DONE]\n\n", b'"message_stop"}\n\n')


class _Untouched:
    """Passes a reply's bytes on as they are, and looks in them for what a POST has spent."""

    stopped = False

    def __init__(self, turn: HttpTurn, reply: BackendResponse) -> None:
        self._turn = turn
        # The usage in a stored response that a GET fetches was counted when that was made.
        is_spent = turn.request.method == "POST" and 200 <= reply.status < 300
        streams_text = bool(turn.claim and _STREAM_TYPES.search(reply.headers.get("Content-Type", "")))
        coding = reply.headers.get("Content-Encoding", "")
        self._finder = UsageFinder(coding, may_estimate=streams_text) if is_spent else None
        length = reply.headers.get("Content-Length", "")
        self._unread = int(length) if length.isdecimal() else math.inf
        self.is_whole = False

    def feed(self, data: bytes) -> bytes:
        if self._finder:
            self._finder.feed(data)
        self._unread -= len(data)
        if self._unread <= 0 or data.endswith(_LAST_EVENTS):  # a client may stop reading at these
            self.is_whole = True
            self._turn.leave_place()
        return data

    def note_spend(self, model: str | None, request: bytes) -> None:
        if not (finder := self._finder):
            return
        record, reported = self._turn.record, finder.usage()
        if usage := (reported or not self.is_whole) and finder.estimate(request):
            record.spends.append(Spend(usage, is_estimated=not self.is_whole or usage != reported))
            record.model = record.model or model


async def relay(turn: HttpTurn) -> None:
    request, snapshot = turn.request, turn.snapshot
    path, others = _relayable_path(turn), snapshot.router.upstreams[1:]
    depends_on_model = bool(others or turn.settings.aliases or turn.is_restricted)
    if path.startswith(_ONE_MODEL) and (depends_on_model or SUFFIX in path):
        target = snapshot.target(turn.key, path.removeprefix(_ONE_MODEL))
        return await relay_to(
            turn,
            target.upstream,
            path=_ONE_MODEL + quote(target.model, safe="/:@") if target.shown_model else None,
        )

    raw, body = None, {}
    is_small_json = "json" in request.content_type and 0 < (request.content_length or 0) <= _READ_ANYWAY_BYTES
    if (
        request.body_exists
        and not request.content_type.startswith("multipart/")
        and (depends_on_model or is_small_json)
    ):
        raw = await turn.read_encoded()
        if depends_on_model or _MAY_NAME_A_BUDGET.search(raw):
            body = await _json_in(turn, raw)
    if isinstance(model := body.get("model"), str) and (
        others or turn.is_restricted or _is_renamed(turn, model)
    ):
        return await relay_addressed(turn, snapshot.target(turn.key, model), body, raw)
    return await relay_addressed(turn, default_target(turn), body, raw)


def default_target(turn: HttpTurn) -> Target:
    """Where a request goes as it came, when no model decides that."""
    first = turn.snapshot.router.upstreams[0]
    return Target(first, turn.snapshot.policy_for(first, turn.key), "", None, turn.is_restricted)


async def relay_addressed(turn: HttpTurn, target: Target, body: Json, raw: bytes | None) -> None:
    """`raw` is the body as it came, and `body` is its JSON, if they have been read."""
    with target.upstream.traffic, await send_addressed(turn, target, body, raw) as reply:
        note_lost_budget(turn, target, body)
        await pass_on(turn, target.upstream, reply, target.model or _model_in(raw), raw or b"")


def note_lost_budget(turn: HttpTurn, target: Target, body: Json) -> None:
    """A relayed reply is not watched, so the log and the metrics say that its budget was not enforced."""
    header = turn.client_headers.get(BUDGET, "unlimited").strip().lower()
    has_one = header != "unlimited" or has_budget(body, target.policy)
    turn.record.is_unenforced = has_one and may_generate(turn)


def may_generate(turn: HttpTurn) -> bool:
    request = turn.request
    return request.method not in ("GET", "HEAD", "DELETE") and not _GENERATES_NOTHING.fullmatch(request.path)


async def send_addressed(turn: HttpTurn, target: Target, body: Json, raw: bytes | None) -> BackendResponse:
    if target.is_guarded and not target.model:
        raise model_not_found(None)
    _refuse_if_closed(turn, target.policy)
    if (addressed := target.addressed(body)) is body:
        return await _send(turn, target.upstream, raw)
    return await _send(turn, target.upstream, dumps_for_backend(addressed), is_edited=True)


async def relay_to(
    turn: HttpTurn, upstream: Upstream, raw: bytes | None = None, path: str | None = None
) -> None:
    with upstream.traffic, await _send(turn, upstream, raw, path) as reply:
        await pass_on(turn, upstream, reply)


async def pass_on(
    turn: HttpTurn, upstream: Upstream, reply: BackendResponse, model: str | None = None, request: bytes = b""
) -> None:
    """What the reply to `request` spends is put down to `model`, if the turn has not named one."""
    coding = reply.headers.get("Content-Encoding", "")
    if reply.status >= 400 and upstream.backend.options.key and not coding:  # it may quote that key
        with turn.deadline:
            body = await upstream.backend.read_error(reply)
        turn.adopt_headers(reply.headers)
        turn.whole(body, reply.headers.get("Content-Type", "text/plain"), reply.status)
        return
    window = window_bytes(coding)
    with turn.snapshot.headroom.reserving(window) if window else contextlib.nullcontext():
        await _pass_on(turn, reply, model, request)


async def _pass_on(turn: HttpTurn, reply: BackendResponse, model: str | None, request: bytes) -> None:
    turn.adopt_headers(reply.headers, same_body=True)
    client, passing = turn.stream(reply.status, {}), _Untouched(turn, reply)
    client.write(b"")
    turn.note_relaying()
    try:
        with turn.gateway.drain.deadline:
            await reply.pump(passing, client, turn.settings.idle_timeout)
        passing.is_whole = True
    except ApiError as error:
        turn.record.error = error.bare()
    finally:
        turn.leave_place()
        passing.note_spend(model, request)
    # In a format that is not ours, a broken connection is the only way to say "incomplete".
    await (client.break_off() if turn.record.error else client.finish(b""))


def _model_in(raw: bytes | None) -> str | None:
    """The model that a body names, found without parsing all of it."""
    found = _MODEL.search(raw or b"", 0, _READ_ANYWAY_BYTES)
    named = found and object_in(b"{%b}" % found[0])
    # Half an emoji in a label would break every later scrape.
    return named["model"].encode(errors="replace").decode() if named else None


async def _send(
    turn: HttpTurn,
    upstream: Upstream,
    raw: bytes | None,
    path: str | None = None,
    *,
    is_edited: bool = False,
) -> BackendResponse:
    request = turn.request
    turn.record.upstream = upstream.backend.name
    body: Body = raw
    if raw is None and request.body_exists:
        body = await turn.read_encoded() if request.content.is_eof() else body_pieces(request, turn.settings)
    if _GENERATES_TEXT.search(request.path) and may_generate(turn):
        turn.record.model = turn.record.model or _model_in(raw)
        turn.take_place(upstream)
    headers = turn.headers_for(upstream, same_body=True)
    if request.method == "POST":
        accept_only_readable(headers)
    if is_edited:
        for name in ("Content-Length", "Content-Encoding"):
            headers.popall(name, None)
    with turn.gateway.drain.deadline:
        dialect = await upstream.dialect(turn.backend_headers())
        # A body that streams cannot be sent twice, so it must not meet a stale connection.
        reuse = isinstance(body, bytes | None) and not dialect.closes_after_stream
        path = (path or request.rel_url.raw_path) + turn.query
        if span := turn.record.span:
            # This span ends with the request.
            span.begin_call(turn.record, dialect, upstream.backend.address.origin, headers)
        return await upstream.backend.send(request.method, path, headers, body, reuse=reuse, decode=False)


def _is_renamed(turn: HttpTurn, model: str) -> bool:
    return SUFFIX in model or model in turn.settings.aliases


def _refuse_if_closed(turn: HttpTurn, policy: BudgetPolicy) -> None:
    if policy.strict_budget and may_generate(turn):
        path = turn.request.rel_url.raw_path[:200]
        message = f"{path} is closed, since it has no budget and budgets are strict here."
        raise ApiError(403, message, code="route_closed")


async def _json_in(turn: HttpTurn, raw: bytes) -> Json:
    """A relayed body may be anything, so one that is not a JSON object only names no model."""
    try:
        return (await turn.parse(raw))[0]
    except ApiError as error:
        if error.status != 400:
            raise
        return {}


def _relayable_path(turn: HttpTurn) -> str:
    path = unquote(turn.request.rel_url.raw_path)
    is_own = turn.request.method == "POST" and any(map(_OWN_ROUTES.fullmatch, _readings(path)))
    if is_own or _ROUNDABOUT.search(path) or not is_listed(turn, path):
        raise unknown_route(turn)
    return path


def is_listed(turn: HttpTurn, path: str) -> bool:
    """Whether `relay_routes` lets this path be relayed."""
    patterns = turn.settings.relay_routes
    exclusions = [each[1:].rstrip("/").lower() for each in patterns if each.startswith("!")]
    excluded = any(fnmatchcase(reading, each) for reading in _readings(path) for each in exclusions)
    return not excluded and any(fnmatchcase(path, pattern) for pattern in patterns)


def unknown_route(turn: HttpTurn) -> ApiError:
    method, raw_path = turn.request.method, turn.request.rel_url.raw_path
    return ApiError(404, f"There is no route {method} {raw_path[:200]}.", code="unknown_route")


def _readings(path: str) -> set[str]:
    """What a backend may take a path for. It may ignore letter case, a trailing slash and parameters."""
    return {bare.rstrip("/").lower() for bare in (path.partition(";")[0], re.sub(";[^/]*", "", path))}
