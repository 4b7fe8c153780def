"""Counting the tokens in the prompt of a chat request, in the cheapest way that the backend has."""

from copy import copy

from proxy.core.codec import Json, dumps_for_backend, object_in
from proxy.core.errors import ApiError, bad_gateway
from proxy.core.fields import count_at, drop, get
from proxy.dialects.dialect import TokenizeRoute
from proxy.protocols.chat.fold import ChatFold
from proxy.protocols.translation import set_cap
from proxy.reasoning.planning.budget import BudgetPolicy
from proxy.reasoning.planning.plan import has_media
from proxy.reasoning.planning.spelling import respell
from proxy.upstream.pipeline import Pipeline
from proxy.upstream.routing import NO_SUCH_ROUTE


async def count_prompt(pipeline: Pipeline, request: Json) -> int:
    """The `prompt_tokens` that this request would have, cached ones included. Raises ApiError."""
    body = _without_budget(pipeline, request)
    try:
        count = await _by_rendering(pipeline, body)
    except ApiError as error:
        # An older server may have the route, and take only plain text there.
        if error.status not in NO_SUCH_ROUTE and not error.is_refusal:
            raise
        count = None
    return count or await _by_generating(pipeline, body)


def _without_budget(pipeline: Pipeline, request: Json) -> Json:
    """What the backend would be sent, less all that serves a budget or a stream."""
    plan = pipeline.plan(request)
    body, _ = respell(plan.body, pipeline.dialect, None)
    for path in (*plan.added, "stream", "stream_options"):
        drop(body, path)
    return body


async def _by_rendering(pipeline: Pipeline, body: Json) -> int | None:
    render, tokenize = pipeline.dialect.render, pipeline.dialect.tokenize
    if not (render and tokenize) or render.omits:  # with a field left out, it might be another prompt
        return None
    answers_with_tokens = render.detokenize is not None
    if not answers_with_tokens and has_media(body):  # in text, a whole image is one short marker
        return None
    rendered = await _post(pipeline, render.path, body | dict(render.options))
    if answers_with_tokens:
        return count_at(rendered, "count") or TokenizeRoute.count(rendered)
    if not isinstance(prompt := get(rendered, render.prompt_at), str):
        return None
    # The route's options leave out the token that opens a prompt, and here that one counts.
    whole_prompt = tokenize.request(body["model"], prompt) | {name: True for name, _ in tokenize.options}
    return tokenize.count(await _post(pipeline, tokenize.path, whole_prompt))


async def _by_generating(pipeline: Pipeline, body: Json) -> int:
    set_cap(body, 1)
    unwatched = copy(pipeline)
    unwatched.policy = BudgetPolicy()
    outcome = await unwatched.run(body, ChatFold(hides_reasoning=False))
    if count := count_at(outcome.usage or {}, "prompt_tokens"):
        return count
    raise outcome.ending.error or bad_gateway("The backend did not say how many tokens the prompt has.")


async def _post(pipeline: Pipeline, path: str, body: Json) -> Json:
    backend, caller = pipeline.upstream.backend, pipeline.caller
    settings = backend.settings
    with caller.deadline, await backend.send("POST", path, caller.headers, dumps_for_backend(body)) as reply:
        await backend.raise_for_status(reply)
        return (
            object_in(await reply.read(settings.max_body_bytes, settings.idle_timeout, caller.charges.reply))
            or {}
        )
