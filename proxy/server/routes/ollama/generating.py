"""POST /api/chat and /api/generate."""

from collections.abc import Callable

from proxy.core.codec import Json
from proxy.core.errors import ApiError, bad_request
from proxy.core.events import Outcome
from proxy.dialects.wire import object_from_backend
from proxy.protocols.framing import encode
from proxy.protocols.ollama import native
from proxy.protocols.ollama.fields import RENDER_ONLY, OllamaRequest
from proxy.protocols.ollama.frames import Frames
from proxy.protocols.ollama.translation import translate
from proxy.protocols.ollama.writer import OllamaWriter
from proxy.reasoning.planning.blame import blamed_fields
from proxy.server.http.turn import HttpTurn
from proxy.server.routes.ollama.asking import ask, dialect_of, identified_target
from proxy.server.snapshot import Target
from proxy.upstream.http.pump import Outlet
from proxy.upstream.pipeline import Pipeline


async def serve(read: Callable[[Json], OllamaRequest], turn: HttpTurn) -> None:
    request = read(await turn.read_json())
    target = await identified_target(turn, request.fields.model)
    if not request.messages or request.body.get(RENDER_ONLY):
        return await _generate_nothing(turn, target, request)
    pipeline = await turn.pipeline(target)
    pipeline.policy = request.under(pipeline.policy)
    from_ollama = pipeline.dialect.has_ollama_api
    chat = (_in_own_api if from_ollama else _translated)(request, target.model, pipeline)
    writer = OllamaWriter(request, from_ollama=from_ollama)

    async def generate(outlet: Outlet) -> Outcome:
        outcome = await pipeline.run(chat, writer, outlet)
        error, stream_was_added = outcome.ending.error, chat["stream"] and not request.streams
        if error and stream_was_added and not writer.has_begun and _refuses_streams(error, pipeline):
            return await pipeline.run(chat | {"stream": False}, writer, outlet)
        return outcome

    return await turn.reply(writer, generate)


def _refuses_streams(error: ApiError, pipeline: Pipeline) -> bool:
    return "stream" in blamed_fields(error, ["stream"], pipeline.dialect)


def _in_own_api(request: OllamaRequest, model: str, pipeline: Pipeline) -> Json:
    pipeline.dialect = native.in_own_api(pipeline.dialect, request)
    chat = native.as_chat(request, model)
    if name := request.own_prompt_field:
        if pipeline.plan(chat).is_strict:
            raise bad_request(f"`{name}` rules out cutting the reasoning, and budgets are strict here.", name)
        pipeline.policy = pipeline.policy.model_copy(update={"continuation": "none"})
    return chat


def _translated(request: OllamaRequest, model: str, pipeline: Pipeline) -> Json:
    pipeline.translated = True
    if type(think := request.fields.think) is bool:
        pipeline.policy = pipeline.policy.model_copy(update={"thinking": think})
    return translate(request, model, pipeline.dialect)


async def _generate_nothing(turn: HttpTurn, target: Target, request: OllamaRequest) -> None:
    """Load the model, unload it, or render a prompt. Ollama answers in one body, whatever `stream` says."""
    if (await dialect_of(turn, target.upstream)).has_ollama_api:
        path = native.GENERATE if request.is_generate else native.CHAT
        body = native.generating_nothing(request, target.model, target.policy.effort_budgets.keys())
        said = await ask(turn, target.upstream, path, body)
        reply = object_from_backend(said) | {"model": request.fields.model}
    elif request.messages:
        raise bad_request(f"`{RENDER_ONLY}` needs an Ollama upstream.", RENDER_ONLY, "unsupported_parameter")
    else:
        ending = {"done": True, "done_reason": "unload" if request.unloads else "load"}
        reply = Frames(request.fields.model, request.is_generate).make({}, ending)
    turn.json(encode(reply))
